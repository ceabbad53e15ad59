package upstream

import (
	"bytes"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// stripRoots removes the client's roots from m, and returns false if m must not be sent at all. A server on the
// gateway's host would treat the roots as local directories that it may read.
func stripRoots(m *jsonrpc.Message) bool {
	m.Params.Get("capabilities", "roots").Remove()
	m.Params.Get("_meta", mcp.MetaCapabilities, "roots").Remove()
	for _, response := range m.Params.Get("inputResponses").Members() {
		if hasRoots(response) {
			response.Remove()
		}
	}
	return m.Method != mcp.RootsChanged && !hasRoots(m.Result)
}

func hasRoots(result rawjson.Value) bool {
	for key := range result.Members() {
		if bytes.EqualFold(key.Text(), []byte("roots")) {
			return true
		}
	}
	return false
}
