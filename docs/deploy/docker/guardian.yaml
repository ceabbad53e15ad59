guardian:
  listen: 0.0.0.0:8080
  admin:
    listen: 0.0.0.0:8081
  data-dir: /var/lib/mcp-guardian
  auth:
    oidc:
      issuer: https://login.example.com/realms/corp
      audience: guardian
  servers:
    db-tools:
      url: http://db-tools:3001/mcp
  policy:
    rules:
      - name: block-destructive-sql
        description: Only administrators may run destructive SQL
        action: DENY
        match: sql
        keywords: [drop, truncate, delete]
        exempt-roles: [admin, dba]
