package source

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/util"
	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
)

// readData parses a data file as OPA does, but rejects the input that OPA silently discards: a duplicate key, and any
// YAML document after the first.
func readData(path string, text []byte, isJSON bool) (value any, err error) {
	pos := config.Pos{File: path, Line: 1}
	if isJSON {
		_, err = jsontext.NewDecoder(bytes.NewReader(text)).ReadValue()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			pos.Line += bytes.Count(text[:min(int(syntax.ByteOffset), len(text))], []byte("\n"))
		} else if err == nil {
			err = util.UnmarshalJSON(text, &value)
		}
	} else if err = util.Unmarshal(text, &value); err == nil {
		return value, checkYAML(path, text)
	}
	if err != nil {
		return nil, pos.Errorf("this data file cannot be read: %v", err)
	}
	return value, nil
}

// checkYAML rejects duplicate keys and additional documents in text. It uses the same YAML parser as OPA.
func checkYAML(path string, text []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for first := true; ; first = false {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return config.Pos{File: path, Line: 1}.Errorf("this data file cannot be read: %v", err)
		}
		if body := document.Content[0]; !first && body.Tag != "!!null" {
			return config.Pos{File: path, Line: body.Line}.Errorf(`a second YAML document starts here; remove the "---" above`)
		}
		if key := findDuplicateKey(&document); key != nil {
			return config.Pos{File: path, Line: key.Line}.Errorf("the key %q is set twice; merge its values", key.Value)
		}
	}
}

func findDuplicateKey(node *yaml.Node) *yaml.Node {
	seen := map[string]bool{}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Tag != "!!merge" {
			if seen[child.Value] {
				return child
			}
			seen[child.Value] = true
		} else if key := findDuplicateKey(child); key != nil {
			return key
		}
	}
	return nil
}

// addData merges value into s.Data at path. An error is reported at the position from.
func (s *CompiledPolicy) addData(from config.Pos, path []string, value any) error {
	for _, key := range slices.Backward(path) {
		value = map[string]any{key: value}
	}
	object, ok := value.(map[string]any)
	if !ok {
		return from.Errorf("a data file in the root of a policy directory must be an object; " +
			"put the value under a key, or the file in a subdirectory")
	}
	if conflict := mergeObjects(s.Data, object); conflict != "" {
		return from.Errorf("data%s is also set by another file; remove one", conflict)
	}
	return nil
}

// mergeObjects merges from into into recursively. It returns the first path that both define, or "".
func mergeObjects(into, from map[string]any) string {
	for _, key := range slices.Sorted(maps.Keys(from)) {
		old, exists := into[key]
		if !exists {
			into[key] = from[key]
			continue
		}
		a, _ := old.(map[string]any)
		b, _ := from[key].(map[string]any)
		if a == nil || b == nil {
			return "." + key
		}
		if conflict := mergeObjects(a, b); conflict != "" {
			return "." + key + conflict
		}
	}
	return ""
}

// checkData rejects a data file that defines a verdict, such as deny, below data.guardian.rules.
func (s *CompiledPolicy) checkData() error {
	guardian, _ := s.Data["guardian"].(map[string]any)
	packages, _ := guardian["rules"].(map[string]any)
	for name, value := range packages {
		keys, _ := value.(map[string]any)
		for key := range keys {
			if isVerdict(key) {
				return s.cfg.Policy.Errorf("a data file sets data.guardian.rules.%s.%s; verdicts must be defined in Rego", name, key)
			}
		}
	}
	return nil
}

// checkDataRefs rejects a reference to data that no file or rule defines. Such a reference is undefined, so a deny
// rule that depends on it would never match.
func (s *CompiledPolicy) checkDataRefs() (err error) {
	for _, rule := range s.Consulted {
		if (&Module{Module: rule.Module}).IsCore() {
			continue
		}
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if err != nil || !ref.HasPrefix(ast.DefaultRootRef) {
				return false
			}
			ref = ref.StringPrefix()
			if len(s.Compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{})) > 0 {
				return false
			}
			pos := toPosition(cmp.Or(ref[0].Location, rule.Location))
			switch known, siblings := s.countDefinedKeys(ref[1:]); {
			case known == len(ref)-1:
			case known == 0 || ref.HasPrefix(customRulesRef):
				err = pos.Errorf("no data file or rule defines %v, so it is always undefined. "+
					"A data file is mounted at its directory's path, without its file name", ref)
			default: // the key may be optional
				s.addWarning(pos, "%v is undefined; %s", ref[:known+2], config.SuggestName(string(ref[known+1].Value.(ast.String)), siblings))
			}
			return false
		})
	}
	return err
}

// countDefinedKeys returns the length of the longest prefix of path that s.Data defines. If that is not all of path,
// siblings lists the keys defined at the first missing level.
func (s *CompiledPolicy) countDefinedKeys(path ast.Ref) (known int, siblings []string) {
	object := s.Data
	for i, key := range path {
		value, found := object[string(key.Value.(ast.String))]
		if !found {
			return i, slices.Sorted(maps.Keys(object))
		}
		object, _ = value.(map[string]any)
	}
	return len(path), nil
}
