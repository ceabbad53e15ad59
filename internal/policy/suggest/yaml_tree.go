package suggest

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
)

// expandAliases returns a deep copy of node without anchors, aliases and merge keys. The configuration's decoder has
// already bounded the expansion.
func expandAliases(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return expandAliases(node.Alias)
	}
	expanded := *node
	expanded.Anchor, expanded.Content = "", nil
	for _, child := range node.Content {
		expanded.Content = append(expanded.Content, expandAliases(child))
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(expanded.Content); i += 2 {
		if expanded.Content[i].Tag != "!!merge" {
			continue
		}
		merged := expanded.Content[i+1]
		expanded.Content = slices.Delete(expanded.Content, i, i+2)
		for pair := range slices.Chunk(merged.Content, 2) {
			if getValue(&expanded, pair[0].Value) == nil {
				expanded.Content = append(expanded.Content, pair...)
			}
		}
		break
	}
	return &expanded
}

// getValue returns the value of key in mapping, or nil.
func getValue(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping != nil && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

func setValue(mapping *yaml.Node, key string, value *yaml.Node) {
	if existing := getValue(mapping, key); existing != nil {
		*existing = *value
		return
	}
	mapping.Content = append(mapping.Content, config.NewLiteralNode(key), value)
}

// ensureMapping returns the value of key in parent, after setting it to an empty mapping if it is absent or null.
func ensureMapping(parent *yaml.Node, key string) *yaml.Node {
	if node := getValue(parent, key); node == nil || node.Kind != yaml.MappingNode {
		setValue(parent, key, &yaml.Node{Kind: yaml.MappingNode})
	}
	return getValue(parent, key)
}

// listItems returns the items of a list. As in the configuration's decoder, a single value is a list of one.
func listItems(node *yaml.Node) []*yaml.Node {
	switch {
	case node == nil:
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	}
	return []*yaml.Node{node}
}

// relocatePaths rewrites the relative paths in root, the source of cfg, so that they name the same files from
// outputDirectory.
func relocatePaths(root *yaml.Node, cfg *config.Config, outputDirectory string) error {
	prefix, err := getRelativeDirectory(outputDirectory, cfg.File)
	if err != nil {
		return err
	}
	guardian := getValue(root, "guardian")
	if servers := getValue(guardian, "servers"); servers != nil {
		for pair := range slices.Chunk(servers.Content, 2) {
			if getValue(pair[1], "command") != nil && getValue(pair[1], "dir") == nil {
				setValue(pair[1], "dir", config.NewLiteralNode("."))
			}
		}
	}
	if _, err := os.Stat(string(cfg.Pins.Lock)); err == nil && !cfg.Pins.Has("file") {
		setValue(ensureMapping(guardian, "pins"), "file", config.NewLiteralNode(filepath.Base(string(cfg.Pins.Lock))))
	}
	relocateNode(root, reflect.TypeFor[config.File](), filepath.ToSlash(prefix)+"/")
	return nil
}

var (
	fileReference   = regexp.MustCompile(`\$+\{file:[^}]*\}`)
	leadingVariable = regexp.MustCompile(`^\$\{(?:[eE]nv:)?(\w+)(?::([^}]*))?\}`)
)

// relocateNode adds prefix to the relative paths in node, which is decoded into a value of type t.
func relocateNode(node *yaml.Node, t reflect.Type, prefix string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	switch node.Kind {
	case yaml.SequenceNode:
		for _, item := range node.Content {
			relocateNode(item, t, prefix)
		}
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			relocateNode(pair[1], getMemberType(t, pair[0].Value), prefix)
		}
	default:
		node.Value = fileReference.ReplaceAllStringFunc(node.Value, func(reference string) string {
			if path, isExpanded := strings.CutPrefix(reference, "${file:"); isExpanded && isRelativePath(path) {
				return "${file:" + prefix + path
			}
			return reference
		})
		if t == reflect.TypeFor[config.Path]() && isRelativePath(node.Value) {
			node.Value = strings.TrimSuffix(config.EscapeVariables(prefix)+strings.TrimPrefix(node.Value, "./"), "/.")
			node.Tag = "!!str"
		}
	}
}

// getMemberType returns the type that key's value is decoded into, or t if t has no members.
func getMemberType(t reflect.Type, key string) reflect.Type {
	switch t.Kind() {
	case reflect.Map:
		return t.Elem()
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if field.Tag.Get("yaml") == key {
				return field.Type
			}
		}
	}
	return t
}

// isRelativePath reports whether path is relative once an environment variable at its start is expanded.
func isRelativePath(path string) bool {
	if match := leadingVariable.FindStringSubmatch(path); match != nil {
		expanded, isSet := os.LookupEnv(match[1])
		if match[1] == "file" {
			return false
		} else if !isSet {
			expanded = match[2]
		}
		path = expanded + path[len(match[0]):]
	}
	return !filepath.IsAbs(path) && !strings.HasPrefix(path, "~/")
}
