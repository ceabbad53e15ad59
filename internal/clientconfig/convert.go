package clientconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/subosito/gotenv"

	"mcp-guardian/internal/config"
)

// Options are the parameters of Convert.
type Options struct {
	ConfigFile   string                 // the path that the configuration will have
	EndpointURL  string                 // the gateway's /mcp
	DetectSecret func(text string) bool // reports whether text contains a secret of a known format
}

// A Conversion is a client's server list in the gateway's terms.
type Conversion struct {
	// Warnings name each server and key that was not converted as it is.
	Warnings []string

	options   Options
	list      *serverList
	servers   []*server
	variables variableTable
}

// A server is a converted entry.
type server struct {
	id, name   string
	label      string // identifies the entry in messages
	isDisabled bool
	transport  config.Transport
	url, dir   value
	command    []value
	headers    map[string]value
	env        map[string]value
}

// Convert reads the server list at path. An entry that cannot be converted is omitted with a warning. Convert returns
// an error if no entry is left.
func Convert(path string, options Options) (*Conversion, error) {
	list, err := readServerList(path)
	if err != nil {
		return nil, err
	}
	c := &Conversion{options: options, list: list, variables: newVariableTable(list)}
	for i, id := range assignServerIDs(list.entries) {
		raw := list.entries[i]
		converted := &server{id: id, name: raw.name, label: fmt.Sprintf("%q", raw.name)}
		if slices.ContainsFunc(list.entries[:i], func(other rawEntry) bool { return other.name == raw.name }) {
			converted.label += " (" + id + ")"
		}
		converter := entryConverter{Conversion: c, server: converted, workspace: raw.workspace}
		if err := converter.convertEntry(raw); err != nil {
			c.addWarning(converted, "is omitted: %v", err)
			continue
		}
		c.servers = append(c.servers, converted)
	}
	if len(c.servers) == 0 {
		return nil, fmt.Errorf("%s has no server that can be converted: %s", path, strings.Join(c.Warnings, "; "))
	}
	return c, nil
}

func (c *Conversion) addWarning(s *server, format string, arguments ...any) {
	c.Warnings = append(c.Warnings, s.label+" "+fmt.Sprintf(format, arguments...))
}

var environmentReference = regexp.MustCompile(`\$\{(?:env:)?(\w+)`)

// newVariableTable reserves the names of the environment variables that list already references.
func newVariableTable(list *serverList) variableTable {
	table := variableTable{nameBySource: map[string]string{}, usedNames: map[string]bool{}}
	for _, raw := range list.entries {
		for _, match := range environmentReference.FindAllSubmatch(raw.json, -1) {
			table.usedNames[string(match[1])] = true
		}
	}
	return table
}

// usableID matches the ids that need no shortened tool names. Its length is checked separately.
var usableID = regexp.MustCompile(`^[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*$`)

// maxIDLength leaves 22 of the 64 characters of a qualified tool name for the tool.
const maxIDLength = 40

// assignServerIDs returns a distinct id for each entry. Names that are usable ids are assigned first, so they are kept.
func assignServerIDs(entries []rawEntry) []string {
	ids := make([]string, len(entries))
	usedIDs := map[string]bool{"HEALTH": true}
	for i, raw := range entries {
		if usableID.MatchString(raw.name) && len(raw.name) <= maxIDLength && !usedIDs[strings.ToUpper(raw.name)] {
			ids[i] = reserveUniqueName(usedIDs, raw.name, "-")
		}
	}
	for i, raw := range entries {
		if ids[i] == "" {
			base := strings.Trim(strings.ToLower(nonAlphanumeric.ReplaceAllString(raw.name, "-")), "-")
			base = strings.Trim(base[max(0, len(base)-maxIDLength):], "-")
			ids[i] = reserveUniqueName(usedIDs, cmp.Or(base, "server"), "-")
		}
	}
	return ids
}

// An entryConverter converts one entry to server.
type entryConverter struct {
	*Conversion
	server      *server
	entry       *entry
	workspace   string
	isUnwrapped bool // entry was an mcp-remote command
	isInCommand bool // the command and its arguments are being converted
}

func (c *entryConverter) convertEntry(raw rawEntry) (err error) {
	if c.entry, err = parseEntry(raw.json); err != nil {
		return err
	}
	c.isUnwrapped = c.entry.unwrapMCPRemote()
	classifier := secretClassifier{c.options.DetectSecret}
	switch {
	case c.entry.URL == c.options.EndpointURL:
		return errors.New("its url is the gateway's own endpoint")
	case c.entry.URL != "":
		c.convertRemoteEntry(classifier)
	default:
		c.convertCommandEntry(classifier)
	}
	if err := c.validateServer(c.server, false); err != nil {
		return err
	}
	c.server.isDisabled = raw.isDisabled || c.entry.Disabled || c.entry.SandboxEnabled
	if c.entry.SandboxEnabled {
		c.addWarning(c.server, "is disabled: the gateway would run it without VS Code's sandbox")
	}
	if len(c.entry.ignoredKeys) > 0 {
		c.addWarning(c.server, "has keys that are not converted: %q", c.entry.ignoredKeys)
	}
	if strings.HasPrefix(c.entry.URL, "https://") && len(c.server.headers)+len(c.server.listVariables()) == 0 {
		c.addWarning(c.server, "has no credential: if its users sign in with a browser, add credential: {type: oauth}")
	}
	if c.server.id != raw.name {
		c.addWarning(c.server, "has the id %s", c.server.id)
	}
	return nil
}

func (c *entryConverter) convertRemoteEntry(classifier secretClassifier) {
	c.server.url = c.convertValue(c.entry.URL, "URL", "url", classifier.containsSecret)
	c.server.headers = c.convertSettings("header", c.entry.Headers, classifier)
	// VS Code falls back to HTTP+SSE for the type http, which the gateway detects from the path or by a probe.
	if c.entry.Type == "sse" {
		c.server.transport = config.SSE
	}
}

func (c *entryConverter) convertSettings(
	kind string, settings map[string]*scalar, classifier secretClassifier,
) map[string]value {
	converted := map[string]value{}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if settings[name] != nil {
			isSecret := func(text string) bool { return classifier.isSecretSetting(name, text) }
			converted[name] = c.convertValue(string(*settings[name]), name, kind+" "+name, isSecret)
		}
	}
	return converted
}

func (c *entryConverter) convertCommandEntry(classifier secretClassifier) {
	c.server.env = c.convertSettings("env", c.entry.Env, classifier)
	if c.entry.EnvFile != "" {
		if err := c.addEnvFileVariables(); err != nil {
			c.addWarning(c.server, "lacks the variables of its envFile: %v", err)
		}
	}
	c.server.dir = c.convertDirectory()

	c.isInCommand = true
	words := []string{c.entry.Command}
	// Cursor accepts a whole command line as the command.
	if fields := strings.Fields(words[0]); len(c.entry.Args) == 0 && len(fields) > 1 &&
		!strings.ContainsAny(fields[0], `/\`) && !strings.ContainsAny(words[0], `"'`) {
		words = fields
	}
	firstArgumentIndex := len(words)
	for _, argument := range c.entry.Args {
		words = append(words, string(argument))
	}
	for i := range words {
		location := fmt.Sprintf("args[%d]", i-firstArgumentIndex)
		if i < firstArgumentIndex {
			location = fmt.Sprintf("word %d of the command", i+1)
		}
		c.server.command = append(c.server.command, c.convertArgument(words, i, location, classifier))
	}
}

// convertArgument converts words[index]. Of "--name=value" and "NAME=value", only the value becomes a variable.
func (c *entryConverter) convertArgument(words []string, index int, location string, classifier secretClassifier) value {
	a := classifier.parseArgument(words, index)
	if isProgramOperand(words, index) {
		a.isSecret = classifier.isSecretOperand
	}
	if a.prefix == passwordOption {
		location = "the text after " + passwordOption + " in " + location
	} else if a.prefix != "" {
		location = "the text after the first = in " + location
	}
	converted := c.convertValue(a.text, a.name, location, func(text string) bool { return a.isSecret(a.name, text) })
	return append(value{{text: a.prefix}}, converted...)
}

// convertDirectory returns the directory in which the client would start the command, or nil for the default.
func (c *entryConverter) convertDirectory() value {
	directory := c.convertValue(c.entry.Cwd, "DIR", "cwd", func(string) bool { return false })
	start := directory.expandValue(string(filepath.Separator))
	if c.workspace != "" && !filepath.IsAbs(start) && !strings.HasPrefix(start, "~") {
		directory[0].text = c.workspace + string(filepath.Separator) + directory[0].text
	}
	if len(directory) > 1 {
		return directory
	}
	if path := directory[0].text; path != "" && directory[0].variable.Name == "" {
		configDirectory, _ := filepath.Abs(filepath.Dir(c.options.ConfigFile))
		if directory[0].text = filepath.Clean(path); directory[0].text != configDirectory {
			return directory
		}
	}
	return nil
}

// addEnvFileVariables passes each variable that the envFile defines, and env does not, from the gateway's environment.
func (c *entryConverter) addEnvFileVariables() error {
	path := ""
	for _, s := range c.parseValue(c.entry.EnvFile) {
		path += cmp.Or(os.Getenv(s.variable.Name), s.text)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(c.workspace, path)
	}
	data, err := readTextFile(path)
	if err != nil {
		return err
	}
	defined, err := gotenv.StrictParse(bytes.NewReader(data))
	if err != nil { // it quotes the line
		return fmt.Errorf("%s has a line that is not NAME=value", path)
	}
	for _, name := range slices.Sorted(maps.Keys(defined)) {
		if _, isOverridden := c.entry.Env[name]; !isOverridden {
			c.server.env[name] = value{{variable: c.variables.allocateVariable(name, name+" in "+path)}}
		}
	}
	return nil
}
