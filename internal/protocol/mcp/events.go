package mcp

import "mcp-guardian/internal/protocol/jsonrpc"

// RequestsWebhook reports whether m may make a server post events to a URL of the
// client's choice. Servers treat a subscription without a mode as a webhook, and
// drafts of the extension named the URL differently, so only a subscription with
// the mode "poll" or "push" and no unknown parameter is exempt.
func RequestsWebhook(m *jsonrpc.Message) bool {
	if m.Method != SubscribeEvents {
		return false
	}
	for key := range m.Params.Members() {
		switch key.Str() {
		case "name", "arguments", "delivery", "cursor", "maxAgeMs", "ttlMs", "_meta":
		default:
			return true
		}
	}
	delivery := m.Params.Get("delivery")
	for key := range delivery.Members() {
		if !key.EqualsString("mode") {
			return true
		}
	}
	mode := delivery.Get("mode")
	return !mode.EqualsString("poll") && !mode.EqualsString("push")
}
