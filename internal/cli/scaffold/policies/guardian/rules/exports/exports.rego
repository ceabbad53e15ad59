# METADATA
# title: Small exports
# description: The rule's name in errors and audit records is the package's last segment.
package guardian.rules.exports

# METADATA
# description: Says what is safe and denies the rest, because `limit > 1000` is false for a missing limit.
# entrypoint: true
deny contains "Exports are limited to 1000 rows" if {
	input.server == "db-tools"
	input.tool == "export"
	not "dba" in input.user.roles
	not small
}

small if {
	is_number(input.arguments.limit)
	input.arguments.limit >= 1
	input.arguments.limit <= 1000
}
