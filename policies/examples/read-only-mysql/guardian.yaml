# Lets everyone read a MySQL database, and only DBAs do more.
#
# Policy reads the SQL and cannot see into your own functions, views and triggers.
# Connect the server with a read-only database account as well.
guardian:
  servers:
    mysql:
      url: http://localhost:3001
      sql: {tools: [query], argument: sql, dialect: mysql}
  policy:
    default-action: DENY
    rules:
      - name: read-only-sql
        action: ALLOW
        servers: [mysql]
        tools: [query]
        sql:
          statements: [SELECT, EXPLAIN, DESCRIBE, SHOW]
          # A SELECT can call a function that writes, so only these are allowed. Add your own after reviewing them.
          functions: [
            # Aggregates and windows
            count, sum, avg, min, max, any_value, group_concat, std, stddev, stddev_pop, stddev_samp, variance,
            var_pop, var_samp, grouping, row_number, rank, dense_rank, percent_rank, cume_dist, ntile, lag, lead,
            first_value, last_value, nth_value,
            # Conditions and numbers
            coalesce, nullif, if, ifnull, isnull, greatest, least, abs, ceil, ceiling, floor, round, truncate, sign,
            mod, pow, power, sqrt, exp, ln, log, log10, pi, sin, cos, tan, asin, acos, atan, atan2, radians, degrees,
            rand,
            # Text
            length, char_length, lower, upper, trim, ltrim, rtrim, lpad, rpad, left, right, substr, substring,
            substring_index, position, locate, instr, replace, reverse, concat, concat_ws, format, convert, field,
            find_in_set, ascii, hex, md5, sha2, regexp_like, regexp_replace, regexp_substr, regexp_instr,
            # Time. + INTERVAL counts as date_add, and - INTERVAL as date_sub.
            now, curdate, curtime, current_date, current_time, current_timestamp, utc_timestamp, date, time, year,
            quarter, month, monthname, week, yearweek, weekday, day, dayname, dayofmonth, dayofweek, dayofyear, hour,
            minute, second, last_day, extract, date_add, date_sub, adddate, subdate, datediff, timediff, timestampadd,
            timestampdiff, date_format, str_to_date, from_unixtime, unix_timestamp, convert_tz,
            # JSON. The operators -> and ->> count as json_extract and json_unquote.
            json_extract, json_unquote, json_value, json_table, json_object, json_array, json_arrayagg,
            json_objectagg, json_contains, json_keys, json_length, json_type, json_valid,
            # Schema
            version, database, schema,
          ]
      - name: dba
        action: ALLOW
        servers: [mysql]
        only-roles: [dba]
