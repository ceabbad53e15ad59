package guardian

# METADATA
# description: The DENY and APPROVE rules that match, enforced or not. YAML rules add elements.
# scope: document
objections contains _new_objection("DENY", name, message) if {
	some name, message
	data.guardian.rules[name].deny[message] # regal ignore:unresolved-reference
}

objections contains _new_objection("APPROVE", name, message) if {
	some name, message
	data.guardian.rules[name].approve[message] # regal ignore:unresolved-reference
}

# METADATA
# description: The names of the ALLOW rules that match and are not in shadow mode. YAML rules add elements.
# scope: document
allowances contains name if {
	some name
	data.guardian.rules[name].allow == true # regal ignore:unresolved-reference
	not name in _settings.shadow_rules
}

# METADATA
# description: The rate limits that the request counts against, enforced or not. YAML rules add elements.
# scope: document
# entrypoint: true
limits contains _new_limit(name, limit) if {
	some name, limit
	data.guardian.rules[name].rate_limit[limit] # regal ignore:unresolved-reference
}

# METADATA
# description: The changes to an allowed call's arguments, enforced or not. YAML rules add elements.
# scope: document
# entrypoint: true
rewrites contains {"rule": name, "mode": _resolve_mode(name), "changes": [change]} if {
	some name, change
	data.guardian.rules[name].rewrite[change] # regal ignore:unresolved-reference
}

# METADATA
# description: The rules that deny `input.response`, enforced or not. YAML rules add elements.
# scope: document
# entrypoint: true
response_objections contains _new_objection("DENY", name, message) if {
	some name, message
	data.guardian.rules[name].deny_response[message] # regal ignore:unresolved-reference
}

_new_limit(name, limit) := object.union_n([
	{"by": ["user"], "message": ""},
	limit,
	{"rule": name, "mode": _resolve_mode(name)},
])

# A hand-written rule sorts after those in YAML, whose positions are numbers.
_new_objection(action, name, message) := {
	"position": name,
	"rule": name,
	"action": action,
	"mode": _resolve_mode(name),
	"message": message,
}

_resolve_mode(name) := "shadow" if {
	name in _settings.shadow_rules
} else := _settings.mode
