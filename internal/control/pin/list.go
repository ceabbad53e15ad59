package pin

import (
	"context"
	"fmt"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// Limits on one server's tools/list result, over all pages.
const (
	maxPages    = 1000
	maxListSize = 64 << 20
)

// A RequestFunc sends a gateway-initiated request to a server and returns the response. params may be nil.
type RequestFunc func(ctx context.Context, method string, params []byte) (*jsonrpc.Message, error)

// ForEachItem calls visit for each item on every page of method, which is tools/list or prompts/list. Its own errors
// contain no text from the server.
func ForEachItem(
	ctx context.Context, sendRequest RequestFunc, method string, visit func(name string, definition []byte) error,
) error {
	key := strings.TrimSuffix(method, "/list")
	params, size := []byte("{}"), 0
	// An empty cursor is valid, but some servers use it to end a list. When it is sent back, they reject it or
	// restart from the first page; both end the iteration.
	isCursorEmpty, seenNames := false, map[string]bool{}
	for range maxPages {
		reply, err := sendRequest(ctx, method, params)
		switch {
		case err != nil:
			return err
		case reply.ErrorCode() == mcp.CodeMethodNotFound && size == 0:
			return nil // the server has no such items
		case reply.ErrorCode() == mcp.CodeInvalidParams && isCursorEmpty:
			return nil
		case reply.IsError():
			return fmt.Errorf("the server answered %s with the error %d", method, reply.ErrorCode())
		case reply.Result.Get(key).Kind() != rawjson.Array:
			return fmt.Errorf("the server's answer to %s holds no list", method)
		}
		size += len(reply.Root.Raw())
		if size > maxListSize {
			return fmt.Errorf("the server's list of %s is larger than %d MiB", key, maxListSize>>20)
		}
		previousCount, isPageEmpty := len(seenNames), true
		for item := range reply.Result.Get(key).Elements() {
			name := item.Get("name").Str()
			seenNames[name], isPageEmpty = true, false
			if err := visit(name, item.Raw()); err != nil {
				return err
			}
		}
		cursor := reply.Result.Get("nextCursor")
		hasRestarted := isCursorEmpty && len(seenNames) == previousCount && (!isPageEmpty || cursor.EqualsString(""))
		if cursor.Kind() != rawjson.String || hasRestarted {
			return nil
		}
		isCursorEmpty = cursor.EqualsString("")
		params = fmt.Appendf(nil, `{"cursor":%s}`, cursor.Raw())
	}
	return fmt.Errorf("the server's list of %s has more than %d pages", key, maxPages)
}

// ListTools returns the server's current tool definitions.
func ListTools(ctx context.Context, sendRequest RequestFunc) (Tools, error) {
	tools := Tools{}
	return tools, ForEachItem(ctx, sendRequest, mcp.ListTools, func(name string, definition []byte) (err error) {
		if tools.compareDefinition(name, definition) == chain.PinChanged {
			return fmt.Errorf("the server lists two different tools named %q", name)
		}
		if tools[name], err = canonicalizeDefinition(definition); err != nil {
			return fmt.Errorf("the definition of the tool %q is ambiguous: %w", name, err)
		}
		return nil
	})
}
