# METADATA
# title: The decision
# description: The precedence is DENY, APPROVE, ALLOW, then the default action.
package guardian

# METADATA
# description: |
#   The document that the gateway queries. `allow` is always defined. A refusal adds `action`, `rule`
#   and `message`, and `would_deny` lists the rules in shadow mode that matched.
# entrypoint: true
decision := {"allow": true} if {
	objections == set()
	admitted
} else := {
	"allow": false,
	"action": first.action,
	"rule": first.rule,
	"message": first.message,
	"would_deny": _shadow_matches,
} if {
	[_, _, first] := min([[objection.action != "DENY", objection.position, objection] |
		some objection in objections
		objection.mode == "enforce"
	])
} else := {"allow": true, "would_deny": _shadow_matches} if {
	admitted
} else := _default_decision

# The names of the rules in shadow mode that match.
_shadow_matches contains objection.rule if {
	some objection in objections
	objection.mode == "shadow"
}

_default_decision := {
	"allow": false,
	"action": "DENY",
	"rule": "default-action",
	"message": "No rule allows this request",
	"would_deny": _shadow_matches,
} if {
	_settings.mode != "shadow"
} else := {"allow": true, "would_deny": _shadow_matches} if {
	_shadow_matches != set()
} else := {"allow": true, "would_deny": {"default-action"}} if {
	_settings.mode == "shadow"
}

_settings := data.guardian.settings # regal ignore:unresolved-reference
