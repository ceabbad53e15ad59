package config

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode"
)

// A jsonSchema is the subset of JSON Schema draft 7 that describes the configuration file.
type jsonSchema struct {
	Dialect     string          `json:"$schema,omitempty"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	Default     json.RawMessage `json:"default,omitempty"`

	Ref     string        `json:"$ref,omitempty"`
	AllOf   []*jsonSchema `json:"allOf,omitempty"`
	AnyOf   []*jsonSchema `json:"anyOf,omitempty"`
	Type    []string      `json:"type,omitempty"`
	Enum    []string      `json:"enum,omitempty"`
	Pattern string        `json:"pattern,omitempty"`
	Items   *jsonSchema   `json:"items,omitempty"`

	Required             []string               `json:"required,omitempty"`
	Properties           map[string]*jsonSchema `json:"properties,omitempty"`
	AdditionalProperties any                    `json:"additionalProperties,omitempty"` // false, or a *schema

	Definitions schemaDefinitions `json:"definitions,omitempty"`
}

type schemaDefinitions map[string]*jsonSchema

// GenerateSchema returns the JSON Schema of the configuration file, for editors. It accepts every notation that the
// decoder accepts, and omits the constraints of the Validate methods.
func GenerateSchema() ([]byte, error) {
	defs := schemaDefinitions{}
	root := defs.buildSectionSchema(reflect.TypeFor[File]())
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "MCP Guardian configuration"
	root.Type, root.Required, root.Definitions = []string{"object"}, []string{"guardian"}, defs
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// buildTypeSchema returns the schema of t. Its cases mirror decoder.decodeValue and decoder.convertScalar.
func (d schemaDefinitions) buildTypeSchema(t reflect.Type) *jsonSchema {
	enum, isEnum := reflect.TypeAssert[Enum](reflect.New(t))
	switch {
	case t == reflect.TypeFor[json.RawMessage]():
		return &jsonSchema{}
	case t.Kind() == reflect.Pointer:
		return d.buildTypeSchema(t.Elem())
	case t == reflect.TypeFor[time.Duration]():
		return d.defineScalar("duration", `^\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h|d))+$`)
	case t == reflect.TypeFor[Size]():
		return d.defineScalar("size", `^[0-9.]+\s*([KkMmGgTtPpEe][Ii]?)?[Bb]?\s*$`, newTypeSchema("number"))
	case t == reflect.TypeFor[Number](), t.Kind() == reflect.Float64:
		return d.defineScalar("number", `^\s*-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?\s*$`, newTypeSchema("number"))
	case isEnum:
		return d.defineScalar(t.Name(), buildCaseInsensitivePattern(enum.Choices()), &jsonSchema{Enum: enum.Choices()})
	case t.Kind() == reflect.String, reflect.PointerTo(t).Implements(textType):
		return d.addDefinition("text", newTypeSchema("string", "number", "boolean"))
	case t.Kind() == reflect.Struct:
		return d.addDefinition(t.Name(), d.buildSectionSchema(t))
	case t.Kind() == reflect.Map:
		return &jsonSchema{Type: []string{"object", "null"}, AdditionalProperties: d.buildTypeSchema(t.Elem())}
	case t.Kind() == reflect.Slice:
		item := d.buildTypeSchema(t.Elem())
		list := &jsonSchema{AnyOf: []*jsonSchema{{Type: []string{"array"}, Items: item}, item}}
		if item.Ref == "#/definitions/text" {
			return d.addDefinition("texts", list)
		}
		return list
	case t.Kind() == reflect.Bool:
		return d.defineScalar("boolean", buildCaseInsensitivePattern([]string{"true", "false", "yes", "no", "on", "off"}), newTypeSchema("boolean"))
	}
	return d.defineScalar("integer", `^[+-]?[0-9]+$`, newTypeSchema("integer"))
}

func (d schemaDefinitions) buildSectionSchema(t reflect.Type) *jsonSchema {
	s := &jsonSchema{Type: []string{"object", "null"}, Properties: map[string]*jsonSchema{}, AdditionalProperties: false}
	for key, field := range indexFieldsByKey(t) {
		property := d.buildTypeSchema(field.Type)
		if property.Ref != "" { // draft 7 ignores the siblings of $ref
			property = &jsonSchema{AllOf: []*jsonSchema{property}}
		}
		property.Description = field.Tag.Get("doc")
		if fallback, ok := field.Tag.Lookup("default"); ok {
			if property.Default = []byte(fallback); !json.Valid(property.Default) {
				property.Default, _ = json.Marshal(fallback) // it is a string
			}
		}
		s.Properties[key] = property
	}
	return s
}

// defineScalar defines name as one of nativeSchemas, a string that matches pattern, or a string with a variable
// reference.
func (d schemaDefinitions) defineScalar(name, pattern string, nativeSchemas ...*jsonSchema) *jsonSchema {
	text := func(pattern string) *jsonSchema { return &jsonSchema{Type: []string{"string"}, Pattern: pattern} }
	return d.addDefinition(name, &jsonSchema{AnyOf: append(nativeSchemas, text(pattern), d.addDefinition("variable", text(variableReference.String())))})
}

func (d schemaDefinitions) addDefinition(name string, s *jsonSchema) *jsonSchema {
	d[name] = s
	return &jsonSchema{Ref: "#/definitions/" + name}
}

func newTypeSchema(types ...string) *jsonSchema { return &jsonSchema{Type: types} }

// buildCaseInsensitivePattern returns a pattern for words in any letter case. JSON Schema has no case-insensitive
// flag.
func buildCaseInsensitivePattern(words []string) string {
	var pattern strings.Builder
	for i, word := range words {
		if i > 0 {
			pattern.WriteByte('|')
		}
		for _, r := range word {
			if unicode.IsLetter(r) {
				pattern.WriteString("[" + string(unicode.ToUpper(r)) + string(unicode.ToLower(r)) + "]")
			} else {
				pattern.WriteString(regexp.QuoteMeta(string(r)))
			}
		}
	}
	return `^\s*(` + pattern.String() + `)\s*$`
}
