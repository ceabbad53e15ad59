package policy

import (
	"encoding/json"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/rawjson"
)

func newStringTerm(s string) *ast.Term { return ast.StringTerm(s) }

// getMember returns the value at key if value is an object that has it, and otherwise nil.
func getMember(value ast.Value, key string) ast.Value {
	if object, isObject := value.(ast.Object); isObject {
		if term := object.Get(ast.InternedTerm(key)); term != nil {
			return term.Value
		}
	}
	return nil
}

// encodeTerm returns term as JSON, with each set as an array.
func encodeTerm(term *ast.Term) ([]byte, error) {
	value, err := ast.JSON(term.Value)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

func newStringArrayTerm(list []string) *ast.Term {
	if len(list) == 0 {
		return ast.InternedEmptyArray
	}
	terms, elements := make([]ast.Term, len(list)), make([]*ast.Term, len(list)) // one allocation for all terms
	for i, s := range list {
		terms[i].Value, elements[i] = ast.String(s), &terms[i]
	}
	return ast.ArrayTerm(elements...)
}

// convertObject converts v if it is an object, and otherwise returns an empty object.
func convertObject(v rawjson.Value) *ast.Term {
	if v.Kind() != rawjson.Object {
		return ast.InternedEmptyObject
	}
	return convertValue(v)
}

// estimateTermMemory returns an upper bound on the bytes that convertValue(v) allocates.
func estimateTermMemory(v rawjson.Value) int {
	const valueSize, objectSize = 128, 384
	size := 2 * len(v.Raw()) // a string with escapes is copied twice
	for item := range v.All() {
		size += valueSize
		if item.Kind() == rawjson.Object {
			size += objectSize
		}
	}
	return size
}

// estimateMemory returns the bytes that deciding r takes for its OPA terms and its decoded strings.
func (s *Stage) estimateMemory(r *Request) int {
	size := 0
	hasSQL := s.HasSQLArguments(r.server)
	if hasSQL || s.dependencies.Facts&FactKeywords != 0 {
		size += 2 * len(r.params.Raw())
	}
	if hasSQL {
		size += sql.EstimateMemory(len(r.params.Raw()))
	}
	if s.dependencies.Facts&(FactParams|FactArguments) == 0 {
		return size
	}
	selection := s.selectArguments(s.dependencies.Facts)
	for key, value := range r.params.Members() {
		switch {
		case key.EqualsString("arguments") && value.Kind() == rawjson.Object:
			size += selection.estimateMemory(value)
		case s.dependencies.Facts&FactParams != 0:
			size += estimateTermMemory(key) + estimateTermMemory(value)
		}
	}
	return size
}

// convertValue converts v to an OPA term without intermediate maps. Numbers keep their exact digits.
func convertValue(v rawjson.Value) *ast.Term {
	switch v.Kind() {
	case rawjson.String:
		return newStringTerm(v.Str())
	case rawjson.Number:
		return ast.NewTerm(ast.Number(v.Raw()))
	case rawjson.Bool:
		return ast.InternedTerm(v.Raw()[0] == 't')
	case rawjson.Array:
		var items []*ast.Term
		for item := range v.Elements() {
			items = append(items, convertValue(item))
		}
		return ast.ArrayTerm(items...)
	case rawjson.Object:
		items := make([][2]*ast.Term, 0, 8)
		for key, value := range v.Members() {
			items = append(items, ast.Item(convertValue(key), convertValue(value)))
		}
		return ast.ObjectTerm(items...)
	}
	return ast.InternedNullTerm
}
