package approval

import (
	"bytes"
	"encoding/json/jsontext"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// canonicalizeParams returns params without _meta and excludedKeys, as JSON that is independent of key order,
// whitespace and escapes. An approval applies to this value; restoreMeta handles _meta.
func canonicalizeParams(params rawjson.Value, excludedKeys ...string) []byte {
	root, err := rawjson.Parse(bytes.Clone(params.Bytes()), rawjson.Limits{})
	if err != nil {
		return []byte("{}") // there are no params
	}
	for _, key := range append(excludedKeys, "_meta") {
		root.Get(key).Remove()
	}
	text := jsontext.Value(root.Bytes())
	_ = text.Format(jsontext.ReorderRawObjects(true)) // JSON with a lone surrogate is left unchanged
	return text
}

// buildApproverParams returns the params of call as shown to approvers. It redacts the values that DLP restored
// from tokens, because a detector may not match them outside their original context.
func buildApproverParams(call *chain.Call) []byte {
	root, _ := rawjson.Parse(canonicalizeParams(call.Message.Params), rawjson.Limits{}) // the input is valid JSON
	if meta := extractCustomMeta(call.Message.Params); meta != nil {
		root.Set("_meta", meta)
	}
	if len(call.Scan.Restored) == 0 {
		return root.Bytes()
	}
	var pairs []string
	for _, restored := range call.Scan.Restored {
		pairs = append(pairs, restored.Value, detect.Marker)
	}
	replacer := strings.NewReplacer(pairs...)
	root, _ = rawjson.Parse(root.Bytes(), rawjson.Limits{})
	for v := range root.All() {
		if text := replacer.Replace(v.Str()); text != v.Str() {
			v.Replace(rawjson.Quote(text))
		}
	}
	return root.Bytes()
}

// maxMetaSize limits the custom _meta stored in a ticket's metadata, in bytes.
const maxMetaSize = 16 << 10

// extractCustomMeta returns a JSON object of the _meta entries that the protocol does not define, or nil if there
// are none.
func extractCustomMeta(params rawjson.Value) []byte {
	return appendMembers(nil, params.Get("_meta"), func(key string) bool { return !mcp.IsProtocolMetaKey(key) })
}

// appendMembers appends the members of from whose key satisfies includesKey to the JSON object, which may be nil.
func appendMembers(object []byte, from rawjson.Value, includesKey func(key string) bool) []byte {
	for key, value := range from.Members() {
		if !includesKey(key.Str()) {
			continue
		}
		if object == nil {
			object = []byte{'{'}
		} else {
			object[len(object)-1] = ','
		}
		object = append(value.Append(append(key.Append(object), ':')), '}')
	}
	return object
}

// restoreMeta replaces the custom _meta entries of msg with approved. They cannot be part of the ticket key,
// because clients add a new id to each retry, but they must not change, because a server may act on them.
func restoreMeta(msg *jsonrpc.Message, approved []byte) error {
	if err := msg.CommitEdits(); err != nil { // an earlier stage may have added _meta
		return err
	}
	sent := msg.Params.Get("_meta")
	switch meta := appendMembers(bytes.Clone(approved), sent, mcp.IsProtocolMetaKey); {
	case sent.Kind() == rawjson.Object && bytes.Equal(extractCustomMeta(msg.Params), approved):
	case meta == nil:
		sent.Remove()
	case msg.Params.Kind() == rawjson.Object:
		msg.Params.Set("_meta", meta)
	default:
		msg.Root.Set("params", []byte(`{"_meta":`+string(meta)+`}`))
	}
	return msg.CommitEdits()
}
