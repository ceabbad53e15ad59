package suggest

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	untrustedLabel = "untrusted"
	// maxNameLength bounds the bytes of a role, user id, target or directory name that is learned.
	maxNameLength = 512
)

// A targetKind is the key of a rule that names what a request is about.
type targetKind string

const (
	kindTool     targetKind = "tools"
	kindPrompt   targetKind = "prompts"
	kindResource targetKind = "resources"
	kindMethod   targetKind = "methods"
)

// A observedCall is an allowed request, reduced to what a rule can test.
type observedCall struct {
	time                   time.Time
	userID, clientID       string
	roles                  []string
	server, method, target string
	kind                   targetKind
	params                 rawjson.Value // missing if the record's params are truncated
	arguments              []argument
	sql                    *sqlNames // nil if the call has no SQL
	isRedacted             bool
	isUntrusted            bool
	hasUnknownSQL          bool
	isSQLTool              bool // the call has an SQL argument, or its tool is declared to have one
}

// sqlNames are the facts of a call's SQL. Each list is sorted.
type sqlNames struct{ statements, functions, tables, columns []string }

// A callParser converts audit records to calls.
type callParser struct {
	cfg *config.Config
	sql *sqlCache
	// rewritten holds the arguments that a REWRITE rule sets. A call must be allowed both before and after the
	// rewrite, so they are not restricted.
	rewritten map[string]bool
}

func newCallParser(cfg *config.Config) *callParser {
	p := &callParser{cfg: cfg, sql: newSQLCache(policy.NewSQLExtractor(cfg)), rewritten: map[string]bool{}}
	for _, rule := range cfg.Policy.Rules {
		if rule.Rewrite == nil {
			continue
		}
		for path := range rule.Rewrite.Arguments {
			name, _, _ := strings.Cut(path, ".")
			p.rewritten[name] = true
		}
	}
	return p
}

// parseCall returns the call in r, or else the reason why it is not learned from. Both are zero for a request that
// needs no ALLOW rule.
func (p *callParser) parseCall(r *audit.Record) (c *observedCall, skipReason string) {
	if mcp.IsControlMethod(r.Method) || slices.Contains([]string{"", mcp.Listen, mcp.Unsubscribe}, r.Method) {
		return nil, ""
	}
	if skipReason = p.getSkipReason(r); skipReason != "" {
		return nil, skipReason
	}
	c = &observedCall{
		time: r.Timestamp, userID: chain.NewAnonymousUser().ID, server: r.ServerID, method: r.Method,
		isRedacted: r.ParamsRedacted, isUntrusted: slices.Contains(r.ReadLabels, untrustedLabel),
	}
	if r.UserVerified { // an unverified userId is caller-supplied
		c.userID, c.clientID, c.roles = r.UserID, r.ClientID, r.Roles
	}
	if !r.ParamsTruncated {
		c.params, _ = rawjson.Parse([]byte(r.ParamsSummary), rawjson.Limits{}) // missing if invalid
	}
	switch {
	case r.Method == mcp.CallTool:
		c.kind, c.target = kindTool, r.Tool
		p.readArguments(c)
		if c.isRedacted && c.sql != nil && !c.sql.agreesWithTables(r.SQLTables) {
			c.sql, c.hasUnknownSQL = nil, true
		}
	case r.Method == mcp.GetPrompt:
		c.kind, c.target = kindPrompt, c.params.Get("name").Str()
	case r.Method == mcp.ReadResource || mcp.ImpliesRead(r.Method):
		c.kind, c.method, c.target = kindResource, mcp.ReadResource, c.params.Get("uri").Str()
	default:
		c.kind, c.target = kindMethod, r.Method
	}
	if r.FieldsTruncated || !isLearnable(c.target) || !isLearnable(c.userID) {
		return nil, "name redacted, truncated or invalid"
	}
	c.roles = slices.DeleteFunc(slices.Clone(c.roles), func(role string) bool { return !isLearnable(role) })
	return c, ""
}

func (p *callParser) getSkipReason(r *audit.Record) string {
	// A shadow-mode default of DENY is how a team observes traffic before it has ALLOW rules.
	isRuleDenial := func(name string) bool { return name != rules.DefaultRule }
	switch {
	case r.PolicyBlocked || !r.Forwarded || slices.ContainsFunc(r.WouldDeny, isRuleDenial):
		return "not allowed"
	case r.ApprovalID != "":
		return "approved by a person"
	case r.Outcome != chain.Succeeded:
		return "failed"
	case p.cfg.Servers[r.ServerID] == nil:
		return "server not configured"
	}
	return ""
}

// readArguments sets the arguments and the SQL facts of a tool call.
func (p *callParser) readArguments(c *observedCall) {
	var sqlArguments []string
	for _, declared := range p.cfg.Servers[c.server].SQL {
		if declared.Tools == nil || rules.MatchesAnyPattern(declared.Tools, c.target) {
			sqlArguments = append(sqlArguments, declared.Argument[0])
			hasArgument := c.params.Get("arguments").Get(declared.Argument...).Exists()
			c.isSQLTool = c.isSQLTool || declared.Tools != nil || hasArgument
		}
	}
	if !c.params.Exists() {
		c.hasUnknownSQL = sqlArguments != nil
		return
	}
	for key, value := range c.params.Get("arguments").Members() {
		name := key.Str()
		if len(c.arguments) < maxArguments && isPlainArgumentName(name) && !p.rewritten[name] &&
			!slices.Contains(sqlArguments, name) {
			c.arguments = append(c.arguments, parseArgument(name, value))
		}
	}
	if sqlArguments == nil {
		return
	}
	switch names := p.sql.getNames(c); {
	case names == nil:
		c.hasUnknownSQL = true
	case names.statements != nil:
		c.sql, c.isSQLTool = names, true
	}
}

// agreesWithTables reports whether recorded, the tables that the gateway found before redaction, is empty or has each
// table of n. Redacting a value with a quote can turn the content of a string or a comment into SQL.
func (n *sqlNames) agreesWithTables(recorded []string) bool {
	isUnrecorded := func(table string) bool { return !slices.Contains(recorded, table) }
	return len(recorded) == 0 || !slices.ContainsFunc(n.tables, isUnrecorded)
}

// isLearnable reports whether each name can be written as a pattern that matches only itself.
func (n *sqlNames) isLearnable() bool {
	for _, name := range n.functions {
		if !isLearnable(name) || strings.ContainsAny(name, ".(") {
			return false
		}
	}
	for _, name := range slices.Concat(n.tables, n.columns) {
		for part := range strings.SplitSeq(name, ".") {
			if !isLearnable(part) || part != strings.TrimSpace(part) {
				return false
			}
		}
	}
	return !slices.Contains(n.tables, sql.Wildcard)
}

// markerName is the redaction marker without its brackets, as it appears in an SQL fact.
var markerName = strings.ToLower(strings.Trim(detect.Marker, "[]"))

// isLearnable reports whether text is unredacted and can be an item of a rule's list.
func isLearnable(text string) bool {
	return len(text) <= maxNameLength && strings.TrimSpace(text) != "" &&
		!strings.ContainsAny(text, "\x00"+string(utf8.RuneError)) &&
		!strings.Contains(text, detect.Marker) && !strings.Contains(text, markerName)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

// buildTargetPattern returns the pattern that grants c's target. A resource is granted with its directory, unless
// isExact is set or the URI has no directory.
func (c *observedCall) buildTargetPattern(isExact bool) string {
	if c.kind == kindResource && !isExact && !strings.ContainsAny(c.target, `?#%\`) && !strings.Contains(c.target, "..") {
		_, rest, _ := strings.Cut(c.target, "://")
		authority, path, _ := strings.Cut(rest, "/")
		isWeb := strings.HasPrefix(strings.ToLower(c.target), "http")
		if strings.LastIndexByte(path, '/') > 0 || authority != "" && path != "" && !isWeb {
			return globEscaper.Replace(c.target[:strings.LastIndexByte(c.target, '/')+1]) + "*"
		}
	}
	return globEscaper.Replace(c.target)
}
