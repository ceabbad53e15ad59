package elastic

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"mcp-guardian/internal/protocol/rawjson"
)

const mappingAdvice = `give the gateway the index privilege "manage", or install the current template and roll the stream over`

// fieldMappings holds the mappings of top-level fields, by name.
type fieldMappings map[string]json.RawMessage

// findMissingFields returns the template's fields that the stream's write index does not map, or maps only in part.
func (c *Client) findMissingFields(ctx context.Context, stream rawjson.Value) (fieldMappings, error) {
	var writeIndex string
	for index := range stream.Get("indices").Elements() {
		writeIndex = index.Get("index_name").Str() // the last one
	}
	if writeIndex == "" {
		return fieldMappings{}, nil
	}
	body, err := c.sendRequest(ctx, "reading the mapping", http.MethodGet, "/"+url.PathEscape(writeIndex)+"/_mapping", nil)
	if err != nil {
		return nil, err
	}
	missing := fieldMappings{}
	for name, expected := range c.parseTemplate().Get("template", "mappings", "properties").Members() {
		if !hasAllFields(body.Get(writeIndex, "mappings", "properties", name.Str()), expected) {
			missing[name.Str()] = expected.Raw()
		}
	}
	return missing, nil
}

func hasAllFields(actual, expected rawjson.Value) bool {
	for name, field := range expected.Get("properties").Members() {
		if !hasAllFields(actual.Get("properties", name.Str()), field) {
			return false
		}
	}
	return actual.Exists()
}

func formatMissingFields(missing fieldMappings) string {
	return fmt.Sprintf("the data stream's mapping lacks fields, which cannot be searched (%.200s)",
		strings.Join(slices.Sorted(maps.Keys(missing)), ", "))
}

// addMissingFields adds the fields of a newer template to the write index. A template applies only to later indices.
func (c *Client) addMissingFields(ctx context.Context, stream rawjson.Value) error {
	missing, err := c.findMissingFields(ctx, stream)
	if len(missing) == 0 {
		return err
	}
	body, _ := json.Marshal(map[string]fieldMappings{"properties": missing}) // the template is valid JSON
	_, err = c.sendRequest(ctx, "updating the mapping", http.MethodPut, "/"+c.stream+"/_mapping?write_index_only=true", body)
	if err != nil {
		return fmt.Errorf("%s: %w; %s", formatMissingFields(missing), err, mappingAdvice)
	}
	return nil
}
