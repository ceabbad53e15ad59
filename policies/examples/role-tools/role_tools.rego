# METADATA
# title: Tools by role
# description: The list is data, so whoever keeps it need not read Rego.
package guardian.rules.role_tools

allow if {
	some role in input.user.roles
	some pattern in data.role_tools[role][input.server] # regal ignore:unresolved-reference
	glob.match(pattern, null, input.tool)
}
