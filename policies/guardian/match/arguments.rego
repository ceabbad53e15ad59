# METADATA
# title: Tests of arguments
# description: |
#   Functions that generated and hand-written rules call. A path is an array of one to four keys.
#   A test maps operators to operands, such as {"min": 1, "max": 1000}; a value must satisfy all.
package guardian.match

# METADATA
# description: For a DENY. Some value at one of the paths passes the test, or has an incomparable type.
some_value(arguments, paths, test) if {
	some path in paths
	some value in _collect_values(arguments, path)
	value != set()
	not _fails_test(value, test)
}

# METADATA
# description: For an ALLOW. There is a value at one of the paths, and every value at them passes the test.
every_value(arguments, paths, test) if {
	values := [value |
		some path in paths
		found := _collect_values(arguments, path)
		found != [set()]
		some value in found
	]
	count(values) > 0
	every value in values {
		every operator, operand in test {
			_satisfies_operator(operator, value, operand)
		}
	}
}

# METADATA
# description: A value at one of the paths is null, has a non-object parent, or has a key in another letter case.
unclear(arguments, paths) if {
	some path in paths
	null in _collect_values(arguments, path)
}

# METADATA
# description: One of the patterns matches the whole name.
any_glob(name, patterns) if {
	some pattern in patterns
	glob.match(pattern, null, name)
}

# The values at a path, descending into arrays. The empty set, which JSON cannot encode, represents
# a missing value. Rego has no recursion, so each path length has its own definition.
_collect_values(arguments, [a]) := _read_key(arguments, a)

_collect_values(arguments, [a, b]) := _select_key(_read_key(arguments, a), b)

_collect_values(arguments, [a, b, c]) := _select_key(_select_key(_read_key(arguments, a), b), c)

_collect_values(arguments, [a, b, c, d]) := _select_key(_select_key(_select_key(_read_key(arguments, a), b), c), d)

_select_key(values, key) := [child |
	some value in values
	some child in _select_children(value, key)
]

# An ambiguous value becomes null, which no operator can compare.
_select_children(value, key) := _read_key(value, key) if {
	is_object(value)
} else := [value] if {
	value == set()
} else := [null]

_read_key(parent, key) := [null] if {
	some other, _ in parent
	other != key
	lower(upper(other)) == lower(upper(key))
} else := parent[key] if {
	is_array(parent[key])
} else := [object.get(parent, key, set())]

# A value fails a test only if every operator can compare it. Otherwise the result is ambiguous.
_fails_test(value, test) if {
	some name, expected in test
	not _satisfies_operator(name, value, expected)
	every operator, operand in test {
		_is_comparable(operator, value, operand)
	}
}

_is_comparable(operator, value, operand) if {
	operator in {"equals", "not_equals"}
	type_name(value) in {type_name(option) | some option in operand}
}

_is_comparable(operator, value, _) if {
	operator in {"regex", "not_regex"}
	is_string(value)
}

_is_comparable(operator, value, _) if {
	operator in {"min", "max", "above", "below"}
	is_number(value)
}

_is_comparable(operator, value, operand) if {
	operator in {"inside", "outside"}
	path := clean_path(value)
	not _is_inside_only_in_url(path, operand)
}

_satisfies_operator("equals", value, operand) if value in operand

_satisfies_operator("not_equals", value, operand) if {
	_is_comparable("equals", value, operand)
	not value in operand
}

_satisfies_operator("regex", value, operand) if {
	is_string(value)
	some pattern in operand
	regex.match(pattern, value)
}

_satisfies_operator("not_regex", value, operand) if {
	is_string(value)
	every pattern in operand {
		not regex.match(pattern, value)
	}
}

_satisfies_operator("min", value, operand) if {
	is_number(value)
	value >= operand
}

_satisfies_operator("max", value, operand) if {
	is_number(value)
	value <= operand
}

_satisfies_operator("above", value, operand) if {
	is_number(value)
	value > operand
}

_satisfies_operator("below", value, operand) if {
	is_number(value)
	value < operand
}

_satisfies_operator("inside", value, operand) if _is_inside(clean_path(value), operand)

_satisfies_operator("outside", value, operand) if {
	path := clean_path(value)
	not _is_inside(path, operand)
	not _is_inside_only_in_url(path, operand)
}
