package policy

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/rawjson"
)

// A rewriter applies rewrites to a copy of the params of one request.
type rewriter struct {
	request      *Request
	sqlArguments []rules.SQLArgument // those declared for the request's tool
	params       rawjson.Value       // a copy of request.params with the rewrites so far

	changingRules []string            // the rules that changed params
	notices       []string            // for the caller, one sentence for each changed argument
	claimPaths    map[string][]string // by claim name, an argument that holds its value

	hasSetArgument bool // a rewrite other than max_rows changed params
}

// GetRewrittenArguments returns the arguments after the enforced rewrites, or nil if those changed nothing.
// isOnlyCapped reports whether they changed no more than the row limit of a query.
func (v *Verdict) GetRewrittenArguments() (arguments []byte, isOnlyCapped bool) {
	if v.Rewrites == nil {
		return nil, false
	}
	return v.rewriter.params.Get("arguments").Raw(), !v.rewriter.hasSetArgument
}

// applyRewrites returns the result of applying rewrites, which are ordered by phase, to r. It does not modify r.
func (s *Stage) applyRewrites(r *Request, rewrites []rewrite) (*rewriter, *rewriteError) {
	if len(rewrites) > maxRewrites {
		return nil, rewrites[0].newError("the policy has more than %d rewrites for it", maxRewrites)
	}
	w := &rewriter{request: r}
	for _, declared := range s.sqlArguments[r.server] {
		if r.target.kind == FactTool && (declared.Tools == nil || rules.MatchesAnyPattern(declared.Tools, r.target.name)) {
			w.sqlArguments = append(w.sqlArguments, declared)
		}
	}
	rewrites = slices.Clone(rewrites)
	if err := w.resolveRewrites(rewrites); err != nil {
		return nil, err
	}
	w.params, _ = rawjson.Parse(r.params.Raw(), rawjson.Limits{}) // missing params are reported as not an object
	for i := range rewrites {
		next := &rewrites[i]
		if slices.ContainsFunc(rewrites, next.isAboveCap) {
			continue
		}
		notice, err := w.editParams(next)
		if err != nil {
			return nil, err
		}
		if !w.params.IsEdited() {
			continue
		}
		edited, parseErr := rawjson.Parse(w.params.Bytes(), rawjson.Limits{})
		if parseErr != nil {
			return nil, next.newError("its arguments would be nested too deeply")
		}
		w.params, w.hasSetArgument = edited, w.hasSetArgument || next.MaxRows == 0
		w.changingRules = mergeNames(w.changingRules, next.rule)
		if notice != "" {
			w.notices = append(w.notices, notice)
		}
	}
	return w, nil
}

// isAboveCap reports whether other is a lower cap of the same quantity as w.
func (w *rewrite) isAboveCap(other rewrite) bool {
	if w.Max != nil && other.Max != nil {
		return slices.Equal(w.Argument, other.Argument) && parseNumber(other.Max) < parseNumber(w.Max)
	}
	return other.MaxRows > 0 && other.MaxRows < w.MaxRows
}

// resolveRewrites sets the Value of each rewrite that reads a claim, and checks rewrites for conflicts.
func (w *rewriter) resolveRewrites(rewrites []rewrite) *rewriteError {
	for i := range rewrites {
		next := &rewrites[i]
		if next.Claim != "" {
			if err := w.resolveClaim(next); err != nil {
				return err
			}
		}
		for j := range i {
			if err := next.findConflict(&rewrites[j]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *rewriter) resolveClaim(next *rewrite) *rewriteError {
	for _, declared := range w.sqlArguments {
		if slices.EqualFunc(declared.Argument, next.Argument, isEqualFolded) {
			return next.newError("the argument %v holds SQL, so it cannot be taken from a claim", next.Argument)
		}
	}
	encoded := w.request.user.Claims
	if w.request.recordedClaims != nil {
		encoded = w.request.recordedClaims
	}
	claims, _ := rawjson.Parse(encoded, rawjson.Limits{}) // the anonymous user has no claims
	if err := next.resolveClaim(claims); err != nil {
		err.isUndetermined = w.request.recordedClaims != nil
		return err
	}
	if w.claimPaths == nil {
		w.claimPaths = map[string][]string{}
	}
	w.claimPaths[next.Claim] = next.Argument
	return nil
}

// findClaim returns the top-level claim name, or else the value at the dotted path name, as match.has_claim does.
func findClaim(claims rawjson.Value, name string) rawjson.Value {
	if claim := claims.Get(name); claim.Exists() {
		return claim
	}
	return claims.Get(strings.Split(name, ".")...)
}

// editParams adds the edits of next to w.params. It returns the notice that is due if there are any, or "".
func (w *rewriter) editParams(next *rewrite) (notice string, err *rewriteError) {
	if next.MaxRows > 0 {
		return fmt.Sprintf("The gateway limited the query to %d rows (rule %s), so the result may be incomplete.",
			next.MaxRows, next.rule), w.capRows(next)
	}
	edit := argumentEdit{rewrite: next}
	if err := edit.editPath(w.params, append([]string{"arguments"}, next.Argument...)); err != nil {
		return "", err
	}
	switch {
	case next.Max != nil:
		return fmt.Sprintf("The gateway limited the argument %v to %s (rule %s).", next.Argument, next.Max, next.rule), nil
	case next.Claim != "" && !edit.hasReplaced:
		return "", nil
	case next.Claim != "":
		return fmt.Sprintf("The gateway replaced the argument %v with the claim %q of your token (rule %s).",
			next.Argument, next.Claim, next.rule), nil
	case next.Value.Kind() == jsontext.KindTrue, next.Value.Kind() == jsontext.KindFalse, next.Value.Kind() == jsontext.KindNumber:
		return fmt.Sprintf("The gateway set the argument %v to %s (rule %s).", next.Argument, next.Value, next.rule), nil
	}
	// A string or a structure is omitted, because the policy may hold values that the caller must not read.
	return fmt.Sprintf("The gateway set the argument %v (rule %s).", next.Argument, next.rule), nil
}

// An argumentEdit applies one rewrite to each value at its path.
type argumentEdit struct {
	*rewrite
	hasReplaced bool // a value of the caller was replaced
}

// editPath edits the value at path below parent. It descends into arrays and creates missing objects.
func (e *argumentEdit) editPath(parent rawjson.Value, path []string) *rewriteError {
	if parent.Kind() != rawjson.Object {
		return e.newError("the argument %v is inside a value that is not an object", e.Argument)
	}
	for key := range parent.Members() {
		// A server that ignores letter case could read this key instead of the rewritten one.
		if !key.EqualsString(path[0]) && isEqualFolded(key.Str(), path[0]) {
			return e.newError("a key of the argument %v is written in another letter case", e.Argument)
		}
	}
	value := parent.Get(path[0])
	switch {
	case !value.Exists() || value.Kind() == rawjson.Null && (len(path) > 1 || e.Max != nil):
		parent.Set(path[0], e.buildNestedValue(path[1:]))
	case len(path) == 1:
		return e.editValue(value)
	case value.Kind() == rawjson.Array && len(path) <= len(e.Argument): // params.arguments itself must be an object
		return e.editElements(value, path[1:])
	default:
		return e.editPath(value, path[1:])
	}
	return nil
}

// editElements edits the value at path below each element of array. An empty array is an error, because the call
// would run without the argument.
func (e *argumentEdit) editElements(array rawjson.Value, path []string) *rewriteError {
	isEmpty := true
	for item := range array.Elements() {
		isEmpty = false
		if err := e.editPath(item, path); err != nil {
			return err
		}
	}
	if isEmpty {
		return e.newError("the argument %v is inside an empty list", e.Argument)
	}
	return nil
}

// buildNestedValue returns the new value inside one object for each key of path.
func (e *argumentEdit) buildNestedValue(path []string) []byte {
	value := []byte(e.Value)
	if e.Max != nil {
		value = e.Max
	}
	for _, key := range slices.Backward(path) {
		value = fmt.Appendf(nil, "{%s:%s}", rawjson.Quote(key), value)
	}
	return value
}

func (e *argumentEdit) editValue(value rawjson.Value) *rewriteError {
	if e.Max == nil {
		if !IsEqualJSON(value.Raw(), e.Value) {
			value.Replace(e.Value)
			e.hasReplaced = true
		}
		return nil
	}
	number, maximum := parseNumber(value.Raw()), parseNumber(e.Max)
	switch {
	case value.Kind() != rawjson.Number:
		return e.newError("the argument %v must be a number, so that it can be capped at %s", e.Argument, e.Max)
	case number < 0 && maximum >= 0: // many servers read a negative limit as "unlimited"
		return e.newError("the argument %v is capped at %s and must not be negative", e.Argument, e.Max)
	case number >= maximum && !bytes.Equal(value.Raw(), e.Max): // a greater number can round to maximum
		value.Replace(e.Max)
	}
	return nil
}

// capRows limits each query in the declared SQL arguments to next.MaxRows.
func (w *rewriter) capRows(next *rewrite) (err *rewriteError) {
	arguments := w.params.Get("arguments")
	if arguments.Kind() == rawjson.Null {
		arguments = rawjson.Value{}
	}
	isRequired, isFound := false, false
	for _, declared := range w.sqlArguments {
		isRequired = isRequired || declared.Tools != nil
		isAmbiguous := visitPath(arguments, declared.Argument, func(value rawjson.Value) {
			isFound = true
			if err == nil {
				err = capQueries(next, declared.Dialect, value)
			}
		})
		if isAmbiguous {
			return next.newError("the SQL argument %v is in another letter case or inside a value that is not an object",
				argumentPath(declared.Argument))
		}
	}
	if isRequired && !isFound {
		return next.newError("the SQL argument %v is missing, so its rows cannot be capped", argumentPath(w.sqlArguments[0].Argument))
	}
	return err
}

// capQueries caps the SQL in value, which is a string or an array of them.
func capQueries(next *rewrite, dialect sql.Dialect, value rawjson.Value) *rewriteError {
	switch value.Kind() {
	case rawjson.String:
		capped, outcome, err := sql.CapRows(value.Str(), dialect, next.MaxRows)
		if err != nil {
			return next.newError("a query may return at most %d rows, and %v", next.MaxRows, err)
		}
		if outcome != sql.CapUnchanged {
			value.Replace(rawjson.Quote(capped))
		}
	case rawjson.Array:
		for item := range value.Elements() {
			if err := capQueries(next, dialect, item); err != nil {
				return err
			}
		}
	default:
		return next.newError("the SQL argument is not a string, so its rows cannot be capped")
	}
	return nil
}

func isEqualFolded(a, b string) bool { return bytes.Equal(foldCase([]byte(a)), foldCase([]byte(b))) }

// mergeNames returns the sorted union of names and more, or nil if both are empty. It modifies neither.
func mergeNames(names []string, more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, more))))
}
