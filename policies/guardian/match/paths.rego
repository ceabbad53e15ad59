package guardian.match

# METADATA
# description: |
#   An absolute path without ".", ".." and repeated slashes. It is undefined for a path that servers
#   resolve differently: a relative path, a backslash, a control character, a space or
#   quote at the end, more than 128 slashes, or other segments when it is read as a URL.
clean_path(path) := path if {
	is_string(path)
	regex.match(`^(/[\w-][\w.-]*){1,128}$`, path)
} else := concat("", ["/", concat("/", kept)]) if {
	is_string(path)
	_is_absolute_posix_path(path)
	strings.count(path, "/") <= 128
	not _has_other_segments_in_url(path)
	segments := [segment |
		some segment in split(path, "/")
		not segment in {"", "."}
	]
	depth_deltas := [object.get({"..": -1}, segment, 1) | some segment in segments]
	parent_indexes := [i | some i, ".." in segments]
	kept := [segment |
		some i, segment in segments
		segment != ".."
		not _is_cancelled(i, depth_deltas, parent_indexes)
	]
}

_is_absolute_posix_path(path) if regex.match(`^/([^\\\x00-\x1f]*[^\\\x00-\x1f\s\pZ\x{feff}"'])?$`, path)

# A URL parser decodes dots and slashes, ends the path at "?" or "#", and lets ".." cancel an empty segment.
# A server may decode "?" and "#" before it builds the URL.
_has_other_segments_in_url(path) if regex.match(
	`(?i)%2[ef]|/\.\.([?#]|%23|%3f)|(/|(//|[?#]|%23|%3f).*)/\.\.(/|$)`,
	path,
)

_has_other_segments_in_url(path) if {
	contains(path, "%")
	not _is_absolute_posix_path(_decode_percent(path))
}

# A server may decode twice.
_has_other_segments_in_url(path) if {
	contains(path, "%")
	regex.match(`%[[:xdigit:]]{2}`, _decode_percent(path))
}

# urlquery.decode fails at a "%" that starts no escape, and decodes "+", so both are escaped first.
# Meanwhile NUL, which no valid path has, marks the real escapes.
_decode_percent(path) := urlquery.decode(strings.replace_n(
	{"%": "%25", "+": "%2B", "\u0000": "%"},
	regex.replace(path, `%([[:xdigit:]]{2})`, "\u0000$1"),
))

# The segment at index i is cancelled by a later ".." that returns to the depth before it.
_is_cancelled(i, depth_deltas, parent_indexes) if {
	some j in parent_indexes
	j > i
	sum(array.slice(depth_deltas, i, j + 1)) == 0
}

_is_inside(path, directories) if {
	some directory in directories
	startswith(concat("", [path, "/"]), concat("", [trim_suffix(directory, "/"), "/"]))
}

# A clean path is in none of the directories, but is in one when both are read as URLs, as /%65tc/a is in /etc.
# The reverse cannot happen, because a clean path has the same segments in a URL.
_is_inside_only_in_url(path, directories) if {
	regex.match(`[%?#]`, path)
	not _is_inside(path, directories)
	_is_inside(_parse_url_path(path), [_parse_url_path(directory) | some directory in directories])
}

_parse_url_path(path) := regex.replace(_decode_percent(path), `[?#].*`, "")
