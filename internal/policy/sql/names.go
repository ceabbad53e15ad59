package sql

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var (
	// indirectFunctions are built-in and contrib functions that read a table which the statement does not name, or
	// that change which table a name refers to.
	indirectFunctions = newSet(`query_to_xml query_to_xmlschema query_to_xml_and_xmlschema cursor_to_xml table_to_xml
		table_to_xml_and_xmlschema schema_to_xml schema_to_xml_and_xmlschema database_to_xml
		database_to_xml_and_xmlschema ts_stat ts_rewrite connectby xpath_table get_raw_page set_config pg_read_file
		pg_read_binary_file lo_import pg_logical_slot_get_changes pg_logical_slot_peek_changes
		pg_logical_slot_get_binary_changes pg_logical_slot_peek_binary_changes load_file readfile eval fn_dblog`)

	// indirectTables are system tables that contain values of other tables.
	indirectTables = newSet(`pg_stats pg_stats_ext pg_stats_ext_exprs pg_statistic pg_statistic_ext_data
		column_statistics sqlite_dbpage sqlite_stat4`)

	// rowFunctions are the PostgreSQL functions that accept a whole row, so that "e.to_json" means to_json(e).
	rowFunctions = newSet(`any_out any_value anycompatible_out anycompatiblenonarray_out anyelement_out anynonarray_out
		array_agg concat count hash_record hstore json_agg json_agg_strict json_build_array json_build_object jsonb_agg
		jsonb_agg_strict jsonb_build_array jsonb_build_object max min num_nonnulls num_nulls pg_collation_for
		pg_column_compression pg_column_size pg_column_toast_chunk_id pg_typeof quote_literal quote_nullable
		pg_restore_attribute_stats pg_restore_relation_stats record_out record_send row_to_json to_json to_jsonb`)

	// rowIDColumns are aliases of a table's primary key in SQLite and MySQL.
	rowIDColumns = map[Dialect]nameSet{SQLite: newSet("rowid oid _rowid_"), MySQL: newSet("_rowid")}

	defaultSchemas = map[Dialect]string{Postgres: "public", SQLite: "main", SQLServer: "dbo"}
)

// formatName returns an identifier as it appears in a fact: in lower case, with each ASCII character that could be a
// separator or a pattern's metacharacter written as %xx.
func formatName(name string) string {
	if countPrefix(name, func(c byte) bool { return c < utf8.RuneSelf && isPlainNameRune(rune(c)) }) == len(name) {
		return strings.ToLower(name)
	}
	var formatted strings.Builder
	for _, r := range foldName(name) {
		if isPlainNameRune(r) {
			formatted.WriteRune(r)
		} else {
			fmt.Fprintf(&formatted, "%%%02x", r)
		}
	}
	return formatted.String()
}

// foldName maps to one form the spellings that some database or collation treats as equal.
func foldName(name string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, norm.NFKC.String(name))
}

func isPlainNameRune(r rune) bool {
	return r >= utf8.RuneSelf || isWordByte(byte(r)) || r == ' ' || r == '-'
}

// isSameName reports whether dialect treats two identifiers as equal under every server setting.
func isSameName(dialect Dialect, a, b string) bool {
	return a == b || dialect == SQLite && len(a) == len(b) && strings.Map(toUpperASCII, a) == strings.Map(toUpperASCII, b)
}

// formatTableName returns the fact for a table. qualifiers are its server, database and schema, as far as given.
func formatTableName(dialect Dialect, qualifiers []string, name string) string {
	fact := formatName(name)
	if len(qualifiers) == 0 || len(qualifiers) == 1 && isSameName(dialect, qualifiers[0], defaultSchemas[dialect]) {
		return fact
	}
	var prefix strings.Builder
	for _, qualifier := range qualifiers {
		prefix.WriteString(formatName(qualifier) + ".")
	}
	return prefix.String() + fact
}

func isASCII(text string) bool {
	return countPrefix(text, func(c byte) bool { return c < utf8.RuneSelf }) == len(text)
}

func toUpperASCII(r rune) rune {
	if 'a' <= r && r <= 'z' {
		return r - 'a' + 'A'
	}
	return r
}
