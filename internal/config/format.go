package config

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// FormatYAML returns a document with an indentation of two spaces.
func FormatYAML(root *yaml.Node) (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(root), encoder.Close())
	return text.String(), err
}

// plainScalar matches the texts that need no quotes, unless they read as another type, which the encoder checks.
var plainScalar = regexp.MustCompile(`^-{0,2}[\w/][\w./-]*$`)

// NewStringNode returns a scalar that stays on one line and is decoded as a string. Variables in text are expanded.
func NewStringNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if !plainScalar.MatchString(text) || isJSONNumber(text) { // the encoder does not quote one that overflows a float64
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// NewLiteralNode returns a scalar that is decoded as text itself.
func NewLiteralNode(text string) *yaml.Node { return NewStringNode(EscapeVariables(text)) }
