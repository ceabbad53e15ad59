package aggregate

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"

	"mcp-guardian/internal/aggregate/search"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	searchToolName = "search_tools"
	callToolName   = "call_tool"

	defaultResultCount = 5
	maxResultCount     = 25
	maxQueryLength     = 2_000
)

// searchTools is the whole tool list of an endpoint with tool-search.
const searchTools = `[{"name":"search_tools",` +
	`"description":"Finds the tools for a task by keywords, and returns their names and input schemas. ` +
	`Run one with call_tool.",` +
	`"inputSchema":{"type":"object","properties":{` +
	`"query":{"type":"string","description":"Keywords for the action and its object, such as: create issue."},` +
	`"limit":{"type":"integer","minimum":1,"maximum":25,"default":5}},"required":["query"]},` +
	`"annotations":{"readOnlyHint":true}},` +
	`{"name":"call_tool","description":"Runs a tool that search_tools has returned.",` +
	`"inputSchema":{"type":"object","properties":{` +
	`"name":{"type":"string","description":"The tool's name, as search_tools returned it."},` +
	`"arguments":{"type":"object","additionalProperties":true,"description":"The arguments for the tool's inputSchema."}},` +
	`"required":["name"]}}]`

// routeSearchCall serves a tools/call on an endpoint with tool-search. The members' tools also stay callable by name.
func (x *exchange) routeSearchCall(ctx context.Context) *chain.Refusal {
	params := x.Message.Params
	switch params.Get("name").Str() {
	case searchToolName:
		return x.serveSearch(ctx, params.Get("arguments"))
	case callToolName:
		var refusal *chain.Refusal
		if params, refusal = unwrapCall(params); refusal != nil {
			return refusal
		}
	}
	t, refusal := x.resolveName(ctx, toolList, params.Get("name").Str(), "name")
	if refusal != nil {
		return refusal
	}
	return x.callMember(ctx, &t, params)
}

// unwrapCall returns the params of the call that the params of call_tool name.
func unwrapCall(wrapper rawjson.Value) (rawjson.Value, *chain.Refusal) {
	name, arguments := wrapper.Get("arguments", "name"), wrapper.Get("arguments", "arguments")
	kind := arguments.Kind()
	if name.Kind() != rawjson.String || kind != rawjson.Object && kind != rawjson.Missing && kind != rawjson.Null {
		return wrapper, newInvalidParams("%s needs name, a string, and takes arguments, an object.", callToolName)
	}
	for key := range wrapper.Get("arguments").Members() {
		if !key.EqualsString("name") && !key.EqualsString("arguments") {
			return wrapper, newInvalidParams("%s takes only name and arguments; move %q into arguments.",
				callToolName, truncateText(key.Str()))
		}
	}
	var params objectBuilder
	params.addMember("name", name.Raw())
	if kind == rawjson.Object {
		params.addMember("arguments", arguments.Raw())
	} else {
		params.addMember("arguments", []byte("{}"))
	}
	for key, value := range wrapper.Members() {
		if !key.EqualsString("name") && !key.EqualsString("arguments") {
			params.addMember(key.Str(), value.Raw())
		}
	}
	unwrapped, _ := rawjson.Parse(params.closeObject(), rawjson.Limits{}) // its parts are valid JSON
	return unwrapped, nil
}

// serveSearch ranks the caller's merged tool list, which has passed the chain.
func (x *exchange) serveSearch(ctx context.Context, arguments rawjson.Value) *chain.Refusal {
	query, resultCount := arguments.Get("query").Str(), defaultResultCount
	if limit := arguments.Get("limit"); limit.Exists() && limit.Kind() != rawjson.Null {
		resultCount, _ = strconv.Atoi(string(limit.Raw())) // 0 is refused below
	}
	if strings.TrimSpace(query) == "" || len(query) > maxQueryLength || resultCount < 1 || resultCount > maxResultCount {
		return newInvalidParams("%s needs query, a string of up to %d bytes, and takes limit, an integer from 1 to %d.",
			searchToolName, maxQueryLength, maxResultCount)
	}
	merged, refusal := x.mergeLists(ctx, toolList)
	defer merged.releaseMemory()
	if refusal != nil {
		return refusal
	}
	tools, _ := rawjson.Parse(merged.items, rawjson.Limits{}) // its parts are valid JSON
	var matches [][]byte
	for _, tool := range search.RankTools(tools, query, resultCount) {
		matches = append(matches, tool.Raw())
	}
	content := appendTextBlock(nil, `{"tools":[`+string(bytes.Join(matches, []byte(",")))+"]}")
	if merged.unavailable != nil {
		content = appendTextBlock(content, "These servers were not searched. "+formatUnavailableMembers(merged.unavailable))
	}
	var result objectBuilder
	result.addMember("content", fmt.Appendf(nil, "[%s]", content))
	x.Responder.RecordSuccess()
	x.sendResult(result)
	return nil
}

func appendTextBlock(blocks []byte, text string) []byte {
	return appendItems(blocks, fmt.Appendf(nil, `{"type":"text","text":%s}`, rawjson.Quote(text)))
}
