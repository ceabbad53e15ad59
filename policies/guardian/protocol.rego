package guardian

# METADATA
# description: |
#   The request is allowed unless a DENY or APPROVE rule matches. The generated Rego adds the default action.
# scope: document
admitted if input.method in upkeep

# The gateway also decides each resource that these methods describe or subscribe to as a `resources/read`.
admitted if input.method in {
	"resources/directory/read",
	"resources/subscribe",
	"resources/unsubscribe",
	"skills/get",
	"subscriptions/listen",
}

# The control methods, which need no ALLOW rule. "" is the method of a client's response.
upkeep := {
	"",
	"initialize",
	"logging/setLevel",
	"notifications/cancelled",
	"notifications/elicitation/complete",
	"notifications/initialized",
	"notifications/message",
	"notifications/progress",
	"notifications/prompts/list_changed",
	"notifications/resources/list_changed",
	"notifications/resources/updated",
	"notifications/roots/list_changed",
	"notifications/subscriptions/acknowledged",
	"notifications/tasks",
	"notifications/tasks/status",
	"notifications/tools/list_changed",
	"ping",
	"prompts/list",
	"resources/list",
	"resources/templates/list",
	"server/discover",
	"skills/list",
	"tasks/cancel",
	"tasks/get",
	"tasks/list",
	"tasks/result",
	"tasks/update",
	"tools/list",
}
