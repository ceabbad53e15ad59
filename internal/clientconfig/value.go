package clientconfig

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"mcp-guardian/internal/config"
)

var (
	referencePattern = regexp.MustCompile(`\$\{[^}]*\}`)
	variableName     = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	nonAlphanumeric  = regexp.MustCompile(`[^A-Za-z0-9]+`)
	// systemVariable matches the names that a shell or the system sets, or that configure the gateway itself. With
	// such a name, a variable would have an unrelated value instead of being reported as not set.
	systemVariable = regexp.MustCompile(`^(?:PATH|HOME|(?:OLD)?PWD|USER(?:NAME|DOMAIN|PROFILE)?|LOGNAME|NAME|` +
		`HOST(?:NAME)?|SHELL|TERM|LANG(?:UAGE)?|TZ|TE?MP|TMPDIR|[UG]ID|OS|MAIL|EDITOR|PAGER|DISPLAY|PROMPT|PUBLIC|` +
		`(?:LOCAL)?APPDATA|(?:HTTPS?|ALL|NO)_PROXY|(?:GUARDIAN|OTEL|LC|LD|XDG|SSH|SSL_CERT)_.*)$`)
)

// A Variable is an environment variable that the converted configuration requires.
type Variable struct {
	Name   string `json:"name"`
	Source string `json:"source"` // where the user finds its value
}

// A segment is literal text or, if variable has a name, a reference whose default is text.
type segment struct {
	text       string
	variable   Variable
	hasDefault bool
}

// A value is a string of the configuration.
type value []segment

// appendText returns v followed by text. Adjacent literals are merged, so that they are escaped as one.
func (v value) appendText(text string) value {
	if last := len(v) - 1; last >= 0 && v[last].variable.Name == "" {
		v[last].text += text
		return v
	}
	return append(v, segment{text: text})
}

// formatValue returns v in the syntax of the configuration file.
func (v value) formatValue() string {
	var text strings.Builder
	for _, s := range v {
		switch {
		case s.variable.Name == "":
			text.WriteString(config.EscapeVariables(s.text))
		case !s.hasDefault:
			text.WriteString("${" + s.variable.Name + "}")
		case s.variable.Name == strings.ToUpper(s.variable.Name):
			text.WriteString("${" + s.variable.Name + ":" + s.text + "}")
		default:
			text.WriteString("${env:" + s.variable.Name + ":" + s.text + "}")
		}
	}
	return text.String()
}

// expandValue returns v with each reference replaced by its default, or by substitute if it has none.
func (v value) expandValue(substitute string) string {
	var text strings.Builder
	for _, s := range v {
		if s.variable.Name != "" && !s.hasDefault {
			text.WriteString(substitute)
		} else {
			text.WriteString(s.text)
		}
	}
	return text.String()
}

// isRepresentable reports whether formatValue preserves v. A "$" before a reference would escape it, and a default
// cannot start with "-" or contain "}".
func (v value) isRepresentable() bool {
	for i, s := range v {
		if s.variable.Name == "" && i < len(v)-1 && strings.HasSuffix(s.text, "$") ||
			s.hasDefault && (strings.HasPrefix(s.text, "-") || strings.Contains(s.text, "}")) {
			return false
		}
	}
	return true
}

// A variableTable assigns each source of a value a variable name of its own.
type variableTable struct {
	nameBySource map[string]string
	usedNames    map[string]bool
}

// allocateVariable returns the variable for source, named after hint.
func (t *variableTable) allocateVariable(hint, source string) Variable {
	if t.nameBySource[source] == "" {
		base := strings.Trim(strings.ToUpper(nonAlphanumeric.ReplaceAllString(hint, "_")), "_")
		if !variableName.MatchString(base) || systemVariable.MatchString(base) {
			base = "MCP_" + base
		}
		t.nameBySource[source] = reserveUniqueName(t.usedNames, base, "_")
	}
	return Variable{Name: t.nameBySource[source], Source: source}
}

// reserveUniqueName adds base to usedNames, with a numeric suffix if it is present in any letter case.
func reserveUniqueName(usedNames map[string]bool, base, separator string) string {
	name := base
	for suffix := 2; usedNames[strings.ToUpper(name)]; suffix++ {
		name = fmt.Sprint(base, separator, suffix)
	}
	usedNames[strings.ToUpper(name)] = true
	return name
}

// parseValue splits text at the variable references of the client. A reference that the client would not expand is
// literal text.
func (c *entryConverter) parseValue(text string) value {
	var parsed value
	offset := 0
	for _, match := range referencePattern.FindAllStringIndex(text, -1) {
		parsed = parsed.appendText(text[offset:match[0]])
		offset = match[1]
		switch s, ok := c.resolveReference(text[match[0]+2 : match[1]-1]); {
		case !ok:
			parsed = parsed.appendText(text[match[0]:match[1]])
		case s.variable.Name == "":
			parsed = parsed.appendText(s.text)
		default:
			parsed = append(parsed, s)
		}
	}
	return parsed.appendText(text[offset:])
}

func (c *entryConverter) resolveReference(reference string) (segment, bool) {
	prefix, rest, hasColon := strings.Cut(reference, ":")
	switch {
	case c.list.dialect == claudeDesktop && !c.isUnwrapped:
		return segment{}, false
	case prefix == "env" && variableName.MatchString(rest):
		return segment{variable: newEnvironmentVariable(rest)}, true
	case prefix == "input" && hasColon:
		return c.resolveInput(rest), true
	case hasColon && slices.Contains([]string{"env", "config", "command", "workspaceFolder"}, prefix):
		return segment{variable: c.variables.allocateVariable(rest, "the client's ${"+reference+"}")}, true
	}
	if predefined, ok := c.resolvePredefined(reference); ok {
		return predefined, true
	}
	fallback, hasDefault := strings.CutPrefix(rest, "-")
	// A variable that only the entry's env defines is expanded by the command, such as a shell, and not by the client.
	isOwnVariable := c.isInCommand && c.entry.Env[prefix] != nil
	ok := c.list.dialect == claudeCode && variableName.MatchString(prefix) && hasColon == hasDefault && !isOwnVariable
	return segment{text: fallback, variable: newEnvironmentVariable(prefix), hasDefault: hasDefault}, ok
}

func newEnvironmentVariable(name string) Variable {
	return Variable{Name: name, Source: "the client's environment"}
}

func (c *entryConverter) resolveInput(id string) segment {
	resolved := segment{variable: c.variables.allocateVariable(id, fmt.Sprintf("the input %q", id))}
	for _, declared := range c.list.inputs {
		if declared.ID == id && declared.Default != "" && !declared.Password && !secretName.MatchString(id) {
			resolved.text, resolved.hasDefault = declared.Default, true
		}
	}
	return resolved
}

// resolvePredefined resolves the variables that Cursor and VS Code define.
func (c *entryConverter) resolvePredefined(name string) (segment, bool) {
	switch name {
	case "pathSeparator", "/":
		return segment{text: string(filepath.Separator)}, true
	case "userHome":
		if runtime.GOOS == "windows" {
			return segment{variable: newEnvironmentVariable("USERPROFILE")}, true
		}
		return segment{variable: newEnvironmentVariable("HOME")}, true
	case "workspaceFolder", "workspaceRoot", "cwd":
		if c.workspace != "" {
			return segment{text: c.workspace}, true
		}
	case "workspaceFolderBasename":
		if c.workspace != "" {
			return segment{text: filepath.Base(c.workspace)}, true
		}
	default:
		return segment{}, false
	}
	return segment{variable: c.variables.allocateVariable(name, "the client's ${"+name+"}")}, true
}

// convertValue returns text as a value without secrets. If isSecret holds for text, its defaults are removed, and if
// it still holds, all of text becomes a variable that is named after hint. location describes text's key in the entry.
func (c *entryConverter) convertValue(text, hint, location string, isSecret func(text string) bool) value {
	parsed := c.parseValue(text)
	isUsable := func() bool {
		classified := parsed.expandValue(placeholder)
		if c.workspace != "" { // the directory's name is no secret, even if it is random
			classified = strings.ReplaceAll(classified, c.workspace, ".")
		}
		return parsed.isRepresentable() && !isSecret(classified)
	}
	if isUsable() {
		return parsed
	}
	for i := range parsed {
		if parsed[i].hasDefault {
			parsed[i].text, parsed[i].hasDefault = "", false
			parsed[i].variable.Source += ", or its default in the list"
		}
	}
	if isUsable() {
		return parsed
	}
	if !strings.HasPrefix(strings.ToUpper(hint), strings.ToUpper(c.server.id)+"_") {
		hint = c.server.id + "_" + cmp.Or(hint, "ARGUMENT")
	}
	return value{{variable: c.variables.allocateVariable(hint, location+" of "+c.server.label)}}
}
