package suggest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.yaml.in/yaml/v3"

	"mcp-guardian/internal/config"
)

// FormatConfig returns a replacement for source, the text of the configuration that was given to LearnPolicy. Its
// default action is DENY and the suggested rules replace its ALLOW rules. Variables are copied unexpanded.
func (s *Suggestion) FormatConfig(source []byte) (string, error) {
	root, err := s.buildConfig(source)
	if err != nil {
		return "", err
	}
	text, err := config.FormatYAML(root)
	return fmt.Sprintf("# The ALLOW rules are from \"mcp-guardian policy suggest\", for the calls of %s to %s.\n%s",
		formatDate(s.From), formatDate(s.HoldoutStart), text), err
}

// FormatPreviewConfig is FormatConfig for a file that is loaded from outputDirectory. Its relative paths name the same
// files as those of source.
func (s *Suggestion) FormatPreviewConfig(source []byte, outputDirectory string) (string, error) {
	root, err := s.buildConfig(source)
	if err != nil {
		return "", err
	}
	if err := relocatePaths(root, s.cfg, outputDirectory); err != nil {
		return "", err
	}
	text, err := config.FormatYAML(root)
	return "# The suggested configuration, for --config. Its paths lead from this directory, so do not move it.\n" + text, err
}

func (s *Suggestion) buildConfig(source []byte) (*yaml.Node, error) {
	parsed, err := config.ParseYAML(s.cfg.File, source)
	if err != nil {
		return nil, err
	}
	root := expandAliases(parsed) // a removed rule could define an anchor
	policy := ensureMapping(getValue(root, "guardian"), "policy")
	existing := listItems(getValue(policy, "rules"))
	if len(existing) != len(s.cfg.Policy.Rules) {
		return nil, fmt.Errorf("%s changed while the log was read; run the command again", s.cfg.File)
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for i, node := range existing {
		if s.cfg.Policy.Rules[i].Action != config.Allow {
			list.Content = append(list.Content, node)
		}
	}
	for _, r := range s.rules {
		list.Content = append(list.Content, r.buildNode(existing))
	}
	root.Style, getValue(root, "guardian").Style, policy.Style = 0, 0, 0
	if getValue(policy, "default-action") == nil { // above the rules
		policy.Content = slices.Insert(policy.Content, 0, config.NewLiteralNode("default-action"), &yaml.Node{})
	}
	setValue(policy, "default-action", config.NewLiteralNode(string(config.Deny)))
	setValue(policy, "rules", list)
	return root, nil
}

func formatDate(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// buildNode returns r as YAML. existing holds the nodes of the configuration's rules.
func (r *rule) buildNode(existing []*yaml.Node) *yaml.Node {
	e := &r.evidence
	// The comment contains no text from the log.
	node := &yaml.Node{Kind: yaml.MappingNode, HeadComment: fmt.Sprintf("%s by %s, %s to %s",
		english.Plural(e.count, "call", ""), english.Plural(e.users.count, "user", ""), formatDate(e.first), formatDate(e.last))}
	setValue(node, "name", config.NewLiteralNode(r.name))
	setValue(node, "action", config.NewLiteralNode(string(config.Allow)))
	if r.roles != nil {
		setValue(node, "only-roles", newTextList(r.roles))
	} else {
		setValue(node, "users", newTextList(escapeGlobs(r.userIDs)))
	}
	setValue(node, "servers", newTextList([]string{r.server}))
	setValue(node, string(r.kind), newTextList(r.patterns))
	if r.sql != nil {
		setValue(node, "sql", r.sql.buildNode())
	}
	tests := &yaml.Node{Kind: yaml.SequenceNode}
	for _, test := range r.arguments {
		tests.Content = append(tests.Content, test.buildNode())
	}
	if r.parent != nil {
		for _, key := range inheritedKeys {
			inherited := getValue(existing[r.parent.index], key)
			if key == "arguments" {
				tests.Content = append(tests.Content, listItems(inherited)...)
			} else if inherited != nil && getValue(node, key) == nil {
				setValue(node, key, inherited)
			}
		}
	}
	if tests.Content != nil {
		setValue(node, "arguments", tests)
	}
	return node
}

func (n *sqlNames) buildNode() *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	setList := func(key string, names []string, everyName string) {
		if names == nil { // an absent list would allow every name
			key, names = "not-"+key, []string{everyName}
		}
		setValue(node, key, newTextList(names))
	}
	setValue(node, "statements", newTextList(n.statements))
	setList("tables", n.tables, "*")
	hasNamedColumns := func(table string) bool { return !slices.Contains(n.columns, table+".*") }
	if slices.ContainsFunc(n.tables, hasNamedColumns) {
		setList("columns", n.columns, "*.*")
	}
	setList("functions", escapeGlobs(n.functions), "*")
	return node
}

func (t *argumentTest) buildNode() *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	setValue(node, "path", config.NewLiteralNode(t.name))
	if t.inside != nil {
		setValue(node, "inside", newTextList(t.inside))
		return node
	}
	if t.relativeDirectories != nil {
		setValue(node, "regex", newTextList(t.buildRelativeRegexes()))
		setValue(node, "not-regex", config.NewLiteralNode(pathEscapeRegex))
		return node
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, v := range t.equals {
		item := config.NewLiteralNode(v.text)
		if v.isBool {
			item.Tag = "!!bool"
		}
		list.Content = append(list.Content, item)
	}
	setValue(node, "equals", list)
	return node
}

func escapeGlobs(names []string) (patterns []string) {
	for _, name := range names {
		patterns = append(patterns, globEscaper.Replace(name))
	}
	return patterns
}

// maxInlineListLength is the text length above which a list has one item per line.
const maxInlineListLength = 96

func newTextList(texts []string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	if len(strings.Join(texts, ", ")) <= maxInlineListLength {
		list.Style = yaml.FlowStyle
	}
	for _, text := range texts {
		list.Content = append(list.Content, config.NewLiteralNode(text))
	}
	return list
}

// getRelativeDirectory returns the directory of the file at path, relative to base.
func getRelativeDirectory(base, path string) (string, error) {
	directories := []string{base, filepath.Dir(path)}
	for i, directory := range directories {
		var err error
		if directories[i], err = filepath.Abs(directory); err != nil {
			return "", err
		}
	}
	return filepath.Rel(directories[0], directories[1])
}
