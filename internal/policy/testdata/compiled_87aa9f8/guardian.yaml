# The source of bundle.tar.gz, which release 87aa9f8 compiled:
#   mcp-guardian policy compile --out build && opa build --bundle build
guardian:
  servers:
    db: {url: "http://127.0.0.1:1/mcp", sql: {tools: query, argument: sql, dialect: postgres}}
    files: {url: "http://127.0.0.1:1/mcp"}
  policy:
    default-action: DENY
    paths: [policies]
    shadow-rules: [trial]
    rules:
      - {name: read-only, action: ALLOW, tools: query, sql: {statements: [SELECT], not-functions: [pg_sleep*]}}
      - {name: small-exports, action: ALLOW, tools: export, arguments: {path: limit, max: 1000}}
      - {name: dba, action: ALLOW, only-roles: dba}
      - {name: no-drop, action: DENY, keywords: [drop], exempt-roles: admin}
      - {name: review, action: APPROVE, tools: "send_*"}
      - {name: throttle, action: LIMIT, tools: export, limit: {calls: 5, per: 1m}}
