package cli

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/rawjson"
)

func TestSavedCaseLoadsWithTheSameValues(t *testing.T) {
	longKey := strings.Repeat("k", 2000) // YAML limits an implicit key to 1,024 characters
	for _, text := range []string{"a?b", "null", "1", "<<", "a: b\n- c", "\u2028\u007f😀", " ", longKey} {
		fields := fmt.Appendf(nil, `{"arguments":{%s:[%[1]s,1e3,true,null,{}]}}`, rawjson.Quote(text))
		saved, err := formatCaseYAML(text, fields)
		var loaded map[string]json.RawMessage
		if err == nil {
			err = config.DecodeFile("cases.yaml", []byte(saved), &loaded)
		}
		var got, expected any
		_ = json.Unmarshal(loaded[text], &got)
		_ = json.Unmarshal(fields, &expected)
		if err != nil || got == nil || !reflect.DeepEqual(got, expected) {
			t.Errorf("%.40q: got %.80s and %v from\n%.200s", text, loaded[text], err, saved)
		}
	}
}
