package policy

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
)

// maxQuotedNameLength bounds a caller-supplied name in the text of a failed condition, in characters.
const maxQuotedNameLength = 128

// A RuleResult says whether a YAML rule matches a request.
type RuleResult struct {
	Rule   string        `json:"rule"`
	Action config.Action `json:"action"`
	// Condition is the key of the rule's first failed condition, and Reason its description. Both are "" for a match.
	Condition string `json:"failedCondition,omitempty"`
	Reason    string `json:"reason,omitempty"`
}

// A conditionCache holds the checklists of a policy, and compiles their queries on first use.
type conditionCache struct {
	getChecklists func() []rules.Checklist
	queries       sync.Map // from Rego text to ast.Body; bounded by the size of the policy
}

// A conditionChecker evaluates conditions for one request.
type conditionChecker struct {
	stage   *Stage
	input   *ast.Term
	now     time.Time
	results map[string]bool // by query text, for input
}

func (s *Stage) newConditionChecker(input *ast.Term, now time.Time) *conditionChecker {
	return &conditionChecker{stage: s, input: input, now: now, results: map[string]bool{}}
}

// explainDefaultDenial adds to v, if the default action denied r, the failed condition of the nearest ALLOW rule.
// It ignores the rules that are for other callers, so that the message does not reveal them.
func (s *Stage) explainDefaultDenial(ctx context.Context, v *Verdict, r *Request, now time.Time) {
	if v.Action != config.Deny || v.Rule != rules.DefaultRule {
		return
	}
	checker := s.newConditionChecker(s.BuildInput(r, s.dependencies.Facts), now)
	var nearest *rules.Condition
	for _, checklist := range s.conditions.getChecklists() {
		if checklist.Action != config.Allow || checklist.IsShadow || len(checklist.Conditions) == 0 {
			continue
		}
		if last := &checklist.Conditions[len(checklist.Conditions)-1]; nearest != nil && last.Rank() <= nearest.Rank() {
			continue // it cannot be nearer
		}
		failed := checker.findFailedCondition(ctx, checklist.Conditions)
		if failed != nil && !failed.IsAboutCaller() && (nearest == nil || failed.Rank() > nearest.Rank()) {
			nearest = failed
		}
	}
	if nearest != nil {
		v.Message += ": " + checker.describeFailure(ctx, nearest, config.Allow)
	}
}

// listRuleResults returns the result of each YAML rule for input, which must have every fact.
func (s *Stage) listRuleResults(ctx context.Context, input *ast.Term, now time.Time) (results []RuleResult) {
	checker := s.newConditionChecker(input, now)
	for _, checklist := range s.conditions.getChecklists() {
		result := RuleResult{Rule: checklist.Rule, Action: checklist.Action}
		if failed := checker.findFailedCondition(ctx, checklist.Conditions); failed != nil {
			result.Condition, result.Reason = failed.Key, checker.describeFailure(ctx, failed, checklist.Action)
		}
		results = append(results, result)
	}
	return results
}

// findFailedCondition returns the first of conditions that does not hold, or nil.
func (c *conditionChecker) findFailedCondition(ctx context.Context, conditions []rules.Condition) *rules.Condition {
	for i := range conditions {
		if !c.isSatisfied(ctx, &conditions[i]) {
			return &conditions[i]
		}
	}
	return nil
}

// isSatisfied reports whether one of the queries of condition is true. A query that fails is false.
func (c *conditionChecker) isSatisfied(ctx context.Context, condition *rules.Condition) bool {
	for _, text := range condition.Queries {
		isTrue, isKnown := c.results[text]
		if !isKnown {
			query := c.stage.compileCondition(text)
			ev := &evaluation{input: wrapInput(c.input), now: c.now, deadline: time.Now().Add(c.stage.timeout)}
			value, failure := c.stage.evaluateQuery(ctx, query, ev)
			isTrue = value != nil && failure == nil
			c.results[text] = isTrue
		}
		if isTrue {
			return true
		}
	}
	return false
}

// compileCondition returns the compiled form of a query in a Condition. An invalid one is never true.
func (s *Stage) compileCondition(text string) ast.Body {
	if query, isCached := s.conditions.queries.Load(text); isCached {
		return query.(ast.Body)
	}
	scope := ast.NewQueryContext().WithPackage(&ast.Package{Path: ast.MustParseRef("data.guardian")}).
		WithImports([]*ast.Import{{Path: ast.MustParseTerm("data.guardian.match")}})
	// In a comprehension a false expression makes the body undefined, as it does in a rule.
	query, err := ast.ParseBody("[true | " + text + "\n][0]")
	if err == nil {
		query, err = s.compiler.QueryCompiler().WithContext(scope).Compile(query)
	}
	if err != nil {
		query = ast.NewBody(ast.NewExpr(ast.InternedTerm(false)))
	}
	s.conditions.queries.Store(text, query)
	return query
}

// describeFailure returns why condition, of a rule with action, does not hold.
func (c *conditionChecker) describeFailure(ctx context.Context, condition *rules.Condition, action config.Action) string {
	if action != config.Allow {
		return "it matches only if " + condition.Requirement
	}
	if !strings.HasPrefix(condition.Key, "sql.") {
		if value := getMember(c.input.Value, condition.Field); value != nil {
			return fmt.Sprintf("%s %.*q is not allowed", condition.Field, maxQuotedNameLength, formatValue(value))
		}
	} else if name := c.findRejectedElement(ctx, condition); name != "" {
		return describeRejectedSQL(condition, name)
	}
	return "it is allowed only if " + condition.Requirement
}

func describeRejectedSQL(condition *rules.Condition, name string) string {
	if name == "*" || name == "*.*" {
		return "the tables that the SQL reads cannot be determined"
	}
	hint := ""
	if condition.Field == "columns" && strings.HasSuffix(name, ".*") {
		hint = "; name the columns instead of *"
		if condition.Pattern != "" {
			name = condition.Pattern
		}
	}
	return fmt.Sprintf("%s %.*s is not allowed%s", strings.TrimSuffix(condition.Field, "s"), maxQuotedNameLength, name, hint)
}

// findRejectedElement returns the first element of the list condition.Field in input.sql for which condition does not
// hold, or "". It evaluates the condition on halves of the list.
func (c *conditionChecker) findRejectedElement(ctx context.Context, condition *rules.Condition) string {
	facts, _ := getMember(c.input.Value, "sql").(ast.Object)
	list, _ := getMember(facts, condition.Field).(*ast.Array)
	if list == nil || list.Len() == 0 {
		return ""
	}
	for list.Len() > 1 {
		half := list.Slice(0, list.Len()/2)
		trial := ast.NewObject()
		facts.Foreach(trial.Insert)
		trial.Insert(newStringTerm(condition.Field), ast.NewTerm(half))
		input := ast.ObjectTerm(ast.Item(newStringTerm("sql"), ast.NewTerm(trial)))
		if c.stage.newConditionChecker(input, c.now).isSatisfied(ctx, condition) {
			half = list.Slice(list.Len()/2, list.Len())
		}
		list = half
	}
	return formatValue(list.Elem(0).Value)
}
