package policy

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	// maxRewrites bounds the rewrites of one call, each of which copies its params.
	maxRewrites = 64
	// rewriteCopyCount is the number of copies of params that can be live while rewrites are applied.
	rewriteCopyCount = 4
	// maxRewriteDepth bounds the keys in the path of a rewritten argument.
	maxRewriteDepth = 16
)

// A rewrite is one change to a call. Exactly one of Value, Claim, Max and MaxRows is set.
type rewrite struct {
	Argument argumentPath   `json:"argument"` // nil with MaxRows
	Value    jsontext.Value `json:"value"`
	Claim    string         `json:"claim"`
	Max      jsontext.Value `json:"max"`
	MaxRows  int64          `json:"max_rows"`

	rule     string
	isShadow bool
}

// An argumentPath is the keys of an argument. In Rego it is an array of keys, or a string as in a YAML rule.
type argumentPath []string

// UnmarshalJSON implements json.Unmarshaler.
func (p *argumentPath) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*config.ArgumentPath)(p))
	}
	return json.Unmarshal(data, (*[]string)(p))
}

func (p argumentPath) String() string { return strconv.Quote(config.ArgumentPath(p).String()) }

// parseRewrites converts the elements of data.guardian.rewrites, in the order in which they apply: values and claims,
// then caps of arguments, then caps of rows. It skips a malformed rewrite in shadow mode, and adds its rule to invalid.
func parseRewrites(elements []*ast.Term) (all []rewrite, invalid []string, _ *Failure) {
	for _, element := range elements {
		rule := formatValue(getMember(element.Value, "rule"))
		isShadow := formatValue(getMember(element.Value, "mode")) == string(config.Shadow)
		changes, _ := getMember(element.Value, "changes").(*ast.Array)
		for i := 0; changes != nil && i < changes.Len(); i++ {
			w := rewrite{rule: rule, isShadow: isShadow}
			switch isValid := w.parseChange(changes.Elem(i)); {
			case isValid:
				all = append(all, w)
			case isShadow:
				invalid = append(invalid, rule)
			default:
				return nil, nil, &Failure{Code: "a rewrite of the rule " + rule +
					` is not like {"max_rows": 100}, or {"argument": "limit"} with one of "value", "claim" and "max"`}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b rewrite) int { return a.getPhase() - b.getPhase() })
	return all, invalid, nil
}

// parseChange decodes change into w, and reports whether it is a valid rewrite.
func (w *rewrite) parseChange(change *ast.Term) bool {
	object, isObject := change.Value.(ast.Object)
	encoded, err := encodeTerm(change)
	if !isObject || err != nil || json.Unmarshal(encoded, w, json.RejectUnknownMembers(true)) != nil {
		return false
	}
	if w.MaxRows > 0 {
		return object.Len() == 1
	}
	hasOperation := w.Value != nil || w.Claim != "" || w.Max.Kind() == jsontext.KindNumber
	return object.Len() == 2 && hasOperation && len(w.Argument) > 0 && len(w.Argument) <= maxRewriteDepth
}

func (w *rewrite) getPhase() int {
	switch {
	case w.MaxRows > 0:
		return 2
	case w.Max != nil:
		return 1
	}
	return 0
}

// A rewriteError is the reason why a rule's rewrite cannot be applied. Its text is shown to the caller.
type rewriteError struct {
	rule, reason string
	// isUndetermined is true if a replay lacks the claim that the rewrite reads.
	isUndetermined bool
}

func (w *rewrite) newError(format string, args ...any) *rewriteError {
	return &rewriteError{rule: w.rule, reason: fmt.Sprintf(format, args...)}
}

// resolveClaim sets w.Value to the value of w.Claim in claims.
func (w *rewrite) resolveClaim(claims rawjson.Value) *rewriteError {
	claim := findClaim(claims, w.Claim)
	// An object could be read as a query operator, and an empty value as "no filter".
	isUsable := isNonEmptyScalar(claim)
	for item := range claim.Elements() {
		isUsable = isNonEmptyScalar(item)
		if !isUsable {
			break
		}
	}
	if !isUsable {
		return w.newError("the argument %v is taken from the claim %q, which is missing from the token, empty or an object",
			w.Argument, w.Claim)
	}
	w.Value = claim.Raw()
	return nil
}

func isNonEmptyScalar(v rawjson.Value) bool {
	return v.Kind() == rawjson.Number || v.Kind() == rawjson.Bool || v.Str() != ""
}

// findConflict returns an error if w and other cannot both hold. Both must have their claims resolved.
func (w *rewrite) findConflict(other *rewrite) *rewriteError {
	if w.MaxRows > 0 || other.MaxRows > 0 {
		return nil
	}
	for i := range min(len(w.Argument), len(other.Argument)) {
		if !isEqualFolded(w.Argument[i], other.Argument[i]) {
			return nil
		}
	}
	if slices.Equal(w.Argument, other.Argument) && w.isCompatible(other) {
		return nil
	}
	return w.newError("the rewrites of the rules %s and %s conflict in the argument %v", other.rule, w.rule, w.Argument)
}

// isCompatible reports whether one value of an argument satisfies both w and earlier, whose phase is not later.
func (w *rewrite) isCompatible(earlier *rewrite) bool {
	switch {
	case earlier.Max != nil:
		return true
	case w.Max != nil:
		return earlier.Value.Kind() == jsontext.KindNumber && parseNumber(earlier.Value) <= parseNumber(w.Max)
	}
	return IsEqualJSON(w.Value, earlier.Value)
}

// IsEqualJSON reports whether a and b are valid JSON and equal, regardless of key order, whitespace and escapes.
func IsEqualJSON(a, b []byte) bool {
	// Numbers are compared as text, because servers parse 1, 1.0 and 1e0 differently.
	x, y := jsontext.Value(slices.Clone(a)), jsontext.Value(slices.Clone(b))
	sorted := jsontext.ReorderRawObjects(true)
	return x.Format(sorted) == nil && y.Format(sorted) == nil && string(x) == string(y)
}

// parseNumber returns the value of a JSON number, or an infinity if it is out of range.
func parseNumber(raw []byte) float64 {
	number, _ := strconv.ParseFloat(string(raw), 64)
	return number
}
