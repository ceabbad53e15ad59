package dlp

import (
	"slices"
	"strings"

	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/protocol/rawjson"
)

// A schemaRelaxer edits an output schema so that it also accepts DLP's placeholders, and nothing else that it
// rejected. Clients validate structuredContent against that schema.
type schemaRelaxer struct {
	pattern  string // matches a string with a placeholder
	branch   []byte // closes an anyOf with the schema of such a string
	booleans bool   // a boolean can be replaced
	scanner  *detect.Scanner
	changes  schemaChanges // has maps only during relaxRoot, and only for a schema with a $ref
}

func newSchemaRelaxer(p *profile) schemaRelaxer {
	forms := []string{strings.Trim(Marker, "[]")}
	actions := p.listActions()
	if actions.has(mask) {
		forms = append(forms, `\*\*\*`)
	}
	if actions.has(tokenize) {
		forms = append(forms, detect.TokenTag+"[a-z2-7]{28}")
	}
	pattern := strings.Join(forms, "|")
	branch := slices.Concat([]byte(`,{"type":"string","pattern":`), rawjson.Quote(pattern), []byte("}]}"))
	return schemaRelaxer{pattern: pattern, branch: branch, booleans: len(p.fields) > 0, scanner: p.scanner}
}

var anyOf = []byte(`{"anyOf":[`)

// relaxSubschemas relaxes the subschemas of schema.
func (l *schemaRelaxer) relaxSubschemas(schema rawjson.Value) {
	if !schema.Get("patternProperties").Exists() && l.hasSensitiveKey(schema.Get("properties")) {
		schema.Set("patternProperties", slices.Concat([]byte("{"), rawjson.Quote(l.pattern), []byte(":{}}")))
	}
	for key, value := range schema.Members() {
		switch string(key.Text()) {
		case "required":
			l.dropSensitiveKeys(value)
		case "dependentRequired":
			for _, names := range value.Members() {
				l.dropSensitiveKeys(names)
			}
		case "properties", "$defs", "definitions", "dependentSchemas":
			for _, inner := range value.Members() {
				l.relaxSchema(inner)
			}
		case "patternProperties":
			for _, inner := range value.Members() {
				l.relaxSchema(inner)
			}
			value.Set(l.pattern, []byte("{}")) // keys are replaced too
		case "oneOf": // a placeholder matches every branch
			if !schema.Get("anyOf").Exists() {
				key.Replace([]byte(`"anyOf"`))
				if l.changes.renamed != nil {
					l.changes.renamed[value] = true
				}
			}
			l.relaxSchema(value)
		case "items", "prefixItems", "additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties",
			"contains", "propertyNames", "allOf", "anyOf", "then", "else":
			l.relaxSchema(value)
		case "uniqueItems":
			value.Replace([]byte("false"))
		}
	}
}

// isSensitive reports whether a key would itself be replaced.
func (l *schemaRelaxer) isSensitive(key rawjson.Value) bool {
	return len(l.scanner.ScanText(newScanInput(key, nil, nil), nil).Findings) > 0
}

func (l *schemaRelaxer) hasSensitiveKey(properties rawjson.Value) bool {
	for key := range properties.Members() {
		if l.isSensitive(key) {
			return true
		}
	}
	return false
}

// dropSensitiveKeys removes from the required list names each key that DLP would replace in a result.
func (l *schemaRelaxer) dropSensitiveKeys(names rawjson.Value) {
	for name := range names.Elements() {
		if l.isSensitive(name) {
			name.Remove()
		}
	}
}

// relaxSchema makes schema, or each schema of an array, also accept a string with a placeholder.
func (l *schemaRelaxer) relaxSchema(schema rawjson.Value) {
	for item := range schema.Elements() {
		l.relaxSchema(item)
	}
	l.relaxSubschemas(schema)
	if l.rejectsPlaceholder(schema) {
		l.wrapSchema(schema, anyOf)
	}
}

// wrapSchema makes schema the first branch of the anyOf that prefix opens.
func (l *schemaRelaxer) wrapSchema(schema rawjson.Value, prefix []byte) {
	end := len(schema.Raw())
	schema.Splice(0, 0, prefix)
	schema.Splice(end, end, l.branch)
	if l.changes.wrapped != nil {
		l.changes.wrapped[schema] = true
	}
}

func (l *schemaRelaxer) rejectsPlaceholder(schema rawjson.Value) bool {
	for key, value := range schema.Members() {
		switch string(key.Text()) {
		case "format", "pattern", "enum", "const", "minLength", "maxLength":
			return true
		case "type":
			var text, replaceable bool
			for kind := range value.All() {
				text = text || kind.EqualsString("string")
				replaceable = replaceable || kind.EqualsString("integer") || kind.EqualsString("number") || l.booleans && kind.EqualsString("boolean")
			}
			if replaceable && !text {
				return true
			}
		}
	}
	return false
}
