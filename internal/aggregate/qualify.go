package aggregate

import (
	"context"
	"strings"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// scopedIdentifiers holds the strings of one message that are unique only within their server.
type scopedIdentifiers struct{ uris, ids []rawjson.Value }

// qualifyMessage prefixes the URIs, task ids and request state in a member's message with serverID.
func qualifyMessage(ctx context.Context, serverID string, msg *jsonrpc.Message) error {
	found := findIdentifiers(msg)
	if len(found.uris)+len(found.ids) == 0 {
		return nil
	}
	if msg.Root.IsEdited() {
		if err := commitEdits(ctx, msg); err != nil {
			return err
		}
		found = findIdentifiers(msg)
	}
	for _, uri := range found.uris {
		uri.Replace(rawjson.Quote(qualifyURI(serverID, uri.Str())))
	}
	for _, id := range found.ids {
		id.Replace(rawjson.Quote(qualifyID(serverID, id.Str())))
	}
	return nil
}

// commitEdits applies the chain's edits. It must precede every read whose value is sent
// to the client, because a read otherwise returns the text from before redaction.
func commitEdits(ctx context.Context, msg *jsonrpc.Message) error {
	if msg.Root.IsEdited() && msg.Budget != nil {
		if err := msg.Budget.Acquire(ctx, msg.Root.MaxEditedSize()+msg.Root.IndexMemory()); err != nil {
			return err
		}
	}
	return msg.CommitEdits()
}

func findIdentifiers(msg *jsonrpc.Message) (found scopedIdentifiers) {
	found.addResult(msg.Result)
	found.addResult(msg.Result.Get("result")) // of a completed task
	if !msg.Params.Exists() {
		return found
	}
	found.ids = appendString(found.ids, getRelatedTaskID(msg.Params))
	if msg.Method == resourceUpdated {
		found.uris = appendString(found.uris, msg.Params.Get("uri"))
	} else if strings.HasPrefix(msg.Method, "notifications/tasks") {
		found.ids = appendString(found.ids, msg.Params.Get("taskId"))
		found.addResult(msg.Params.Get("result"))
	}
	return found
}

func (found *scopedIdentifiers) addResult(result rawjson.Value) {
	for key, value := range result.Members() {
		switch string(key.Text()) {
		case "content":
			for block := range value.Elements() {
				found.addContentBlock(block)
			}
		case "messages":
			for message := range value.Elements() {
				found.addContentBlock(message.Get("content"))
			}
		case "contents", "resources", "resourceTemplates", "skills", "tools":
			for item := range value.Elements() {
				found.addItem(item)
			}
		case "skill":
			found.addItem(value)
		case "tasks":
			for task := range value.Elements() {
				found.ids = appendString(found.ids, task.Get("taskId"))
			}
		case "task":
			found.ids = appendString(found.ids, value.Get("taskId"))
		case "taskId", "requestState":
			found.ids = appendString(found.ids, value)
		case "_meta":
			found.ids = appendString(found.ids, getRelatedTaskID(result))
			found.addAppURIs(value)
		}
	}
}

func (found *scopedIdentifiers) addContentBlock(block rawjson.Value) {
	if block.Get("type").EqualsString("resource_link") {
		found.uris = appendString(found.uris, block.Get("uri"))
	}
	found.uris = appendString(found.uris, block.Get("resource", "uri"))
}

// addItem adds the URIs of a resource, a template, a skill or a tool.
func (found *scopedIdentifiers) addItem(item rawjson.Value) {
	for key, value := range item.Members() {
		switch string(key.Text()) {
		case "uri", "uriTemplate":
			found.uris = appendString(found.uris, value)
		case "resources":
			for file := range value.Elements() {
				found.uris = appendString(found.uris, file.Get("uri"))
			}
		case "_meta":
			found.addAppURIs(value)
		}
	}
}

// addAppURIs adds the URI of an MCP App, under its current key and the two earlier ones.
func (found *scopedIdentifiers) addAppURIs(meta rawjson.Value) {
	found.uris = appendString(found.uris, meta.Get("ui", "resourceUri"))
	found.uris = appendString(found.uris, meta.Get("ui/resourceUri"))
	found.uris = appendString(found.uris, meta.Get("openai/outputTemplate"))
}

func appendString(values []rawjson.Value, v rawjson.Value) []rawjson.Value {
	if v.Kind() != rawjson.String {
		return values
	}
	return append(values, v)
}

func getRelatedTaskID(object rawjson.Value) rawjson.Value {
	return object.Get("_meta", mcp.MetaRelatedTask, "taskId")
}

// unqualifyID removes the prefix of serverID from id. It returns false if id exists and has another prefix.
func unqualifyID(serverID string, id rawjson.Value) bool {
	if id.Kind() != rawjson.String {
		return true
	}
	owner, original := splitID(id.Str())
	if owner == serverID {
		id.Replace(rawjson.Quote(original))
	}
	return owner == serverID
}
