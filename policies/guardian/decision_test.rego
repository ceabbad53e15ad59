package guardian_test

import data.guardian

run_policy(method, rules, settings) := decision if {
	merged := object.union({"mode": "enforce", "shadow_rules": []}, settings)
	decision := guardian.decision with input as {"method": method}
		with data.guardian.rules as rules
		with data.guardian.settings as merged
}

new_refusal(action, rule, message, would_deny) := {
	"allow": false,
	"action": action,
	"rule": rule,
	"message": message,
	"would_deny": would_deny,
}

test_control_method_needs_no_rule if {
	every method in ["", "initialize", "tools/list", "subscriptions/listen"] {
		run_policy(method, {}, {}) == {"allow": true}
	}
}

test_other_method_needs_a_rule if {
	run_policy("tools/call", {}, {}) == new_refusal("DENY", "default-action", "No rule allows this request", set())
}

test_deny_overrides_control_method_and_approval if {
	rules := {"a": {"approve": {"ask"}}, "b": {"deny": {"no"}}}
	run_policy("ping", rules, {}) == new_refusal("DENY", "b", "no", set())
}

test_approval_overrides_default_action if {
	run_policy("tools/call", {"a": {"approve": {"ask"}}}, {}) == new_refusal("APPROVE", "a", "ask", set())
}

test_the_first_denial_is_reported_and_yaml_comes_first if {
	objections := {{"position": position, "rule": rule, "action": "DENY", "mode": "enforce", "message": "no"} |
		some position, rule in {10: "a", 9: "z", "b": "b"}
	}
	decision := run_policy("ping", {}, {}) with guardian.objections as objections
	decision.rule == "z"
}

test_a_shadow_rule_is_only_recorded if {
	run_policy("ping", {"a": {"deny": {"no"}}}, {"shadow_rules": ["a"]}) == {"allow": true, "would_deny": {"a"}}
}

test_shadow_rule_does_not_affect_enforced_rules if {
	rules := {"a": {"deny": {"no"}}, "b": {"deny": {"never"}}}
	run_policy("ping", rules, {"shadow_rules": ["a"]}) == new_refusal("DENY", "b", "never", {"a"})
}

test_shadow_mode_applies_to_default_action if {
	run_policy("tools/call", {}, {"mode": "shadow"}) == {"allow": true, "would_deny": {"default-action"}}
}

test_shadow_mode_reports_matching_rule_instead_of_default_action if {
	run_policy("tools/call", {"a": {"approve": {"ask"}}}, {"mode": "shadow"}) == {"allow": true, "would_deny": {"a"}}
}

test_allow_must_be_true_and_enforced if {
	rules := {"a": {"allow": true}, "b": {"allow": false}, "c": {"allow": true}}
	settings := {"shadow_rules": ["c"]}
	guardian.allowances == {"a"} with data.guardian.rules as rules with data.guardian.settings as settings
}

test_limit_has_defaults_and_cannot_override_mode if {
	limits := guardian.limits with data.guardian.rules as {"a": {"rate_limit": {{"calls": 1, "seconds": 2, "mode": "x"}}}}
		with data.guardian.settings as {"mode": "enforce", "shadow_rules": ["a"]}

	limits == {{"rule": "a", "mode": "shadow", "calls": 1, "seconds": 2, "by": ["user"], "message": ""}}
}

test_rewrite_gets_its_rule_and_mode if {
	rewrites := guardian.rewrites with data.guardian.rules as {"a": {"rewrite": {{"max_rows": 5}}}}
		with data.guardian.settings as {"mode": "enforce", "shadow_rules": ["a"]}

	rewrites == {{"rule": "a", "mode": "shadow", "changes": [{"max_rows": 5}]}}
}

test_response_rule_objects_to_the_response_only if {
	rules := {"a": {"deny_response": {"no"}}}
	run_policy("ping", rules, {}) == {"allow": true}

	objections := guardian.response_objections with data.guardian.rules as rules
		with data.guardian.settings as {"mode": "enforce", "shadow_rules": []}

	objections == {{"position": "a", "rule": "a", "action": "DENY", "mode": "enforce", "message": "no"}}
}
