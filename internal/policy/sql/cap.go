package sql

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A CapOutcome is what CapRows did to a text.
type CapOutcome int

// The outcomes. If several statements were changed, the greatest applies.
const (
	CapUnchanged CapOutcome = iota // no statement can return more rows than the cap
	CapLowered                     // an existing limit was lowered
	CapAdded                       // a limit was added
)

// ErrCannotCap is wrapped by every error of CapRows.
var ErrCannotCap = errors.New("the SQL cannot be limited")

type limitState uint8

const (
	limitNoRows      limitState = iota // the statement returns no rows of a table
	limitConstant                      // a number, which is the text from start to end
	limitAbsent                        // a limit can replace the text from start to end, which may be empty
	limitUnsupported                   // the statement returns rows, and no splice can bound them
)

// A rowLimit describes the limit on a statement's result, and where to change it.
type rowLimit struct {
	state          limitState
	count          int64
	start, end     int    // byte offsets
	prefix, suffix string // the text around a new number
}

// newTokenLimit returns the limit whose count is t.
func newTokenLimit(t token) rowLimit {
	count, err := strconv.ParseInt(t.text, 10, 64)
	switch {
	case t.isWord("ALL") || t.isWord("NULL"):
		return rowLimit{state: limitAbsent, start: int(t.start), end: t.getEnd()}
	case errors.Is(err, strconv.ErrRange), err == nil:
		return rowLimit{state: limitConstant, count: count, start: int(t.start), end: t.getEnd()}
	}
	return rowLimit{state: limitUnsupported}
}

// newAbsentLimit returns the limit of a query whose tokens have none. The new clause precedes any locking clause.
func newAbsentLimit(tokens []token) rowLimit {
	last := len(tokens) - 1
	for i := last; i > 0 && !isKeyword(tokens, i, "OFFSET"); i-- {
		if tokens[i].depth == tokens[0].depth && isLockingClause(tokens, i) {
			last = i - 1
		}
	}
	end := tokens[last].getEnd()
	return rowLimit{state: limitAbsent, start: end, end: end, prefix: " LIMIT "}
}

// trimParentheses removes each pair of parentheses that encloses all other tokens.
func trimParentheses(tokens []token) []token {
	isOutermost := func(t token) bool { return t.depth == tokens[0].depth }
	for len(tokens) > 2 && tokens[0].isSymbol('(') && slices.IndexFunc(tokens[1:], isOutermost) == len(tokens)-2 {
		tokens = tokens[1 : len(tokens)-1]
	}
	return tokens
}

var lockStrengths = newSet("UPDATE SHARE NO KEY READ")

func isLockingClause(tokens []token, index int) bool {
	return isKeyword(tokens, index, "FOR") && lockStrengths[getKeyword(tokens, index+1)] ||
		isKeyword(tokens, index, "LOCK") && isKeyword(tokens, index+1, "IN")
}

// newReturningLimit returns the limit of a statement that changes rows. A limit on it would change its effect.
func newReturningLimit(returnsRows bool) rowLimit {
	if returnsRows {
		return rowLimit{state: limitUnsupported}
	}
	return rowLimit{}
}

// CapRows returns text with a limit of at most maxRows on each statement that returns rows of a table. It splices the
// limit in and keeps every other byte. EXPLAIN, SHOW and statements without a result are unchanged.
//
// An error wraps ErrCannotCap, and contains no part of text.
func CapRows(text string, dialect Dialect, maxRows int64) (capped string, outcome CapOutcome, err error) {
	var facts Facts
	statements, isAmbiguous := facts.readStatements(dialect, text)
	switch {
	case facts.IsUnreadable():
		return "", CapUnchanged, fmt.Errorf("%w: it is unreadable", ErrCannotCap)
	case isAmbiguous:
		return "", CapUnchanged, fmt.Errorf("%w: its meaning depends on how the session reads a backslash", ErrCannotCap)
	}
	var spliced strings.Builder
	copied := 0
	for i := range statements {
		limit := &statements[i].limit
		switch {
		case isWithinCap(limit, maxRows):
			continue
		case limit.state == limitUnsupported:
			return "", CapUnchanged, fmt.Errorf("%w: only a SELECT with a constant limit or none can be", ErrCannotCap)
		case limit.state == limitAbsent:
			outcome = CapAdded
		default:
			outcome = max(outcome, CapLowered)
		}
		spliced.WriteString(text[copied:limit.start] + limit.prefix + strconv.FormatInt(maxRows, 10) + limit.suffix)
		copied = limit.end
	}
	if outcome == CapUnchanged {
		return text, CapUnchanged, nil
	}
	capped = spliced.String() + text[copied:]
	if !verifyCap(capped, dialect, maxRows, len(statements)) {
		return "", CapUnchanged, fmt.Errorf("%w: this form of query takes no limit", ErrCannotCap)
	}
	return capped, outcome, nil
}

func isWithinCap(limit *rowLimit, maxRows int64) bool {
	return limit.state == limitNoRows || limit.state == limitConstant && limit.count <= maxRows
}

// verifyCap parses the spliced text, and reports whether it has statementCount statements within maxRows.
func verifyCap(capped string, dialect Dialect, maxRows int64, statementCount int) bool {
	var facts Facts
	statements, isAmbiguous := facts.readStatements(dialect, capped)
	return !facts.IsUnreadable() && !isAmbiguous && len(statements) == statementCount &&
		!slices.ContainsFunc(statements, func(s statement) bool { return !isWithinCap(&s.limit, maxRows) })
}
