package console

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
)

// formatPolicyYAML returns the policy's part of a configuration. It is built from the decoded policy and not
// from the file, which may since have changed, and which holds secrets that an alias or a comment could expose.
func formatPolicyYAML(cfg *config.Config) (string, error) {
	servers := newMappingNode()
	for _, id := range cfg.ServerIDs() {
		if sql := cfg.Servers[id].SQL; sql != nil {
			server := newMappingNode(config.NewLiteralNode("sql"), newValueNode(reflect.ValueOf(sql)))
			servers.Content = append(servers.Content, config.NewLiteralNode(id), server)
		}
	}
	guardian := newMappingNode(config.NewLiteralNode("policy"), newValueNode(reflect.ValueOf(cfg.Policy)))
	if servers.Content != nil {
		guardian.Content = append(guardian.Content, config.NewLiteralNode("servers"), servers)
	}
	return config.FormatYAML(newMappingNode(config.NewLiteralNode("guardian"), guardian))
}

func newMappingNode(keysAndValues ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: keysAndValues}
}

func newValueNode(v reflect.Value) *yaml.Node {
	v = reflect.Indirect(v)
	if scalar := newScalarNode(v); scalar != nil {
		return scalar
	}
	switch v.Kind() {
	case reflect.Slice:
		list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, item := range v.Seq2() {
			node := newValueNode(item)
			list.Content = append(list.Content, node)
			if node.Kind != yaml.ScalarNode {
				list.Style = 0
			}
		}
		return list
	case reflect.Map:
		mapping := newMappingNode()
		compareKeys := func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) }
		for _, key := range slices.SortedFunc(v.Seq(), compareKeys) {
			mapping.Content = append(mapping.Content, config.NewLiteralNode(key.String()), newValueNode(v.MapIndex(key)))
		}
		return mapping
	}
	return newSectionNode(v)
}

// newSectionNode returns the keys of a struct that the file set, and default-action.
func newSectionNode(v reflect.Value) *yaml.Node {
	mapping := newMappingNode()
	position, hasPosition := reflect.TypeAssert[interface{ Has(key string) bool }](v)
	for _, field := range reflect.VisibleFields(v.Type()) {
		key, value := field.Tag.Get("yaml"), v.FieldByIndex(field.Index)
		if hasPosition && position.Has(key) || !hasPosition && key != "" && !value.IsZero() || key == "default-action" {
			mapping.Content = append(mapping.Content, config.NewLiteralNode(key), newValueNode(value))
		}
	}
	return mapping
}

// newScalarNode returns nil if v is not a single value.
func newScalarNode(v reflect.Value) *yaml.Node {
	switch value := v.Interface().(type) {
	case json.RawMessage:
		var text string
		if json.Unmarshal(value, &text) != nil {
			return &yaml.Node{Kind: yaml.ScalarNode, Value: string(value)}
		}
		node := config.NewLiteralNode(text)
		node.Style = yaml.DoubleQuotedStyle
		return node
	case config.Number, bool, int, int64, float64:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}
	case time.Duration:
		return config.NewLiteralNode(config.FormatDuration(value))
	case config.URL:
		return config.NewLiteralNode(value.Redacted())
	case fmt.Stringer: // includes config.Secret, whose String hides the value
		return config.NewLiteralNode(value.String())
	}
	if v.Kind() == reflect.String {
		return config.NewLiteralNode(v.String())
	}
	return nil
}
