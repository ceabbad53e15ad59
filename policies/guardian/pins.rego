package guardian

# The rule pinned-tools. It is in shadow mode if policy.shadow-rules names it.
objections contains _new_objection("DENY", "pinned-tools", _pin_messages[input.pin]) if input.pin in {
	"changed",
	"new",
	"unverified",
}

_pin_messages := {
	"changed": "This tool has changed since it was reviewed, and cannot be used until it is reviewed again",
	"new": "This tool has not been reviewed, and cannot be used until it is",
	"unverified": "The server would not list its tools, so this one could not be compared with what was reviewed",
}
