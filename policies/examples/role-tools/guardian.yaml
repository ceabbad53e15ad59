# Gives each role the tools that roles.yaml lists, and hides the rest.
guardian:
  servers:
    crm:
      url: http://localhost:3006
    wiki:
      url: http://localhost:3007
  policy:
    default-action: DENY
    paths: [.]
