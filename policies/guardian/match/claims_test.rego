package guardian.match_test

import data.guardian.match

test_claim_or_one_of_its_items_matches_as_text if {
	every claim in ["3", 3, ["2", "3"], true] {
		match.has_claim({"level": claim}, "level", {"3", "true"})
	}
}

test_missing_null_or_structured_claim_does_not_match if {
	every claims in [{}, {"level": null}, {"level": {"3": "3"}}, {"level": [["3"]]}, {"level": "33"}] {
		not match.has_claim(claims, "level", {"3", "null"})
	}
}

test_top_level_claim_precedes_path if {
	match.has_claim({"org": {"id": "a"}}, "org.id", {"a"})
	not match.has_claim({"org": {"id": "a"}, "org.id": "b"}, "org.id", {"a"})
}
