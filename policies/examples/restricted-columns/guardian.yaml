# Lets analysts query three tables, but never read or filter by a salary.
#
# A view or a function of yours can expose the same column under another name. List only tables and views that do not.
guardian:
  servers:
    postgres:
      url: http://localhost:3001
      sql: {tools: [query], argument: sql, dialect: postgres}
  policy:
    default-action: DENY
    rules:
      - name: analysts
        action: ALLOW
        only-roles: [analyst]
        tools: [query]
        sql:
          statements: [SELECT]
          tables: [customers, orders, employees]
          not-columns: [employees.salary]
          functions: [count, sum, avg, min, max, round, coalesce, lower, upper, now, extract, date_trunc]
