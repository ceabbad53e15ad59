// Package mcp defines the methods, fields and headers of the Model Context Protocol, and validates them. It covers
// revisions 2024-11-05 to 2026-07-28.
package mcp

import (
	"strings"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
)

// The methods that the gateway treats specially.
const (
	Initialize    = "initialize"
	Initialized   = "notifications/initialized"
	Discover      = "server/discover"
	Ping          = "ping"
	CallTool      = "tools/call"
	ListTools     = "tools/list"
	GetPrompt     = "prompts/get"
	ListPrompts   = "prompts/list"
	ReadResource  = "resources/read"
	ListResources = "resources/list"
	ListTemplates = "resources/templates/list"
	Subscribe     = "resources/subscribe"
	Unsubscribe   = "resources/unsubscribe"
	Complete      = "completion/complete"
	Listen        = "subscriptions/listen"
	SetLevel      = "logging/setLevel"
	ListRoots     = "roots/list"
	RootsChanged  = "notifications/roots/list_changed"
	Cancelled     = "notifications/cancelled"
	Progress      = "notifications/progress"
	Log           = "notifications/message"
)

// The methods of the skills and events extensions that the gateway treats specially.
const (
	ListSkills      = "skills/list"
	GetSkill        = "skills/get"
	ReadDirectory   = "resources/directory/read"
	SubscribeEvents = "events/subscribe"
)

// ImpliesRead reports whether a method is also decided as a resources/read of its params.uri.
func ImpliesRead(method string) bool {
	return method == Subscribe || method == GetSkill || method == ReadDirectory
}

// Keys in _meta.
const (
	MetaVersion      = "io.modelcontextprotocol/protocolVersion"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaClientInfo   = "io.modelcontextprotocol/clientInfo"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
	MetaRelatedTask  = "io.modelcontextprotocol/related-task"
)

// IsProtocolMetaKey reports whether a key in _meta is reserved by the protocol, as opposed to the caller's data.
func IsProtocolMetaKey(key string) bool {
	return strings.HasPrefix(key, "io.modelcontextprotocol/") ||
		key == "progressToken" || key == "traceparent" || key == "tracestate" || key == "baggage"
}

// IsTaskMethod reports whether method starts with "tasks/".
func IsTaskMethod(method string) bool { return strings.HasPrefix(method, "tasks/") }

// Revisions at which the transports changed. Revisions compare as strings.
const (
	FirstRevisionWithoutBatches  = "2025-06-18"
	LastRevisionWithSessions     = "2025-11-25"
	FirstRevisionWithoutSessions = "2026-07-28"
)

// IsValidVersion reports whether version is absent ("") or a date, as every revision is.
func IsValidVersion(version string) bool {
	if version == "" || IsKnownRevision(version) {
		return true
	}
	_, err := time.Parse(time.DateOnly, version)
	return err == nil
}

// IsKnownRevision reports whether version is one of the revisions that this package names.
func IsKnownRevision(version string) bool {
	return version == LastRevisionWithSessions || version == FirstRevisionWithoutSessions || version == FirstRevisionWithoutBatches
}

// IsRemovedMethod reports whether a request uses a method that its own revision has dropped.
func IsRemovedMethod(m *jsonrpc.Message) bool {
	return (m.Method == Subscribe || m.Method == "tasks/result" || m.Method == "tasks/list") &&
		GetRevision(m) == FirstRevisionWithoutSessions
}

// GetRevision returns the revision that a message of 2026-07-28 or later names,
// and "" for one of an earlier revision.
func GetRevision(m *jsonrpc.Message) string { return m.Params.Get("_meta", MetaVersion).Str() }
