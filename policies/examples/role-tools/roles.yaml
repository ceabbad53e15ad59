# role -> server -> patterns of tools
role_tools:
  support:
    crm: [search_*, get_customer]
    wiki: [search, read_page]
  manager:
    crm: ["*"]
