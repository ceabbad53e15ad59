# Admits the GitHub server's tools that only read. A tool that it adds later is
# hidden and refused unless its name matches.
guardian:
  servers:
    github:
      url: http://localhost:3003
  policy:
    default-action: DENY
    rules:
      - name: read-only-github
        action: ALLOW
        servers: [github]
        tools: [get_*, list_*, search_*, issue_read, pull_request_read]
      - name: no-secret-alerts
        description: Secret scanning alerts hold the secrets themselves
        action: DENY
        servers: [github]
        tools: ["*_secret_scanning_*"]
