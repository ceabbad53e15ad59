package guardian.match

# METADATA
# description: |
#   The claim, or one of its items, is one of the values when written as text.
#   A name that no top-level claim has is read as a path with dots between its keys.
has_claim(claims, name, values) if {
	claim := object.get(claims, name, object.get(claims, split(name, "."), null))
	some item in _list_claim_items(claim)
	type_name(item) in {"string", "number", "boolean"}
	sprintf("%v", [item]) in values
}

_list_claim_items(claim) := claim if {
	is_array(claim)
} else := [claim]
