package guardian.match_test

import data.guardian.match

# Whether the test would match in a DENY, and in an ALLOW.
compute_verdicts(arguments, paths, test) := {"deny" | match.some_value(arguments, paths, test)} | {"allow" |
	match.every_value(arguments, paths, test)
}

# For each test: a value that passes, one that fails, and one of an incomparable type.
samples := [
	[{"equals": ["a", 1]}, 1.0, "b", true],
	[{"not_equals": ["a"]}, "b", "a", 1],
	[{"regex": ["^x", "^a"]}, "ab", "ba", 1],
	[{"not_regex": ["^x", "^a"]}, "ba", "ab", {}],
	[{"min": 1, "max": 10}, 10, 0, "5"],
	[{"above": 1, "below": 10}, 1.5, 10, null],
	[{"inside": ["/srv"]}, "/srv/a", "/srv2", "a"],
	[{"outside": ["/srv"]}, "/srv/../etc", "/srv", "~/a"],
]

test_operators_on_matching_failing_and_incomparable_values if {
	every sample in samples {
		[test, passing, failing, doubtful] := sample
		compute_verdicts({"a": passing}, [["a"]], test) == {"deny", "allow"}
		compute_verdicts({"a": failing}, [["a"]], test) == set()
		compute_verdicts({"a": doubtful}, [["a"]], test) == {"deny"}
	}
}

test_deny_needs_one_element_and_allow_needs_all if {
	compute_verdicts({"a": [1, 0]}, [["a"]], {"min": 1}) == {"deny"}
	compute_verdicts({"a": [1], "b": 2}, [["a"], ["b"], ["c"]], {"min": 1}) == {"deny", "allow"}
}

test_a_missing_argument_matches_nothing if {
	every arguments in [{}, {"a": []}, {"a": {}}] {
		compute_verdicts(arguments, [["a", "b"]], {"min": 1}) == set()
	}
}

test_element_without_key_fails_allow if {
	compute_verdicts({"a": [{"b": 1}, {}]}, [["a", "b"]], {"min": 1}) == {"deny"}
}

test_paths_support_four_keys if {
	arguments := {"a": {"b": [{"c": {"d": 1}, "e": 1}]}}
	compute_verdicts(arguments, [["a", "b", "c", "d"], ["a", "b", "e"]], {"min": 1}) == {"deny", "allow"}
}

test_case_variant_key_or_wrong_parent_type_is_ambiguous if {
	every arguments in [{"A": {"k": 0}}, {"a": {"k": 0, "\u212a": 0}}, {"a": "text"}] {
		match.unclear(arguments, [["a", "k"]])
		compute_verdicts(arguments, [["a", "k"]], {"min": 1}) == {"deny"}
	}
}

test_a_pattern_matches_the_whole_name if {
	match.any_glob("pg_sleep", {"lo_*", "pg_*"})
	not match.any_glob("my_pg_sleep", {"pg_*"})
}
