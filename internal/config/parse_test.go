package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// convertToJSON returns a file as JSON, or its error.
func convertToJSON(text string) string {
	var raw json.RawMessage
	if err := DecodeFile("f.yaml", []byte(text), &raw); err != nil {
		return err.Error()
	}
	return string(raw)
}

func TestSyntaxErrorNamesTheLineOfItsCause(t *testing.T) {
	for text, expected := range map[string]string{
		"a:\n  b:\n    c: 1\n    d: 2\n   e: 3\nf: 4\n": "f.yaml:5: invalid YAML: did not find expected key",
		"a: 1\nb: 2\nc: *missing\nd: 3":                 "f.yaml:3: invalid YAML: unknown anchor 'missing'",
		"a: 1\nb: [*_file]\nc: 3":                       "f.yaml:2: invalid YAML: unknown anchor '_file'",
		"a: 1\nb: \"\\d\"\nc: 3":                        "f.yaml:2: invalid YAML: found unknown escape character; put",
		"a: 1\nb: 'x\nc: 3\nd: 4\n":                     "f.yaml:2: invalid YAML",
		"a: 1\nb: x\x01\nc: 3":                          "f.yaml:2: invalid YAML: control characters",
		"a: 1\nb: !important":                           "f.yaml:2: YAML reads a value that starts with !",
		"a: 1\nb: ! x":                                  "f.yaml:2: YAML reads a value that starts with !",
		"```yaml\na: 1\n```":                            "f.yaml:1: invalid YAML: found character that cannot start any token; remove the Markdown",
		"a: &x 1\nb: &x 2":                              "f.yaml:2: the anchor &x is defined twice",
		"a: &x [*x, *x]":                                "f.yaml:1: the file expands by over",
	} {
		if got := convertToJSON(text); !strings.HasPrefix(got, expected) {
			t.Errorf("%q: got %s, expected %s", text, got, expected)
		}
	}
}

func TestDirectivesAndJSONAreAccepted(t *testing.T) {
	for text, expected := range map[string]string{
		"# note\n%YAML 1.2\n---\na: no\n...\n": `{"a":"no"}`,
		"a: 1\n---\n":                          `{"a":1}`,
		"{\n\t\"a\": [1, \"b\"]\n}":            `{"a":[1,"b"]}`,
		"a: !!str 1":                           `{"a":"1"}`,
		"a: {b: http://localhost:1/c}":         `{"a":{"b":"http://localhost:1/c"}}`,
	} {
		if got := convertToJSON(text); got != expected {
			t.Errorf("%q: got %s, expected %s", text, got, expected)
		}
	}
}

func generateMapping(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "  key%d:\n    a: [%[1]d]\n    b:\n", i)
	}
	return "top:\n" + text.String()
}

func TestLargeMappingDecodesEachKeyOnce(t *testing.T) {
	const keys = 1000
	var got map[string]map[string]json.RawMessage
	if err := DecodeFile("f.yaml", []byte(generateMapping(keys)+"last: {}"), &got); err != nil || len(got) != 2 || len(got["top"]) != keys || string(got["top"]["key999"]) != `{"a":[999],"b":null}` {
		t.Errorf("got %d keys, and %v", len(got["top"]), err)
	}
	err := DecodeFile("f.yaml", []byte(generateMapping(keys)+"  key0: 1"), &got)
	if expected := `f.yaml:3002: the key "key0" is also on line 2`; !strings.HasPrefix(fmt.Sprint(err), expected) {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestEmptyBlockExcludesKeysOfNextMapping(t *testing.T) {
	var got map[string]map[string]json.RawMessage
	err := DecodeFile("f.yaml", []byte("first:\n  empty: |\n"+generateMapping(500)), &got)
	if err != nil || len(got["first"]) != 1 || len(got["top"]) != 500 {
		t.Errorf("got %d keys and %d keys, and %v", len(got["first"]), len(got["top"]), err)
	}
}

func TestEmptyItemExcludesKeysAfterItsList(t *testing.T) {
	for text, expected := range map[string]string{
		"a:\n- x\n-\nb: 1":              `{"a":["x",null],"b":1}`,
		"a:\n- # later\n\n'b': 1\nc: 2": `{"a":[null],"b":1,"c":2}`,
		"a:\n- &x\nb: *x":               `{"a":[null],"b":null}`,
		"t:\n  a:\n  -\n  b: 1":         `{"t":{"a":[null],"b":1}}`,
		"- a:\n  -\n  b: 1\n- c":        `[{"a":[null],"b":1},"c"]`,
		"a:\n-\n- x\nb: 1":              `{"a":[null,"x"],"b":1}`,
		"a:\n-\n  b: 1":                 `{"a":[{"b":1}]}`,
		"a:\n- &x\n  b: 1\nc: *x":       `{"a":[{"b":1}],"c":{"b":1}}`,
	} {
		if got := convertToJSON(text); got != expected {
			t.Errorf("%q reads as %s, expected %s", text, got, expected)
		}
	}
}

func TestOverIndentedItemIsRejected(t *testing.T) {
	for text, line := range map[string]int{
		"a:\n  - drop\n    - truncate":     3,
		"a:\n- x\n- 1\n\n - 2 # two\nb: 1": 5,
		"é: &x-y drop\n  - truncate":       2,
		"b: 1\na: drop\n  - truncate":      3,
	} {
		var raw json.RawMessage
		err := DecodeFile("f.yaml", []byte(text), &raw)
		if expected := fmt.Sprintf(`f.yaml:%d: a "-" here is indented under the value`, line); !strings.HasPrefix(fmt.Sprint(err), expected) {
			t.Errorf("%q: got %s and %v, expected %s", text, raw, err, expected)
		}
	}
	for text, expected := range map[string]string{
		"a: | # items\n  x\n  - y\n": `{"a":"x\n- y\n"}`,
		"a: 'x\n  - y'":              `{"a":"x - y"}`,
		"a: rm\n  -rf":               `{"a":"rm -rf"}`,
		"a:\n  x - y":                `{"a":"x - y"}`,
	} {
		if got := convertToJSON(text); got != expected {
			t.Errorf("%q reads as %s, expected %s", text, got, expected)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	for _, keys := range []int{5_000, 50_000} {
		text := []byte(generateMapping(keys))
		b.Run(fmt.Sprint(keys, "-keys"), func(b *testing.B) {
			for b.Loop() {
				if err := DecodeFile("f.yaml", text, new(json.RawMessage)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
