package mcp

import "slices"

// controlMethods is sorted. policies/guardian/protocol.rego holds the same list, and a
// test compares the two.
var controlMethods = []string{
	"", // a client's response
	Initialize,
	SetLevel,
	Cancelled,
	"notifications/elicitation/complete",
	Initialized,
	Log,
	Progress,
	"notifications/prompts/list_changed",
	"notifications/resources/list_changed",
	"notifications/resources/updated",
	RootsChanged,
	"notifications/subscriptions/acknowledged",
	"notifications/tasks",
	"notifications/tasks/status",
	"notifications/tools/list_changed",
	Ping,
	ListPrompts,
	ListResources,
	ListTemplates,
	Discover,
	ListSkills,
	"tasks/cancel",
	"tasks/get",
	"tasks/list",
	"tasks/result",
	"tasks/update",
	ListTools,
}

// IsControlMethod reports whether method belongs to the protocol's lifecycle, discovery or task management, and so
// starts no work on the server. A client's response has the method "".
func IsControlMethod(method string) bool {
	_, found := slices.BinarySearch(controlMethods, method)
	return found
}

// ListControlMethods returns the methods for which IsControlMethod is true.
func ListControlMethods() []string { return slices.Clone(controlMethods) }
