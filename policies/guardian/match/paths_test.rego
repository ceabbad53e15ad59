package guardian.match_test

import data.guardian.match

test_paths_are_cleaned if {
	every path, cleaned in {
		"/": "/",
		"/a/b.txt": "/a/b.txt",
		"//a/./b/": "/a/b",
		"/a/b/../../c/../d": "/d",
		"/../../a": "/a",
		"/a/.../..b": "/a/.../..b",
	} {
		match.clean_path(path) == cleaned
	}
}

test_ambiguous_path_is_undefined if {
	every path in ["", "a", "~/a", "file:///a", `/a\..\b`, "/a/.. ", "/a/..'", "/a\u0000/..", 1] {
		not match.clean_path(path)
	}
}

directories := ["/srv/reports", "/srv/My Docs", "/srv/a%20b", "/srv/C#", "/srv/100%+é"]

# The tests that path would match in a DENY, and in an ALLOW.
collect_matches(path) := {[operator, verdict] |
	some operator in ["inside", "outside"]
	some verdict in compute_verdicts({"a": path}, [["a"]], {operator: directories})
}

test_path_that_a_url_parser_resolves_differently_matches_only_deny if {
	every path in [
		"/srv/reports/%2e%2e/secret", "/srv/reports/.%2E/secret", "/tmp/%2e%2e/srv/reports/a",
		"/srv/reports/..%2fsecret", "/srv%2Freports/a", "/srv/reports/..%5csecret",
		"/srv/reports/%252e%252e/secret", "/srv/reports/%%32%65%25%32%65/secret",
		"/srv/reports/..%20", "/srv/reports/..%00", "/srv/reports/.%09./secret", "/srv/reports/100%/..%5Ca",
		"/srv/%72eports/a", "/srv/My%20Docs/a", "/srv/100%+%C3%A9/a", "/srv/C%23/a",
		"/etc/passwd#/../../srv/reports/a", "/etc/passwd?/../../srv/reports/a", "/srv/reports/..?", "/srv/reports#a",
		"/etc/passwd%23/../../srv/reports/a", "/etc/passwd%3F/../../srv/reports/a", "/srv/reports/..%3f",
		"/srv/reports//../a", "/srv/reports//a/../../b",
	] {
		collect_matches(path) == {["inside", "deny"], ["outside", "deny"]}
	}
}

test_ordinary_names_with_url_syntax_are_comparable if {
	every name in ["100%.txt", "100%", "a%20b.txt", "100%25.txt", "caf%C3%A9", "%ff", "a+b", "Invoice #12.pdf", "why?"] {
		every directory in directories {
			collect_matches(concat("/", [directory, name])) == {["inside", "deny"], ["inside", "allow"]}
		}
		collect_matches(concat("/", ["/srv", name])) == {["outside", "deny"], ["outside", "allow"]}
	}
}
