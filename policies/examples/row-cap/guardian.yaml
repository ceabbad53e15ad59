# No query returns more than 100 rows, or 10,000 for the role reporting.
guardian:
  servers:
    db:
      url: http://localhost:3001
      sql: {tools: [query], argument: sql, dialect: postgres}
  policy:
    rules:
      - name: row-cap
        action: REWRITE
        tools: [query]
        exempt-roles: [reporting]
        rewrite: {max-rows: 100}
      - name: reporting-row-cap
        action: REWRITE
        tools: [query]
        rewrite: {max-rows: 10000}
