package cli

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/visible"
)

// maxArgumentsCell is the most characters of the table's ARGUMENTS cell.
const maxArgumentsCell = 72

// formatArgumentsCell returns the decoded arguments of r on one line. A longer text than maxArgumentsCell loses its
// middle.
func formatArgumentsCell(r *audit.Record) string {
	// Two spaces separate the columns, so each run of white space becomes one.
	words := strings.FieldsFunc(formatArguments(r.ParamsSummary), func(c rune) bool { return c == ' ' || c == '\n' || c == '\t' })
	text := strings.Join(words, " ")
	if utf8.RuneCountInString(text) > maxArgumentsCell {
		characters := []rune(text)
		text = string(characters[:maxArgumentsCell/2]) + "…" + string(characters[len(characters)-maxArgumentsCell/2+1:])
	}
	return cmp.Or(visible.EscapeText(text), "-")
}

// formatArguments returns the arguments in params, or else its own members, as key=value pairs with decoded strings.
func formatArguments(params string) string {
	root, err := rawjson.Parse([]byte(params), rawjson.Limits{})
	if err != nil || root.Kind() != rawjson.Object { // an earlier release stored a prefix of long params
		return string(rawjson.AppendUnescaped(nil, []byte(params)))
	}
	if arguments := root.Get("arguments"); arguments.Kind() == rawjson.Object {
		root = arguments
	}
	var text []byte
	for key, value := range root.Members() {
		if key.EqualsString("_meta") {
			continue
		}
		text = append(append(text, key.Text()...), '=')
		if value.Kind() == rawjson.String {
			text = append(text, value.Text()...)
		} else {
			text = rawjson.AppendUnescaped(text, value.Raw())
		}
		text = append(text, ' ')
	}
	return string(text)
}
