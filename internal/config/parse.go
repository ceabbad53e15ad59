package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// versionDirective matches "%YAML 1.2", which the parser rejects. The decoder types scalars itself.
var versionDirective = regexp.MustCompile(`\A((?:[ \t]*(?:#.*)?\n)*)%YAML 1\.2\b`)

// ParseYAML returns the root node of a file's single YAML document, or nil if it has none.
// It rejects the valid YAML that is nearly always a mistake: a second document, an
// over-indented list item, a tag and a redefined anchor.
func ParseYAML(path string, data []byte) (*yaml.Node, error) {
	data = bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\uFEFF")), []byte("\r\n"), []byte("\n"))
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, Pos{File: path, Line: 1}.Errorf("the file is not UTF-8 text; save it as UTF-8")
	}
	data = versionDirective.ReplaceAll(data, []byte("$1%YAML 1.1"))
	documents, err := parseDocuments(data)
	switch {
	case err != nil:
		return nil, newSyntaxError(path, data, err)
	case len(documents) == 0:
		return nil, nil
	case len(documents) > 1:
		return nil, Pos{File: path, Line: documents[1].Line}.Errorf(
			`a second YAML document starts here; remove the "---" above`)
	}
	checker := newNodeChecker(path, data)
	checker.checkNode(documents[0])
	return documents[0], checker.errors.Join()
}

// parseDocuments returns the root node of each document that is not empty.
func parseDocuments(data []byte) (roots []*yaml.Node, err error) {
	parser := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		err := parser.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots, nil
		}
		if err != nil {
			return nil, err
		}
		if root := document.Content[0]; !isNull(root) || root.Value != "" {
			roots = append(roots, root)
		}
	}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

var syntaxErrorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// newSyntaxError converts a parser error to an *Error. The parser reports the first line of the enclosing
// block, or no line, so the line is found by bisection: it ends the shortest prefix that gives the same error.
func newSyntaxError(path string, data []byte, cause error) error {
	var lineEnds []int
	length := 0
	for line := range bytes.Lines(data) {
		length += len(line)
		lineEnds = append(lineEnds, length)
	}
	index := sort.Search(len(lineEnds)-1, func(i int) bool {
		_, err := parseDocuments(data[:lineEnds[i]])
		return err != nil && err.Error() == cause.Error()
	})
	message := syntaxErrorPrefix.ReplaceAllString(cause.Error(), "")
	lineStart := bytes.LastIndexByte(data[:lineEnds[index]-1], '\n') + 1
	return Pos{File: path, Line: index + 1}.Errorf("invalid YAML: %s%s%s",
		message, getSyntaxHint(message, string(data[lineStart:lineEnds[index]])), getNoBreakSpaceHint(data))
}

// getSyntaxHint returns the usual fix for the parser's message about line, or "".
func getSyntaxHint(message, line string) string {
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		return "; remove the Markdown code fence"
	case strings.Contains(message, "unknown anchor"), strings.Contains(message, "alphabetic or numeric"):
		return "; YAML reads a value that starts with * as an alias: put it in quotes, or define its anchor above"
	case strings.Contains(message, "expected ','"):
		return "; close the bracket, and inside [ ] or { } put a value that contains any of ? , [ ] { } in quotes"
	case strings.Contains(message, "escape"), strings.Contains(message, "hexdecimal"):
		return "; put a value that contains a backslash in single quotes"
	}
	return ""
}

func getNoBreakSpaceHint(data []byte) string {
	before, _, found := bytes.Cut(data, []byte("\u00a0"))
	if !found {
		return ""
	}
	line := bytes.Count(before, []byte("\n")) + 1
	return fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", line)
}

// A nodeChecker compares nodes with their source text.
type nodeChecker struct {
	path       string
	source     []rune // a node's Column counts runes
	lineStarts []int
	anchors    map[string]bool
	errors     ErrorList
}

// lineBreaks are the characters that the parser counts as the end of a line.
const lineBreaks = "\n\r\u0085\u2028\u2029"

func newNodeChecker(path string, data []byte) *nodeChecker {
	c := &nodeChecker{path: path, source: bytes.Runes(data), lineStarts: []int{0}, anchors: map[string]bool{}}
	for i, r := range c.source {
		if strings.ContainsRune(lineBreaks, r) {
			c.lineStarts = append(c.lineStarts, i+1)
		}
	}
	return c
}

func (c *nodeChecker) checkNode(node *yaml.Node) {
	position := Pos{File: c.path, Line: node.Line}
	if node.Anchor != "" && c.anchors[node.Anchor] {
		c.errors.Add(position.Errorf("the anchor &%s is defined twice; rename one", node.Anchor))
	}
	c.anchors[node.Anchor] = true
	source := c.getSource(node)
	isPlainScalar := node.Kind == yaml.ScalarNode && node.Style&^yaml.TaggedStyle == 0
	hasTag := node.Style&yaml.TaggedStyle != 0
	switch {
	case hasTag && node.Tag != "!!str", !hasTag && isPlainScalar && len(source) > 0 && source[0] == '!':
		c.errors.Add(position.Errorf("YAML reads a value that starts with ! as a tag; put it in quotes"))
	case isPlainScalar:
		if lineOffset := findOverIndentedItem(node.Value, source); lineOffset > 0 {
			position.Line += lineOffset
			c.errors.Add(position.Errorf(`a "-" here is indented under the value before it, ` +
				"so YAML reads the two as one text; line the dashes up, or put the text in quotes"))
		}
	}
	for _, child := range node.Content {
		c.checkNode(child)
	}
}

// getSource returns the text from the start of node to the end of the file.
func (c *nodeChecker) getSource(node *yaml.Node) []rune {
	if node.Line > len(c.lineStarts) {
		return nil
	}
	return c.source[min(c.lineStarts[node.Line-1]+node.Column-1, len(c.source)):]
}

// findOverIndentedItem returns the offset of the line on which a plain scalar continues with "- ", or 0.
// Two keywords would otherwise become one that never matches.
func findOverIndentedItem(value string, source []rune) (lineOffset int) {
	if !strings.Contains(value, "-") {
		return 0
	}
	words := strings.Fields(value)
	for index := 0; index < len(words) && len(source) > 0; {
		startsLine := false
		for len(source) > 0 && unicode.IsSpace(source[0]) {
			if strings.ContainsRune(lineBreaks, source[0]) {
				startsLine = true
				lineOffset++
			}
			source = source[1:]
		}
		if index == 0 && len(source) > 0 && strings.ContainsRune("&!#", source[0]) {
			source = skipProperty(source)
			continue
		}
		if index > 0 && startsLine && words[index] == "-" {
			return lineOffset
		}
		source = source[min(utf8.RuneCountInString(words[index]), len(source)):]
		index++
	}
	return 0
}

// skipProperty removes the anchor, tag or comment that source starts with.
func skipProperty(source []rune) []rune {
	terminators := lineBreaks + " \t"
	if source[0] == '#' {
		terminators = lineBreaks
	}
	for len(source) > 0 && !strings.ContainsRune(terminators, source[0]) {
		source = source[1:]
	}
	return source
}
