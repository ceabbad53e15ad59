package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// inspectedMethods lists the methods whose params the gateway evaluates or rewrites.
var inspectedMethods = []string{
	CallTool, GetPrompt, ReadResource, Subscribe, Listen, Initialize, ListTools, ListPrompts, ListResources, ListTemplates,
	Complete, "tasks/get", "tasks/result", "tasks/cancel", "tasks/update", "tasks/list",
	ListSkills, GetSkill, ReadDirectory, SubscribeEvents,
}

// CheckUnambiguous returns an error for a client's message that a lenient server could interpret differently from
// policy, for example because of the letter case of a key.
func CheckUnambiguous(m *jsonrpc.Message) error {
	for _, method := range inspectedMethods {
		if m.Method == method {
			break
		}
		if strings.EqualFold(strings.TrimFunc(m.Method, isSpaceOrUnprintable), method) {
			return fmt.Errorf("the method must be spelled %q", method)
		}
	}
	meta, arguments := m.Params.Get("_meta"), m.Params.Get("arguments")
	if err := errors.Join(
		jsonrpc.CheckKeyCase(m.Params, "name", "arguments", "_meta", "uri", "ref", "taskId", "notifications",
			"capabilities", "inputResponses", "requestState", "requestId"),
		jsonrpc.CheckKeyCase(m.Params.Get("ref"), "type", "name", "uri"),
		jsonrpc.CheckKeyCase(m.Params.Get("notifications"), "resourceSubscriptions", "taskIds"),
		jsonrpc.CheckKeyCase(meta, "progressToken", MetaVersion, MetaCapabilities, MetaRelatedTask),
		jsonrpc.CheckKeyCase(meta.Get(MetaRelatedTask), "taskId"),
	); err != nil {
		return err
	}
	if key := jsonrpc.FindDuplicateKey(arguments, foldCase); key.Exists() {
		return fmt.Errorf("the argument at byte %d differs from an earlier one only in letter case", key.Offset())
	}
	if key := getTargetKey(m.Method); key != "" && m.Params.Get(key).Kind() != rawjson.String {
		return fmt.Errorf("%s needs params.%s, a string", m.Method, key)
	}
	if kind := arguments.Kind(); m.Method == CallTool && kind != rawjson.Object && kind != rawjson.Missing &&
		kind != rawjson.Null {
		return errors.New("params.arguments must be an object")
	}
	return nil
}

func isSpaceOrUnprintable(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }

func foldCase(text []byte) []byte {
	return bytes.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
}

// getTargetKey returns the key in params that identifies the target of method, or "" if it has none.
func getTargetKey(method string) string {
	switch method {
	case CallTool, GetPrompt:
		return "name"
	case ReadResource, Subscribe, GetSkill, ReadDirectory:
		return "uri"
	case "tasks/get", "tasks/result", "tasks/cancel", "tasks/update":
		return "taskId"
	}
	return ""
}
