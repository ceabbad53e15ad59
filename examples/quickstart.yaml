# What "make run" starts: the gateway in front of the sample database.
guardian:
  data-dir: ../.data
  servers:
    db-tools:
      name: Sample customer database
      command: [../bin/sample-db, -stdio]
  policy:
    rules:
      - name: block-destructive-sql
        description: Only administrators may run destructive SQL
        action: DENY
        match: sql
        keywords: [drop, truncate, delete]
        exempt-roles: [admin, dba]
