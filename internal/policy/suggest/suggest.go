// Package suggest derives a default-deny policy from the calls in an audit log.
//
// LearnPolicy finds the log's time range without decoding it. One pass then collects role statistics (roles.go) and
// aggregates calls into groups (group.go). A second pass adds the calls of users with several roles, each of which the
// statistics attribute to one role. Each group becomes a rule (rule.go), rules that differ only in targets or roles are
// merged, and document.go writes them into a copy of the configuration.
package suggest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/config"
)

const (
	// DefaultMinCalls is the usual Options.MinCalls.
	DefaultMinCalls = 3
	// maxDefaultHoldout is the default of Options.Holdout for a log that spans at least four times as long.
	maxDefaultHoldout = 7 * 24 * time.Hour
	// maxEntries bounds the groups, names, values and directories that LearnPolicy keeps in memory.
	maxEntries = 500_000
	// maxGroups bounds the combinations of role, server and target.
	maxGroups = 20_000
	// maxUsers bounds the distinct user ids, and so the size of a userSet.
	maxUsers = 20_000
)

// Options configures LearnPolicy.
type Options struct {
	// Holdout is the period at the end of the log that is not learned from. If nil, it is 7 days, or a quarter of the
	// log's time range if that is shorter.
	Holdout *time.Duration
	// MinCalls is the call count below which an item is rare, if it is also under 1% of the comparable calls.
	MinCalls int
}

// A Suggestion is the result of LearnPolicy.
type Suggestion struct {
	From         time.Time      `json:"from"`
	HoldoutStart time.Time      `json:"holdoutStart"`
	HeldOutCalls int            `json:"heldOutCalls"`
	InvalidLines int            `json:"invalidLines"` // lines that are not audit records
	LearnedCalls int            `json:"learnedCalls"`
	SkippedCalls map[string]int `json:"skippedCalls"` // by reason
	Review       []ReviewItem   `json:"review"`
	UnusedGrants []UnusedGrant  `json:"unusedGrants"`

	cfg   *config.Config
	rules []*rule
}

// RuleCount returns the number of suggested ALLOW rules.
func (s *Suggestion) RuleCount() int { return len(s.rules) }

// A ReviewItem is something in the log that needs a person's decision.
type ReviewItem struct {
	Reason string `json:"reason"`
	Role   string `json:"role"` // "" for callers without a role
	Server string `json:"server"`
	Target string `json:"target"`
	Detail string `json:"detail,omitempty"`
	Calls  int    `json:"calls"`
}

// The values of ReviewItem.Reason.
const (
	ReasonRare      = "rare"         // not granted
	ReasonUntrusted = "untrusted"    // seen only under the label untrusted, and not granted
	ReasonUnknown   = "unknown-sql"  // the SQL is missing, unreadable or not recorded, and not granted
	ReasonRedacted  = "redacted-sql" // granted on the evidence of redacted SQL, which may differ from what ran
	ReasonInvalid   = "invalid-name" // not granted, because a rule with that name would not load
	ReasonNew       = "new-grant"    // granted, though it ran only because the current policy is not enforced
	ReasonOpen      = "unrestricted" // granted without a test that a reviewer would expect
)

// A Log selects the records to learn from.
type Log struct {
	Paths        []string  // as for query.SearchRecords; each is read several times
	Since, Until time.Time // as in query.Filter
	// StartPass is called before each search, and returns the receiver of its progress.
	StartPass func() query.ProgressFunc
}

// A policyLearner holds the state of one LearnPolicy call.
type policyLearner struct {
	cfg        *config.Config
	minCalls   int
	result     *Suggestion
	parser     *callParser
	grants     *grantList
	roles      *roleStatistics
	userIDs    []string
	userIndex  map[string]int
	groups     map[groupKey]*ruleGroup
	sqlTools   map[toolKey]bool // see observedCall.isSQLTool
	entryCount int

	hasDeferredCalls bool // see addOrDeferRecord
}

// LearnPolicy returns the policy that the calls in log suggest for cfg. It skips lines that are not records.
func LearnPolicy(ctx context.Context, cfg *config.Config, log Log, options Options) (*Suggestion, error) {
	l := &policyLearner{
		cfg: cfg, minCalls: options.MinCalls, parser: newCallParser(cfg), grants: newGrantList(cfg),
		roles: newRoleStatistics(), userIndex: map[string]int{}, groups: map[groupKey]*ruleGroup{},
		sqlTools: map[toolKey]bool{},
		result:   &Suggestion{cfg: cfg, SkippedCalls: map[string]int{}, Review: []ReviewItem{}},
	}
	first, last, err := query.FindCallPeriod(ctx, log.Since, log.Until, log.Paths...)
	if err != nil {
		return nil, err
	} else if last.IsZero() {
		return nil, errors.New("the input contains no audit record of a call")
	}
	holdout := min(maxDefaultHoldout, last.Sub(first)/4)
	if options.Holdout != nil {
		holdout = *options.Holdout
	}
	l.result.From, l.result.HoldoutStart = first, last.Add(time.Nanosecond-holdout)
	filter := query.Filter{Since: log.Since, Until: log.Until}
	l.result.InvalidLines, err = l.visitCalls(ctx, log, filter, l.addOrDeferRecord)
	if err == nil && l.hasDeferredCalls {
		filter.Until, filter.HasSeveralRoles = l.result.HoldoutStart, true
		_, err = l.visitCalls(ctx, log, filter, l.addDeferredRecord)
	}
	if err != nil {
		return nil, err
	}
	l.result.rules = l.buildRules()
	if len(l.result.rules) == 0 {
		return nil, fmt.Errorf("no allowed call before the held-out period (from %s) can be learned from; skipped calls: %v",
			l.result.HoldoutStart.UTC().Format(time.RFC3339), l.result.SkippedCalls)
	}
	l.result.UnusedGrants = l.grants.listUnusedGrants()
	slices.SortFunc(l.result.Review, func(a, b ReviewItem) int {
		return cmp.Or(cmp.Compare(b.Reason, a.Reason), cmp.Compare(a.Role, b.Role), cmp.Compare(a.Server, b.Server),
			cmp.Compare(a.Target, b.Target), cmp.Compare(a.Detail, b.Detail), a.Calls-b.Calls)
	})
	return l.result, nil
}

func (l *policyLearner) visitCalls(
	ctx context.Context, log Log, filter query.Filter, visit func(*audit.Record),
) (invalidLineCount int, _ error) {
	searcher := query.Searcher{Filter: filter, Progress: log.StartPass()}
	for record, err := range searcher.SearchRecords(log.Paths...) {
		if _, isLineError := errors.AsType[*query.LineError](err); isLineError {
			invalidLineCount++
			continue
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		if record.Kind == audit.KindCall {
			visit(record)
		}
		if l.entryCount > maxEntries || len(l.groups) > maxGroups || len(l.userIDs) > maxUsers {
			return 0, fmt.Errorf("the log exceeds %d users, %d combinations of role and target, or %d names and values; "+
				"select fewer calls with --since", maxUsers, maxGroups, maxEntries)
		}
	}
	return invalidLineCount, nil
}

func (l *policyLearner) getUserIndex(id string) int {
	index, isKnown := l.userIndex[id]
	if !isKnown {
		index = len(l.userIDs)
		l.userIndex[id] = index
		l.userIDs = append(l.userIDs, id)
	}
	return index
}

// addOrDeferRecord updates the role statistics with record. It also learns from record, unless the caller has several
// roles: such a call is attributed to one of them only after the statistics are complete.
func (l *policyLearner) addOrDeferRecord(record *audit.Record) {
	isHeldOut := !record.Timestamp.Before(l.result.HoldoutStart)
	if isHeldOut {
		l.result.HeldOutCalls++
		if len(l.grants.all) == 0 {
			return
		}
	}
	c, skipReason := l.parser.parseCall(record)
	if c != nil && !isHeldOut && !c.isUntrusted {
		l.roles.addCall(c, l.getUserIndex(c.userID))
	}
	switch {
	case isHeldOut && c != nil:
		l.grants.matchCall(c) // marks the grants as used
	case isHeldOut:
	case len(record.Roles) > 1:
		l.hasDeferredCalls = true
	default:
		l.addCall(c, skipReason)
	}
}

func (l *policyLearner) addDeferredRecord(record *audit.Record) {
	l.addCall(l.parser.parseCall(record))
}

// addCall learns from a result of parseCall.
func (l *policyLearner) addCall(c *observedCall, skipReason string) {
	var parents []*grant
	if c != nil {
		parents = l.grants.matchCall(c)
	}
	switch {
	case c == nil && skipReason == "":
	case c == nil:
		l.result.SkippedCalls[skipReason]++
	case len(parents) == 0:
		l.result.SkippedCalls["matched by no current ALLOW rule"]++
	default:
		for _, parent := range parents {
			l.addToGroup(c, l.roles.selectRole(c, parent.filterRoles(c.roles)), parent)
		}
		switch {
		case c.isUntrusted:
			l.result.SkippedCalls["under the label "+untrustedLabel]++
		case c.hasUnknownSQL:
			l.result.SkippedCalls["SQL unreadable or not recorded"]++
		default:
			l.result.LearnedCalls++
		}
	}
}

// isRare reports whether count calls out of total are too few for a grant.
func (l *policyLearner) isRare(count, total int) bool {
	return count == 0 || count < l.minCalls && count*100 < total
}
