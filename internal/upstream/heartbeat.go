package upstream

import (
	"bytes"
	"slices"
)

// isHeartbeat reports whether data, which was decoded into events, has none of the members of a JSON-RPC message.
// Servers send such data, for example "ping" or {"type":"heartbeat"}, to keep a stream open. A malformed message is
// not a heartbeat: its call must fail instead of timing out.
func isHeartbeat(data []byte, events []Event) bool {
	if slices.ContainsFunc(events, func(event Event) bool { return event.Dropped == nil }) {
		return false
	}
	for _, member := range []string{`"method"`, `"result"`, `"error"`} {
		if bytes.Contains(data, []byte(member)) {
			return false
		}
	}
	hasID := slices.ContainsFunc(events, func(event Event) bool { return event.Dropped.ID != nil })
	return !hasID || !bytes.Contains(data, []byte(`"jsonrpc"`))
}
