# Lets everyone read a PostgreSQL database, and only DBAs do more.
#
# Policy reads the SQL and cannot see into your own functions, views and triggers.
# Connect the server with a read-only database role as well.
guardian:
  servers:
    postgres:
      url: http://localhost:3001
      sql: {tools: [query], argument: sql, dialect: postgres}
  policy:
    default-action: DENY
    rules:
      - name: read-only-sql
        action: ALLOW
        servers: [postgres]
        tools: [query]
        sql:
          statements: [SELECT, EXPLAIN, SHOW, BEGIN, COMMIT, ROLLBACK]
          # A SELECT can call a function that writes, so only these are allowed. Add your own after reviewing them.
          functions: [
            # Aggregates and windows
            count, sum, avg, min, max, any_value, array_agg, string_agg, bool_and, bool_or, every, stddev, stddev_pop,
            stddev_samp, variance, var_pop, var_samp, corr, covar_pop, covar_samp, regr_slope, regr_intercept,
            percentile_cont, percentile_disc, mode, grouping, row_number, rank, dense_rank, percent_rank, cume_dist,
            ntile, lag, lead, first_value, last_value, nth_value,
            # Conditions and numbers
            coalesce, nullif, greatest, least, num_nulls, num_nonnulls, abs, ceil, ceiling, floor, round, trunc, sign,
            mod, div, power, sqrt, exp, ln, log, log10, pi, sin, cos, tan, asin, acos, atan, atan2, radians, degrees,
            width_bucket, random,
            # Text
            length, char_length, octet_length, lower, upper, initcap, trim, btrim, ltrim, rtrim, lpad, rpad, left,
            right, substr, substring, position, strpos, overlay, replace, translate, reverse, concat, concat_ws,
            format, split_part, starts_with, ascii, chr, md5, encode, decode, regexp_match, regexp_matches,
            regexp_replace, regexp_like, regexp_substr, regexp_count, regexp_split_to_array, regexp_split_to_table,
            string_to_array, to_tsvector, to_tsquery, plainto_tsquery, websearch_to_tsquery, ts_rank, quote_ident,
            # Time and conversion
            now, age, date, extract, date_part, date_trunc, date_bin, timezone, make_date, make_interval,
            make_timestamp, to_char, to_date, to_number, to_timestamp,
            # Arrays
            array_length, array_position, array_remove, array_append, array_cat, array_to_string, cardinality, unnest,
            generate_series,
            # JSON. x.key on the result of a function could be the call key(x), so it counts as a function.
            to_json, to_jsonb, row_to_json, json_agg, jsonb_agg, json_object_agg, jsonb_object_agg, json_build_object,
            jsonb_build_object, json_build_array, jsonb_build_array, json_array_elements, jsonb_array_elements,
            jsonb_array_elements_text, json_array_length, jsonb_array_length, json_each, jsonb_each, jsonb_each_text,
            jsonb_object_keys, jsonb_extract_path, jsonb_extract_path_text, jsonb_path_query, jsonb_path_exists,
            jsonb_typeof, jsonb_pretty, json_value, json_query, json_exists, json_table, key, value, ordinality,
            # Schema and sizes
            version, current_database, current_schema, pg_typeof, format_type, obj_description, col_description,
            pg_get_constraintdef, pg_get_indexdef, pg_get_viewdef, pg_get_expr, pg_size_pretty, pg_table_size,
            pg_indexes_size, pg_relation_size, pg_total_relation_size, pg_database_size,
          ]
      - name: dba
        action: ALLOW
        servers: [postgres]
        only-roles: [dba]
