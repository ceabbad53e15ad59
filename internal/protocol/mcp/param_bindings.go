package mcp

import (
	"bytes"
	"net/http"
	"slices"

	"golang.org/x/net/http/httpguts"

	"mcp-guardian/internal/protocol/rawjson"
)

const headerAnnotation = "x-mcp-header"

// A ParamBinding is an argument that revision 2026-07-28 mirrors in an Mcp-Param-* header.
type ParamBinding struct {
	Header string   // in canonical form
	Path   []string // the keys that lead to the argument
}

// ListParamBindings returns the properties of a tool's input schema that have a valid x-mcp-header annotation.
func ListParamBindings(schema rawjson.Value) []ParamBinding {
	if !bytes.Contains(schema.Raw(), []byte(headerAnnotation)) {
		return nil
	}
	return appendParamBindings(nil, schema, nil)
}

func appendParamBindings(bindings []ParamBinding, schema rawjson.Value, parent []string) []ParamBinding {
	for key, property := range schema.Get("properties").Members() {
		path := append(slices.Clip(parent), key.Str())
		if name := property.Get(headerAnnotation).Str(); httpguts.ValidHeaderFieldName(name) {
			bindings = append(bindings, ParamBinding{http.CanonicalHeaderKey(HeaderParam + name), path})
		}
		bindings = appendParamBindings(bindings, property, path)
	}
	return bindings
}

// BuildParamHeaders returns the headers for the bound arguments that are present, or nil if there are no bindings.
func BuildParamHeaders(bindings []ParamBinding, arguments rawjson.Value) http.Header {
	if len(bindings) == 0 {
		return nil
	}
	header := http.Header{}
	for _, binding := range bindings {
		value := arguments.Get(binding.Path...)
		if kind := value.Kind(); kind == rawjson.String {
			header.Set(binding.Header, encodeHeader(value.Str()))
		} else if kind == rawjson.Number || kind == rawjson.Bool {
			header.Set(binding.Header, string(value.Raw()))
		}
	}
	return header
}
