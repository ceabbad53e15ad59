# Lets everyone read an SQLite database, and only DBAs do more.
#
# Policy reads the SQL and cannot see into your own functions, views and triggers.
# Have the server open the file read-only as well.
guardian:
  servers:
    sqlite:
      url: http://localhost:3001
      sql: {tools: [query], argument: sql, dialect: sqlite}
  policy:
    default-action: DENY
    rules:
      - name: read-only-sql
        action: ALLOW
        servers: [sqlite]
        tools: [query]
        sql:
          statements: [SELECT, EXPLAIN]
          # A SELECT can call a function that writes, so only these are allowed. Add your own after reviewing them.
          functions: [
            # Aggregates and windows
            count, sum, total, avg, min, max, group_concat, string_agg, row_number, rank, dense_rank, percent_rank,
            cume_dist, ntile, lag, lead, first_value, last_value, nth_value,
            # Conditions and numbers
            coalesce, nullif, ifnull, iif, typeof, abs, ceil, ceiling, floor, round, trunc, sign, mod, pow, power,
            sqrt, exp, ln, log, log10, pi, sin, cos, tan, asin, acos, atan, atan2, radians, degrees, random,
            # Text
            length, lower, upper, trim, ltrim, rtrim, substr, substring, instr, replace, concat, concat_ws, format,
            printf, like, glob, char, unicode, hex, quote,
            # Time
            date, time, datetime, julianday, unixepoch, strftime, timediff,
            # JSON
            json, json_extract, json_object, json_array, json_array_length, json_group_array, json_group_object,
            json_each, json_tree, json_type, json_valid,
            # Schema
            sqlite_version, pragma_table_list, pragma_table_info, pragma_table_xinfo, pragma_index_list,
            pragma_index_info, pragma_foreign_key_list,
          ]
      - name: dba
        action: ALLOW
        servers: [sqlite]
        only-roles: [dba]
