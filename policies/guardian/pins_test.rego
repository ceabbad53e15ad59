package guardian_test

import data.guardian

test_pinned_server_allows_only_locked_tools if {
	rules := {pin: [o.rule, o.mode] |
		some pin in ["locked", "changed", "new", "unverified"]
		some o in guardian.objections with input as {"pin": pin}
			with data.guardian.rules as {}
			with data.guardian.settings as {"mode": "enforce", "shadow_rules": []}
	}
	denied := ["pinned-tools", "enforce"]
	rules == {"changed": denied, "new": denied, "unverified": denied}
}
