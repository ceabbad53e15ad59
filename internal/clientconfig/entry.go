package clientconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// An entry is one server of a client's list.
type entry struct {
	Type           string             `json:"type"`
	URL            string             `json:"url"`
	ServerURL      string             `json:"serverUrl"`
	Headers        map[string]*scalar `json:"headers"`
	Command        string             `json:"command"`
	Args           []scalar           `json:"args"`
	Env            map[string]*scalar `json:"env"` // null unsets a variable
	EnvFile        string             `json:"envFile"`
	Cwd            string             `json:"cwd"`
	Disabled       bool               `json:"disabled"`
	Enabled        *bool              `json:"enabled"`
	SandboxEnabled bool               `json:"sandboxEnabled"`

	ignoredKeys []string
}

// knownKeys are the keys of entry, and those that do not affect how a server runs, in lower case.
var knownKeys = strings.Fields(`type url serverurl headers command args env envfile cwd disabled enabled
	sandboxenabled description gallery version`)

// A scalar is a JSON string, or the text of a number or boolean.
type scalar string

// UnmarshalJSON implements json.Unmarshaler.
func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[', 'n':
		return errors.New("expected a string, number or boolean for each value in args, env and headers")
	}
	*s = scalar(data)
	return nil
}

func parseEntry(data json.RawMessage) (*entry, error) {
	var (
		parsed entry
		values map[string]json.RawMessage
	)
	if err := cmp.Or(decodeJSON(data, &values), decodeJSON(data, &parsed)); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(knownKeys, strings.ToLower(key)) {
			parsed.ignoredKeys = append(parsed.ignoredKeys, key)
		}
	}
	parsed.URL = strings.TrimSpace(cmp.Or(parsed.URL, parsed.ServerURL))
	parsed.Command = strings.TrimSpace(parsed.Command)
	parsed.Type = strings.ToLower(parsed.Type)
	parsed.Disabled = parsed.Disabled || parsed.Enabled != nil && !*parsed.Enabled
	switch {
	case parsed.URL == "" && parsed.Command == "":
		return nil, errors.New(`expected "command" or "url"`)
	case parsed.URL != "" && parsed.Command != "":
		return nil, errors.New(`expected "command" or "url", not both`)
	case parsed.Type == "ws":
		return nil, errors.New("the WebSocket transport is not supported")
	}
	return &parsed, nil
}

var (
	mcpRemotePackage = regexp.MustCompile(`(?i)(^|[/\\])mcp-remote(@[^/\\]+|\.cmd)?$`)
	packageRunner    = regexp.MustCompile(`(?i)(^|[/\\])(npx|bunx|pnpx|pnpm|yarn|cmd)(\.cmd|\.exe)?$|^(-y|--yes|dlx|/c)$`)
	callbackPort     = regexp.MustCompile(`^\d{1,5}$`)
)

// unwrapMCPRemote replaces a command that runs mcp-remote by the URL, headers and transport that it proxies.
// It leaves e unchanged if the command has an option without an equivalent, and reports whether it changed e.
func (e *entry) unwrapMCPRemote() bool {
	words := append([]scalar{scalar(e.Command)}, e.Args...)
	index := slices.IndexFunc(words, func(word scalar) bool { return !packageRunner.MatchString(string(word)) })
	if index < 0 || !mcpRemotePackage.MatchString(string(words[index])) {
		return false
	}
	remote := entry{Headers: map[string]*scalar{}, Disabled: e.Disabled, ignoredKeys: e.ignoredKeys}
	for rest := words[index+1:]; len(rest) > 0; rest = rest[1:] {
		switch word := string(rest[0]); {
		case word == "--header" && len(rest) > 1:
			rest = rest[1:]
			name, value, hasColon := strings.Cut(string(rest[0]), ":")
			if !hasColon {
				return false
			}
			remote.Headers[strings.TrimSpace(name)] = new(scalar(e.expandOwnVariables(strings.TrimSpace(value))))
		case word == "--transport" && len(rest) > 1:
			rest = rest[1:]
			remote.Type = strings.TrimSuffix(string(rest[0]), "-only")
		case word == "--allow-http", word == "--debug", word == "--silent", callbackPort.MatchString(word):
		case remote.URL == "" && !strings.HasPrefix(word, "-"):
			remote.URL = word
		default:
			return false
		}
	}
	if remote.URL == "" {
		return false
	}
	*e = remote
	return true
}

// expandOwnVariables replaces ${NAME} as mcp-remote does in a header: by the value in e.Env, or else by a reference
// to the environment.
func (e *entry) expandOwnVariables(text string) string {
	return referencePattern.ReplaceAllStringFunc(text, func(reference string) string {
		name := reference[2 : len(reference)-1]
		if value := e.Env[name]; value != nil {
			return string(*value)
		}
		if variableName.MatchString(name) {
			return "${env:" + name + "}"
		}
		return reference
	})
}
