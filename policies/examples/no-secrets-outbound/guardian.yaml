# Stops a call that would carry a key, a token or a password to a server outside.
guardian:
  servers:
    chat:
      url: http://localhost:3004
    vault:
      url: http://localhost:3005
  policy:
    rules:
      - name: no-secrets-outbound
        description: The arguments hold a secret, which may not leave; take it out and try again
        action: DENY
        servers: [chat]
        findings: [secrets]
