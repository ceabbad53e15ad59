guardian:
  listen: 0.0.0.0:8080
  public-url: https://mcp.example.com
  admin:
    listen: 0.0.0.0:8081
  # A folder inside the volume, so that the gateway makes it and it is private.
  data-dir: /var/lib/mcp-guardian/data
  keys: ["${file:/run/secrets/mcp-guardian/key}"]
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
  audit:
    elasticsearch:
      urls: [https://es.example.com:9200]
      api-key: ${file:/run/secrets/mcp-guardian/es-api-key}
