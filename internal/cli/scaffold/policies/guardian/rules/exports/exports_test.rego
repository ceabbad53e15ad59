package guardian.rules.exports_test

import data.guardian.rules.exports

export(arguments, roles) := {"server": "db-tools", "tool": "export", "arguments": arguments, "user": {"roles": roles}}

test_a_small_export_passes if {
	exports.deny == set() with input as export({"limit": 1000}, [])
}

test_any_other_export_is_denied if {
	every arguments in [{"limit": 1001}, {"limit": -1}, {"limit": "10"}, {"limit": null}, {}] {
		exports.deny == {"Exports are limited to 1000 rows"} with input as export(arguments, [])
	}
}

test_a_dba_may_export_everything if {
	exports.deny == set() with input as export({}, ["dba"])
}
