package guardian.rules.role_tools_test

import data.guardian.rules.role_tools

is_allowed(roles, server, tool) if {
	request := {"server": server, "tool": tool, "user": {"roles": roles}}
	role_tools.allow with input as request with data.role_tools as {"support": {"crm": ["search_*"]}}
}

test_role_allows_listed_tools if is_allowed(["staff", "support"], "crm", "search_customers")

test_role_allows_no_unlisted_tool if not is_allowed(["support"], "crm", "delete_customer")

test_role_allows_nothing_on_another_server if not is_allowed(["support"], "wiki", "search_pages")

test_unknown_role_allows_nothing if not is_allowed(["intern"], "crm", "search_customers")
