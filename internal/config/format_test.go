package config

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func TestStringNodeIsDecodedAsAString(t *testing.T) {
	// YAML reads 123e4567, a plausible commit hash, as a string only because it overflows a float64.
	for _, text := range []string{"word", "1", "1.5", "true", "null", "0x1F", "2027-01-02", "123e4567", "-1E999"} {
		scalar, err := FormatYAML(NewStringNode(text))
		if err != nil {
			t.Fatal(err)
		}
		const file = "guardian: {policy: {rules: {name: a, action: deny, arguments: {path: a, equals: [%s]}}}}"
		cfg, err := Parse(DefaultFile, fmt.Appendf(nil, file, strings.TrimSpace(scalar)))
		if err != nil {
			t.Fatal(err)
		}
		if actual := string(cfg.Policy.Rules[0].Arguments[0].Equals[0]); actual != strconv.Quote(text) {
			t.Errorf("the string %q became the JSON value %s", text, actual)
		}
	}
}
