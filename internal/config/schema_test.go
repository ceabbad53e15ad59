package config

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"
)

// newSchemaValidator returns a function that parses plain YAML and validates it against the schema, as an editor
// does.
func newSchemaValidator(t *testing.T) func(text string) error {
	t.Helper()
	var s jsonschema.Schema
	text, err := GenerateSchema()
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	if err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true})
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var file any
		if err := yaml.Unmarshal([]byte(text), &file); err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
		return resolved.Validate(file)
	}
}

func TestThePublishedSchemaIsCurrent(t *testing.T) {
	expected, _ := GenerateSchema()
	if got, err := os.ReadFile("../../docs/guardian.schema.json"); !bytes.Equal(got, expected) {
		t.Errorf(`docs/guardian.schema.json is out of date; run "make schema" (%v)`, err)
	}
}

func TestTheSchemaDescribesEveryKey(t *testing.T) {
	var root jsonSchema
	text, _ := GenerateSchema()
	if err := json.Unmarshal(text, &root); err != nil || len(root.Definitions) == 0 {
		t.Fatal("no definitions:", err)
	}
	for name, section := range root.Definitions {
		for key, property := range section.Properties {
			if property.Description == "" {
				t.Errorf("the key %s of %s needs a doc tag", key, name)
			}
		}
	}
}

func TestExamplesValidateAgainstSchema(t *testing.T) {
	validate, seen := newSchemaValidator(t), 0
	block := regexp.MustCompile("(?s)```yaml\n(guardian:.*?)```")
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*.yaml", "policies/examples/*/guardian.yaml", "internal/cli/scaffold/guardian.yaml", "docs/deploy/*/guardian.yaml"} {
		paths, _ := filepath.Glob("../../" + pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			examples := [][]string{{"", string(text)}}
			if filepath.Ext(path) == ".md" {
				examples = block.FindAllStringSubmatch(string(text), -1)
			}
			for _, example := range examples {
				seen++
				if err := validate(example[1]); err != nil {
					t.Errorf("%s: %v in\n%s", path, err, example[1])
				}
			}
		}
	}
	if seen < 15 {
		t.Errorf("found only %d examples", seen)
	}
}

func TestSchemaAndDecoderAcceptTheSameInputs(t *testing.T) {
	t.Setenv("COUNT", "7")
	validate := newSchemaValidator(t)
	const server, rule = "servers: {a: {url: 'http://localhost:1', ", "policy: {rules: {name: r, action: deny, "
	validCases := []string{
		"admin: {roles: ops}",
		"admin: {roles: [ops, 007, no, true]}",
		"admin: null",
		"servers: null",
		"policy: {default-action: dEnY, mode: SHADOW}",
		"policy: {mode: '${MODE:shadow}'}",
		"limits: {batch: '${COUNT}', nesting: '50'}",
		"limits: {keep-alive: '${COUNT}s'}",
		"limits: {keep-alive: 1h30m, drain-timeout: 1.5d}",
		"limits: {request-size: 4096, message-size: 1 mb}",
		server + "enabled: 'Off'}}",
		server + "transport: Streamable-HTTP}}",
		rule + "tools: x, arguments: {path: a.b, max: '1e3', equals: [1, a, true]}}}",
		"trusted-proxies: 192.0.2.0/24",
	}
	invalidCases := []string{
		"polcy: {}",
		"admin: {roles: null}",
		"admin: {roles: [[ops]]}",
		"admin: ops",
		"listen: [a]",
		"policy: {default-action: APPROVE}",
		"limits: {batch: many}",
		"limits: {batch: 1.5}",
		"limits: {keep-alive: 30}",
		"limits: {request-size: large}",
		server + "enabled: maybe}}",
		server + "helth-check-url: x}}",
		rule + "arguments: {path: a, max: lots}}}",
	}
	for i, text := range append(validCases, invalidCases...) {
		valid := i < len(validCases)
		text = "guardian: {" + text + "}"
		_, decoded := Parse(filepath.Join(t.TempDir(), DefaultFile), []byte(text))
		if validated := validate(text); (decoded == nil) != valid || (validated == nil) != valid {
			t.Errorf("%s: expected valid=%v; the decoder says %v, and the schema %v", text, valid, decoded, validated)
		}
	}
}
