// Package clientconfig converts the server list of an MCP client (Claude Desktop, Claude Code, Cursor or VS Code) to
// the servers of a gateway configuration. Its results and errors contain no secret of the list.
package clientconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize bounds a server list or an envFile. Claude Code stores other state in the same file as its servers.
const maxFileSize = 64 << 20

// A dialect selects the variable syntax of a server list and the form of the entry that replaces it.
type dialect int

const (
	claudeCode    dialect = iota // also any list whose client is unknown: every variable syntax is accepted
	claudeDesktop                // expands no variables, and only starts commands
	cursor
	vsCode
)

// A document has the keys under which clients store servers.
type document struct {
	MCPServers map[string]json.RawMessage `json:"mcpServers"`
	Servers    map[string]json.RawMessage `json:"servers"`
	Inputs     []input                    `json:"inputs"`
	Settings   *document                  `json:"mcp"`      // VS Code's settings.json
	Projects   map[string]project         `json:"projects"` // Claude Code's ~/.claude.json, by directory
}

type project struct {
	MCPServers map[string]json.RawMessage `json:"mcpServers"`
	Disabled   []string                   `json:"disabledMcpServers"`
}

// An input is a value for which VS Code prompts.
type input struct {
	ID       string `json:"id"`
	Default  string `json:"default"`
	Password bool   `json:"password"`
}

// A serverList is a parsed client configuration file.
type serverList struct {
	dialect dialect
	entries []rawEntry
	inputs  []input
}

type rawEntry struct {
	name       string
	json       json.RawMessage
	workspace  string // the project directory, or "" in a user-level list
	isDisabled bool
}

// readTextFile returns the content of path as UTF-8. A byte order mark selects UTF-16 and is removed.
func readTextFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(decoded, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return data, err
}

// syntaxErrorPosition selects the position in a parser error. The rest may quote a secret.
var syntaxErrorPosition = regexp.MustCompile(`line \d+, column \d+`)

func parseDocument(data []byte) (*document, error) {
	if text := string(data); strings.ToValidUTF8(text, "") != text || strings.ContainsRune(text, 0) {
		return nil, errors.New("the file is not UTF-8 text; save it as UTF-8")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("the file is empty")
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")) {
		return nil, errors.New("invalid JSON: remove the Markdown code fence")
	}
	data, err := hujson.Standardize(append(data, '\n')) // the parser requires a newline after a line comment
	if err != nil {
		return nil, fmt.Errorf("invalid JSON at %s", syntaxErrorPosition.FindString(err.Error()))
	}
	var parsed document
	return &parsed, decodeJSON(data, &parsed)
}

// decodeJSON is json.Unmarshal with an error that names the key and omits the value.
func decodeJSON[T any](data []byte, target *T) error {
	err := json.Unmarshal(data, target)
	if typeError, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if typeError.Field == "" {
			return errors.New("expected a JSON object")
		}
		return fmt.Errorf("the value of %q has the wrong JSON type", typeError.Field)
	}
	return err
}

func readServerList(path string) (*serverList, error) {
	data, err := readTextFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := parseDocument(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if parsed.Settings != nil && parsed.Servers == nil {
		parsed.Servers, parsed.Inputs = parsed.Settings.Servers, parsed.Settings.Inputs
	}
	absolutePath, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	list := &serverList{dialect: detectDialect(absolutePath, parsed), inputs: parsed.Inputs}
	workspace := findWorkspace(absolutePath)
	list.addEntries(parsed.MCPServers, workspace, nil)
	list.addEntries(parsed.Servers, workspace, nil)
	for _, directory := range slices.Sorted(maps.Keys(parsed.Projects)) {
		list.addEntries(parsed.Projects[directory].MCPServers, directory, parsed.Projects[directory].Disabled)
	}
	if len(list.entries) == 0 {
		return nil, fmt.Errorf(`%s has no server under "mcpServers" or "servers"`, path)
	}
	return list, nil
}

func (l *serverList) addEntries(servers map[string]json.RawMessage, workspace string, disabledNames []string) {
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		l.entries = append(l.entries, rawEntry{name, servers[name], workspace, slices.Contains(disabledNames, name)})
	}
}

func detectDialect(path string, parsed *document) dialect {
	switch {
	case len(parsed.Servers) > 0:
		return vsCode
	case strings.EqualFold(filepath.Base(path), "claude_desktop_config.json"):
		return claudeDesktop
	case filepath.Base(filepath.Dir(path)) == ".cursor":
		return cursor
	}
	return claudeCode
}

// findWorkspace returns the project directory of the list at path, or "" if path is not that of a project's list.
func findWorkspace(path string) string {
	directory := filepath.Dir(path)
	if filepath.Base(path) == ".mcp.json" {
		return directory
	}
	home, _ := os.UserHomeDir()
	if name := filepath.Base(directory); (name == ".vscode" || name == ".cursor") && filepath.Dir(directory) != home {
		return filepath.Dir(directory)
	}
	return ""
}

// formatClientEntry returns a server list in dialect d whose only server is the endpoint at url.
func (d dialect) formatClientEntry(url string) json.RawMessage {
	key, server := "mcpServers", fmt.Sprintf(`{"type": "http", "url": %q}`, url)
	switch d {
	case vsCode:
		key = "servers"
	case cursor:
		server = fmt.Sprintf(`{"url": %q}`, url)
	case claudeDesktop:
		server = fmt.Sprintf(`{"command": "npx", "args": ["-y", "mcp-remote", %q]}`, url)
	}
	return fmt.Appendf(nil, `{%q: {"guardian": %s}}`, key, server)
}
