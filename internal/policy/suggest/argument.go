package suggest

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"mcp-guardian/internal/protocol/rawjson"
)

const (
	maxArguments   = 32 // argument names per group
	maxValueLength = 64 // bytes of a value in an equals test
	// maxTrackedItems bounds the distinct values of an argument, and the entries of a directory, that are counted.
	// A new one replaces the oldest rare one.
	maxTrackedItems = 32
	// maxListedItems is the largest set of values or subdirectories that a rule enumerates.
	maxListedItems = 8
	// minCallsPerItem is the mean call count of the items of a set above which the set is taken to be complete.
	minCallsPerItem = 5
	// minCallsForValues is the call count below which a repeated value may be a coincidence.
	minCallsForValues = 20
	maxDirectoryDepth = 5
	// maxDirectoryNodes bounds the nodes of one argument's tree below the second level.
	maxDirectoryNodes = 2000
)

// An argumentValue is a string or a boolean in an equals test.
type argumentValue struct {
	text   string
	isBool bool
}

// An argument is a top-level argument of one call. A list contributes each of its items.
type argument struct {
	name   string
	values []argumentValue // nil unless every item is a short unredacted string or a boolean

	// These hold the segments of each item. Each is nil unless every item is a path of its kind.
	absolutePaths, relativePaths [][]string
}

func isPlainArgumentName(name string) bool {
	return name != "" && len(name) <= maxValueLength && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-'
	})
}

func parseArgument(name string, v rawjson.Value) argument {
	a := argument{name: name}
	items := []rawjson.Value{v}
	if v.Kind() == rawjson.Array {
		items = slices.Collect(v.Elements())
	}
	for _, item := range items {
		if item.Kind() != rawjson.String {
			if raw := item.Raw(); raw[0] == 't' || raw[0] == 'f' {
				a.values = append(a.values, argumentValue{string(raw), true})
			}
			continue
		}
		text := item.Str()
		if isAbsolutePath(text) {
			a.absolutePaths = append(a.absolutePaths, splitPath(text))
			continue
		}
		if startsWithDirectory(text) {
			a.relativePaths = append(a.relativePaths, splitPath(text))
		}
		if len(text) <= maxValueLength && isLearnable(text) {
			a.values = append(a.values, argumentValue{text: text})
		}
	}
	if len(a.values) < len(items) {
		a.values = nil
	}
	if len(a.absolutePaths) < len(items) {
		a.absolutePaths = nil
	}
	if len(a.relativePaths) < len(items) {
		a.relativePaths = nil
	}
	return a
}

// pathEscapeRegex matches the text by which a relative path could leave the directory that it starts with. A server
// that appends the path to a URL resolves %2e as a dot.
const pathEscapeRegex = `\.\.|%2[eE]|[\\\x00-\x1f]`

var pathEscape = regexp.MustCompile(pathEscapeRegex)

func isAbsolutePath(text string) bool {
	return strings.HasPrefix(text, "/") && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == '\\' })
}

// startsWithDirectory reports whether text starts with the name of a directory and stays inside it. It returns false for a
// URL and for most prose.
func startsWithDirectory(text string) bool {
	text = strings.TrimPrefix(text, "./")
	first, _, hasDirectory := strings.Cut(text, "/")
	return hasDirectory && first != "" && !strings.ContainsAny(first, " :") && first != "." &&
		path.Clean(text) == strings.TrimSuffix(text, "/") && !pathEscape.MatchString(text)
}

// splitPath returns the leading segments of a path, up to the first that a test cannot name.
func splitPath(text string) (segments []string) {
	for segment := range strings.SplitSeq(strings.TrimPrefix(path.Clean(text), "/"), "/") {
		if len(segments) == maxDirectoryDepth || !isLearnable(segment) || strings.Contains(segment, "*") {
			break
		}
		segments = append(segments, segment)
	}
	return segments
}

// An argumentTest is an item of a rule's arguments. One of its lists is set.
type argumentTest struct {
	name   string
	equals []argumentValue
	inside []string // absolute directories
	// relativeDirectories become regexes, because an inside test rejects every relative path.
	relativeDirectories []string
}

// buildRelativeRegexes returns a regex for the paths at or below each of t.relativeDirectories.
func (t *argumentTest) buildRelativeRegexes() (regexes []string) {
	for _, name := range t.relativeDirectories {
		regexes = append(regexes, `^(\./)?`+regexp.QuoteMeta(name)+`(/|$)`)
	}
	return regexes
}

// buildArgumentTest returns the test that the calls of g support for one argument, or nil.
func (l *policyLearner) buildArgumentTest(g *ruleGroup, name string) *argumentTest {
	s, total := g.arguments[name], g.completeCount
	if inside := l.selectTreeDirectories(g, name, "/", &s.absolutePaths); inside != nil {
		return &argumentTest{name: name, inside: inside}
	}
	pathCallCount := s.absolutePaths.callCount
	if pathCallCount*10 < total {
		if test := l.buildEqualsTest(g, name); test != nil {
			return test
		}
		// Text such as owner/repository also looks like a relative path, so a test needs as many calls as for a value.
		if total < minCallsForValues {
			return nil
		}
		if directories := l.selectTreeDirectories(g, name, ".", &s.relativePaths); directories != nil {
			return &argumentTest{name: name, relativeDirectories: directories}
		}
		pathCallCount += s.relativePaths.callCount
	}
	if pathCallCount*10 >= total {
		detail := "argument " + name + " holds paths, but not always or with no common directory"
		l.addReviewItem(g, ReasonOpen, detail, pathCallCount)
	}
	return nil
}

// selectTreeDirectories returns the directories below rootPath that cover the frequent paths in tree, or nil.
func (l *policyLearner) selectTreeDirectories(g *ruleGroup, argumentName, rootPath string, tree *pathTree) []string {
	// An ALLOW rule's test fails for a missing argument, so only an argument that is always given can have one.
	if !l.isRare(g.completeCount-tree.callCount, g.completeCount) {
		return nil
	}
	if selected := l.selectDirectories(g, argumentName, rootPath, &tree.root); !slices.Contains(selected, rootPath) {
		return selected
	}
	return nil
}

// buildEqualsTest returns a test for the frequent values of an argument if they are likely to be all, and otherwise nil.
func (l *policyLearner) buildEqualsTest(g *ruleGroup, name string) *argumentTest {
	s, total := g.arguments[name], g.completeCount
	if total < minCallsForValues || !l.isRare(total-s.valueCalls, total) {
		return nil
	}
	test := &argumentTest{name: name}
	var rareValues []argumentValue
	rareCount := s.untrackedCount
	for v, count := range s.values {
		if l.isRare(count, total) {
			rareValues, rareCount = append(rareValues, v), rareCount+count
		} else {
			test.equals = append(test.equals, v)
		}
	}
	isEveryBoolean := slices.Contains(test.equals, argumentValue{"true", true}) && slices.Contains(test.equals, argumentValue{"false", true})
	if isEveryBoolean || !isCompleteSet(len(test.equals), rareCount, total) {
		return nil
	}
	for _, v := range rareValues {
		l.addReviewItem(g, ReasonRare, name+" = "+v.text, s.values[v])
	}
	if s.untrackedCount > 0 {
		l.addReviewItem(g, ReasonRare, name+" = further values", s.untrackedCount)
	}
	slices.SortFunc(test.equals, func(a, b argumentValue) int { return strings.Compare(a.text, b.text) })
	return test
}

// isCompleteSet reports whether itemCount frequent items, beside rareCount calls of rare ones, are likely to cover
// future calls too.
func isCompleteSet(itemCount, rareCount, total int) bool {
	return itemCount > 0 && itemCount <= maxListedItems && rareCount*100 <= total &&
		(itemCount == 1 || total >= itemCount*minCallsPerItem)
}

// selectDirectories returns the deepest directories at or below node that cover its frequent paths.
func (l *policyLearner) selectDirectories(g *ruleGroup, argumentName, nodePath string, node *directory) []string {
	if node.untrackedCount*100 > node.count || !l.isRare(node.endCount, node.count) {
		return []string{nodePath}
	}
	var frequent, rare []string
	rareCount, hasFiles := node.endCount+node.untrackedCount, false
	for _, name := range slices.Sorted(maps.Keys(node.children)) {
		child := node.children[name]
		if l.isRare(child.count, node.count) {
			rare, rareCount = append(rare, name), rareCount+child.count
			continue
		}
		frequent = append(frequent, name)
		hasFiles = hasFiles || child.endCount == child.count && path.Ext(name) != ""
	}
	isRoot := nodePath == "/"
	if len(frequent) == 0 || !isRoot && (hasFiles || !isCompleteSet(len(frequent), rareCount, node.count)) {
		return []string{nodePath}
	}
	if node.endCount > 0 {
		l.addReviewItem(g, ReasonRare, argumentName+" at "+nodePath, node.endCount)
	}
	for _, name := range rare {
		l.addReviewItem(g, ReasonRare, argumentName+" inside "+path.Join(nodePath, name), node.children[name].count)
	}
	if node.untrackedCount > 0 {
		l.addReviewItem(g, ReasonRare, argumentName+" inside further entries of "+nodePath, node.untrackedCount)
	}
	var selected []string
	for _, name := range frequent {
		selected = append(selected, l.selectDirectories(g, argumentName, path.Join(nodePath, name), node.children[name])...)
	}
	return selected
}
