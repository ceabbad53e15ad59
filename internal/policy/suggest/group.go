package suggest

import (
	"path"
	"slices"
	"strings"
)

const (
	maxSamples      = 3       // candidates for a test case, per group
	maxSampleLength = 2 << 10 // bytes of a sample's params
	// maxUntrustedDetails bounds the tables, directories and values of untrusted calls that a group keeps.
	maxUntrustedDetails = 256
)

// A groupKey identifies the calls that become one rule before merging. Statement kinds are part of it, so that a
// table which only queries used is not granted for writing.
type groupKey struct {
	role, server string
	kind         targetKind
	pattern      string
	statements   string // comma-separated
	parent       *grant
}

type toolKey struct{ server, pattern string }

// A ruleGroup aggregates the calls with one groupKey.
type ruleGroup struct {
	groupKey
	evidence                   evidence // of the calls that are learned from
	completeCount              int      // of those whose params are recorded
	arguments                  map[string]*argumentStatistics
	functions, tables, columns map[string]int
	redactedNames              map[detailKind]map[string]int // the part of those counts that is from redacted calls
	samples                    []sampleCall
	multiTableCount            int // of the calls whose SQL has several tables

	unknownSQLCount  int
	untrustedCount   int
	untrustedDetails map[argumentDetail]int
}

// A argumentDetail is a value or directory of an argument, or an SQL name.
type argumentDetail struct {
	kind           detailKind
	argument, text string
}

type detailKind string

const (
	detailValue     detailKind = "="
	detailDirectory detailKind = "inside"
	detailFunction  detailKind = "function"
	detailTable     detailKind = "table"
	detailColumn    detailKind = "column"
)

// A sampleCall is a recorded call from which test cases are built.
type sampleCall struct {
	role, userID, clientID, method, target string
	params                                 []byte
}

func (l *policyLearner) addToGroup(c *observedCall, role string, parent *grant) {
	isExact := parent != nil && parent.rule.Resources != nil
	key := groupKey{role: role, server: c.server, kind: c.kind, pattern: c.buildTargetPattern(isExact), parent: parent}
	if c.sql != nil {
		key.statements = strings.Join(c.sql.statements, ",")
	}
	if c.isSQLTool {
		l.sqlTools[toolKey{c.server, key.pattern}] = true
	}
	g := l.groups[key]
	if g == nil {
		g = &ruleGroup{
			groupKey: key, arguments: map[string]*argumentStatistics{}, untrustedDetails: map[argumentDetail]int{},
			functions: map[string]int{}, tables: map[string]int{}, columns: map[string]int{},
		}
		l.groups[key] = g
	}
	switch {
	case c.hasUnknownSQL:
		g.unknownSQLCount++
	case c.isUntrusted:
		l.addUntrustedCall(g, c)
	default:
		g.evidence.addCall(c.time, l.getUserIndex(c.userID))
		if c.params.Exists() {
			l.addParams(g, c)
		}
	}
}

func (l *policyLearner) addParams(g *ruleGroup, c *observedCall) {
	g.completeCount++
	for i := range c.arguments {
		a := &c.arguments[i]
		if g.arguments[a.name] == nil {
			if len(g.arguments) == maxArguments {
				continue
			}
			g.arguments[a.name] = &argumentStatistics{values: map[argumentValue]int{}}
			l.entryCount++
		}
		l.addArgument(g.arguments[a.name], a)
	}
	if c.sql != nil {
		l.countNames(g.functions, c.sql.functions)
		l.countNames(g.tables, c.sql.tables)
		l.countNames(g.columns, c.sql.columns)
		if c.isRedacted {
			l.countRedactedNames(g, c.sql)
		}
		if len(c.sql.tables) > 1 {
			g.multiTableCount++
		}
	}
	// The first calls may all be rare, so the last sample is replaced whenever the call count has doubled.
	isSampled := len(g.samples) < maxSamples || g.completeCount&(g.completeCount-1) == 0
	if isSampled && !c.isRedacted && len(c.params.Raw()) <= maxSampleLength {
		g.samples = g.samples[:min(len(g.samples), maxSamples-1)]
		g.samples = append(g.samples, sampleCall{g.role, c.userID, c.clientID, c.method, c.target, c.params.Raw()})
	}
}

func (l *policyLearner) countRedactedNames(g *ruleGroup, names *sqlNames) {
	if g.redactedNames == nil {
		g.redactedNames = map[detailKind]map[string]int{detailFunction: {}, detailTable: {}, detailColumn: {}}
	}
	l.countNames(g.redactedNames[detailFunction], names.functions)
	l.countNames(g.redactedNames[detailTable], names.tables)
	l.countNames(g.redactedNames[detailColumn], names.columns)
}

func (l *policyLearner) countNames(counts map[string]int, names []string) {
	for _, name := range names {
		if counts[name] == 0 {
			name = strings.Clone(name) // a name can be a substring of the whole SQL text
			l.entryCount++
		}
		counts[name]++
	}
}

// addUntrustedCall records c for review only: its content may come from a prompt injection.
func (l *policyLearner) addUntrustedCall(g *ruleGroup, c *observedCall) {
	g.untrustedCount++
	add := func(kind detailKind, argument string, texts ...string) {
		for _, text := range texts {
			d := argumentDetail{kind, argument, strings.Clone(text)}
			if g.untrustedDetails[d] == 0 {
				if len(g.untrustedDetails) == maxUntrustedDetails {
					return
				}
				l.entryCount++
			}
			g.untrustedDetails[d]++
		}
	}
	if c.sql != nil {
		add(detailFunction, "", c.sql.functions...)
		add(detailTable, "", c.sql.tables...)
		add(detailColumn, "", c.sql.columns...)
	}
	for _, a := range c.arguments {
		for _, v := range a.values {
			if s := g.arguments[a.name]; s == nil || s.untrackedCount*100 <= s.valueCalls {
				add(detailValue, a.name, v.text)
			}
		}
		for _, segments := range a.absolutePaths {
			add(detailDirectory, a.name, "/"+joinDirectory(segments, 2))
		}
		for _, segments := range a.relativePaths {
			add(detailDirectory, a.name, joinDirectory(segments, 1))
		}
	}
}

// joinDirectory joins segments, without a final file name if there are more than minCount.
func joinDirectory(segments []string, minCount int) string {
	if len(segments) > minCount && strings.Contains(segments[len(segments)-1], ".") {
		segments = segments[:len(segments)-1]
	}
	return strings.Join(segments, "/")
}

func (l *policyLearner) addReviewItem(g *ruleGroup, reason, text string, callCount int) {
	if g.statements != "" {
		text = strings.TrimSuffix(g.statements+": "+text, ": ")
	}
	l.result.Review = append(l.result.Review, ReviewItem{reason, g.role, g.server, g.pattern, text, callCount})
}

// reviewUntrustedDetails lists what the untrusted calls of g used and r does not grant.
func (l *policyLearner) reviewUntrustedDetails(g *ruleGroup, r *rule) {
	for d, count := range g.untrustedDetails {
		if !r.grantsDetail(d) {
			l.addReviewItem(g, ReasonUntrusted, strings.TrimSpace(d.argument+" "+string(d.kind))+" "+d.text, count)
		}
	}
}

func (r *rule) grantsDetail(d argumentDetail) bool {
	switch d.kind {
	case detailFunction:
		return slices.Contains(r.sql.functions, d.text)
	case detailTable:
		return slices.Contains(r.sql.tables, d.text)
	case detailColumn:
		return slices.Contains(r.sql.columns, d.text) || slices.Contains(r.sql.columns, getTableName(d.text)+".*")
	}
	i := slices.IndexFunc(r.arguments, func(test argumentTest) bool { return test.name == d.argument })
	if i < 0 {
		return true
	}
	test := &r.arguments[i]
	isInside := func(text string, directories []string) bool {
		return slices.ContainsFunc(directories, func(dir string) bool { return strings.HasPrefix(text+"/", dir+"/") })
	}
	switch {
	case test.inside != nil:
		return isInside(d.text, test.inside)
	case test.relativeDirectories != nil:
		return isInside(strings.TrimPrefix(d.text, "./"), test.relativeDirectories) && !pathEscape.MatchString(d.text)
	case d.kind == detailDirectory && !strings.HasPrefix(d.text, "/"): // a relative path, which is also reviewed as a value
		return slices.ContainsFunc(test.equals, func(v argumentValue) bool {
			return isInside(path.Clean(v.text), []string{d.text})
		})
	}
	return slices.ContainsFunc(test.equals, func(v argumentValue) bool { return v.text == d.text })
}

// getTableName returns the table of a column fact.
func getTableName(column string) string { return column[:max(0, strings.LastIndexByte(column, '.'))] }
