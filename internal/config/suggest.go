package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxListedChoices bounds the list in a suggestion.
const maxListedChoices = 80

// SuggestName returns a hint with the item of known that is closest to word, or with all of known if none is close.
func SuggestName(word string, known []string) string {
	if len(known) == 0 {
		return "there are none"
	}
	normalized := normalizeKey(word)
	getDistance := func(candidate string) int { return getEditDistance(normalized, normalizeKey(candidate)) }
	nearest := slices.MinFunc(known, func(a, b string) int { return getDistance(a) - getDistance(b) })
	if isSimilarName(normalized, normalizeKey(nearest)) {
		return `did you mean "` + nearest + `"?`
	}
	choices := "the choices are " + strings.Join(known[:min(len(known), maxListedChoices)], ", ")
	if len(known) > maxListedChoices {
		choices += fmt.Sprintf(" and %d more", len(known)-maxListedChoices)
	}
	return choices
}

// stemLength is the length of the common prefix that marks two forms of one word, as in deny and denied.
const stemLength = 3

// isSimilarName reports whether at most a third of candidate differs from word, or half if they share a stem.
func isSimilarName(word, candidate string) bool {
	maxDistance := max(1, len(candidate)/3)
	if len(word) >= stemLength && strings.HasPrefix(candidate, word[:stemLength]) {
		maxDistance = len(candidate) / 2
	}
	return getEditDistance(word, candidate) <= maxDistance
}

var separatorRemover = strings.NewReplacer("-", "", "_", "")

// normalizeKey maps camelCase, snake_case and kebab-case to one spelling.
func normalizeKey(key string) string { return separatorRemover.Replace(strings.ToLower(key)) }

// getEditDistance is the Levenshtein distance, except that one transposition counts as one edit.
func getEditDistance(a, b string) int {
	distance := levenshtein.ComputeDistance(a, b)
	if distance == 2 && slices.Equal(slices.Sorted(slices.Values([]rune(a))), slices.Sorted(slices.Values([]rune(b)))) {
		return 1
	}
	return distance
}

// A foreignKey holds normalized keys of other tools' files, and this file's equivalent.
type foreignKey struct {
	section reflect.Type
	keys    string // separated by spaces
	hint    string
}

const listenHint = `the address is guardian.listen, as in "listen: 127.0.0.1:8080"`

var foreignKeys = []foreignKey{
	{reflect.TypeFor[Config](), "mcpservers contextservers upstreams backends", "servers go under guardian.servers"},
	{reflect.TypeFor[Config](), "server.port server.address port host address bind", listenHint},
	{reflect.TypeFor[Config](), "server", "servers go under guardian.servers, and " + listenHint},
	{reflect.TypeFor[Config](), "rules policies", "rules go under guardian.policy.rules"},
	{reflect.TypeFor[Config](), "oidc oauth", "the issuer goes under guardian.auth.oidc"},
	{reflect.TypeFor[Config](), "inputs", "write ${NAME} or ${file:PATH} where a value is needed"},
	{reflect.TypeFor[Admin](), "port host address", `the address is "listen", as in "listen: 127.0.0.1:8081"`},
	{reflect.TypeFor[Server](), "args arguments", `arguments are items of "command", as in [npx, -y, some-server]`},
	{reflect.TypeFor[Server](), "type transporttype", `remove it, or set "transport" to streamable-http, sse or stdio`},
	{reflect.TypeFor[Server](), "cmd", `the key is "command"`},
	{reflect.TypeFor[Server](), "cwd workdir workingdirectory", `the key is "dir"`},
	{reflect.TypeFor[Server](), "disabled", `write "enabled: false" to disable a server`},
	{reflect.TypeFor[Server](), "serverurl httpurl baseurl endpoint host port", `the address is "url"`},
	{reflect.TypeFor[Server](), "environment envfile", `variables go under "env"`},
	{reflect.TypeFor[Server](), "timeout", "the key is guardian.limits.silence-timeout"},
	{reflect.TypeFor[Server](), "autoapprove alwaysallow", "tools are allowed by guardian.policy.rules"},
	{reflect.TypeFor[Rule](), "effect", `the key is "action"`},
	{reflect.TypeFor[Rule](), "message reason", `the key is "description"`},
}

// suggestKey returns the hint for a key that the struct type section does not have.
func suggestKey(section reflect.Type, key string) string {
	normalized := normalizeKey(key)
	isRoot := section == reflect.TypeFor[File]()
	for _, foreign := range foreignKeys {
		applies := foreign.section == section || isRoot && foreign.section == reflect.TypeFor[Config]()
		if applies && slices.Contains(strings.Fields(foreign.keys), normalized) {
			return foreign.hint
		}
	}
	if _, isSetting := indexFieldsByKey(reflect.TypeFor[Config]())[key]; isRoot && isSetting {
		return `indent it under "guardian:"`
	}
	return SuggestName(key, slices.Sorted(maps.Keys(indexFieldsByKey(section))))
}
