package policy

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/policytest"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/mcp"
)

// These property tests compare the generated Rego with a reference implementation in Go, on random rules and calls.

func decideByReference(p *config.Policy, c policytest.GeneratedCall) string {
	first, shadowed, objected := map[config.Action]string{}, []string(nil), false
	admitted := p.DefaultAction == "ALLOW" || mcp.IsControlMethod(c.Method)
	for _, rule := range p.Rules {
		switch {
		case !matchesRule(c, &rule), rule.Action == config.Limit:
		case rule.Action == config.Allow:
			admitted = admitted || rule.Mode != config.Shadow
		case rule.Mode == config.Shadow || rule.Mode == "" && p.Mode == config.Shadow:
			objected, shadowed = true, append(shadowed, rule.Name)
		case first[rule.Action] == "":
			objected, first[rule.Action] = true, rule.Name
		}
	}
	if c.Facts.Pin == chain.PinNew && p.Mode == config.Shadow {
		objected, shadowed = true, append(shadowed, "pinned-tools")
	} else if c.Facts.Pin == chain.PinNew && first[config.Deny] == "" {
		first[config.Deny] = "pinned-tools"
	}
	actual := "allow"
	switch {
	case first[config.Deny] != "":
		actual = "deny " + first[config.Deny]
	case first[config.Approve] != "":
		actual = "approve " + first[config.Approve]
	case !admitted && p.Mode != config.Shadow:
		actual = "deny default-action"
	case !admitted && !objected:
		shadowed = []string{"default-action"}
	}
	slices.Sort(shadowed)
	if shadowed != nil {
		actual += fmt.Sprint(" ", shadowed)
	}
	return actual
}

func matchesAnyGlob(patterns []config.Glob, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern config.Glob) bool {
		matched, _ := path.Match(strings.ReplaceAll(string(pattern), "/", "|"), strings.ReplaceAll(name, "/", "|"))
		return matched
	})
}

func hasCommonElement(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

func matchesRule(c policytest.GeneratedCall, r *config.Rule) bool {
	var findings []string
	for _, f := range c.Scan.Request {
		findings = append(findings, f.Detector)
	}
	allow := r.Action == config.Allow
	return !slices.Contains([]bool{
		r.Servers == nil || matchesAnyGlob(r.Servers, c.Server),
		r.Methods == nil || matchesAnyGlob(r.Methods, c.Method),
		r.Tools == nil || c.Tool != "" && matchesAnyGlob(r.Tools, c.Tool),
		r.Users == nil || matchesAnyGlob(r.Users, c.User.ID),
		r.OnlyRoles == nil || hasCommonElement(r.OnlyRoles, c.User.Roles),
		!hasCommonElement(r.ExemptRoles, c.User.Roles),
		r.Labels == nil || hasCommonElement(r.Labels, c.Facts.Labels),
		r.Pin == nil || slices.Contains(r.Pin, config.PinState(c.Facts.Pin)),
		r.Findings == nil || hasCommonElement(r.Findings, findings),
		r.Keywords == nil || containsKeyword(c, r, allow),
		r.Arguments == nil || matchesArgumentCondition(c, &r.Arguments[0], allow),
		r.SQL == nil || matchesSQLCondition(c, r.SQL, allow),
	}, false)
}

type missingValue struct{}

// collectValues returns the values at keys below value, with nil for an ambiguous path.
func collectValues(value any, keys []string) (values []any) {
	parent, isObject := value.(map[string]any)
	switch {
	case len(keys) == 0, value == missingValue{}:
		return []any{value}
	case !isObject:
		return []any{nil}
	}
	if _, variant := parent[strings.ToUpper(keys[0])]; variant {
		return []any{nil}
	}
	child, found := parent[keys[0]]
	if !found {
		child = missingValue{}
	}
	children, isList := child.([]any)
	if !isList {
		children = []any{child}
	}
	for _, child := range children {
		values = append(values, collectValues(child, keys[1:])...)
	}
	return values
}

func containsKeyword(c policytest.GeneratedCall, r *config.Rule, allow bool) bool {
	searched, isAmbiguous := []any{c.Tool, c.Arguments}, false
	if r.InArguments != nil {
		searched = nil
		for _, keys := range r.InArguments {
			searched, isAmbiguous = append(searched, c.Arguments[keys[0]]), isAmbiguous || slices.Contains(collectValues(c.Arguments, keys), nil)
		}
	}
	if isAmbiguous {
		return !allow
	}
	return slices.ContainsFunc(r.Keywords, func(k string) bool {
		pattern := regexp.QuoteMeta(k)
		if r.Match != config.Substring && (k == "drop" || k == "file") {
			pattern = "[^a-z]" + pattern + "[^a-z]"
		}
		return regexp.MustCompile("(?i)" + pattern).MatchString(fmt.Sprint(searched))
	})
}

func matchesArgumentCondition(c policytest.GeneratedCall, test *config.ArgumentCondition, allow bool) bool {
	some, all, count := false, true, 0
	for _, keys := range test.Path {
		values := collectValues(c.Arguments, keys)
		if len(values) == 1 && values[0] == (missingValue{}) {
			continue
		}
		for _, value := range values {
			holds, isComparable := evaluateCondition(test, value)
			some, all, count = some || value != missingValue{} && (holds || !isComparable), all && holds && isComparable, count+1
		}
	}
	return allow && all && count > 0 || !allow && some
}

func evaluateCondition(test *config.ArgumentCondition, value any) (holds, isComparable bool) {
	holds, isComparable = true, true
	part := func(given, rightType, passes bool) {
		holds, isComparable = holds && (!given || passes), isComparable && (!given || rightType)
	}
	text, isText := value.(string)
	number, isNumber := value.(float64)
	_, isBool := value.(bool)
	inside := func(directory string) bool { return strings.HasPrefix(path.Clean(text)+"/", directory+"/") }
	part(test.Equals != nil, isText || isNumber, text == "drop" || number == 5)
	part(test.NotEquals != nil, isBool, value != true)
	part(test.Regex != nil, isText, strings.HasPrefix(text, `a"`) || strings.HasSuffix(text, "op"))
	part(test.NotRegex != nil, isText, !strings.HasPrefix(text, "/"))
	part(test.Min != "", isNumber, number >= 1)
	part(test.Max != "", isNumber, number <= 5)
	part(test.Above != "", isNumber, number > 1)
	part(test.Below != "", isNumber, number < 5.5)
	part(test.Inside != nil, path.IsAbs(text), inside("/srv"))
	part(test.Outside != nil, path.IsAbs(text), !inside("/srv") && !inside("/tmp"))
	return holds, isComparable
}

func matchesSQLCondition(c policytest.GeneratedCall, test *config.SQLCondition, allow bool) bool {
	if c.Server != "db" || c.Tool != "query" {
		return false
	}
	var facts sql.Facts
	src, isText := c.Arguments["sql"].(string)
	facts.Read(sql.Postgres, src)
	if !isText || slices.Contains(facts.Statements(), sql.Unreadable) {
		return !allow
	}
	quantify := func(given bool, items []string, passes func(string) bool) bool {
		if allow {
			return !given || !slices.ContainsFunc(items, func(item string) bool { return !passes(item) })
		}
		return !given || slices.ContainsFunc(items, passes)
	}
	return src != "" &&
		quantify(test.Statements != nil || test.NotStatements != nil, facts.Statements(), func(kind string) bool {
			return (test.Statements == nil || slices.Contains(test.Statements, kind)) && !slices.Contains(test.NotStatements, kind)
		}) &&
		quantify(test.Functions != nil || test.NotFunctions != nil, facts.Functions(), func(name string) bool {
			return (test.Functions == nil || matchesAnyGlob(test.Functions, name)) && !matchesAnyGlob(test.NotFunctions, name)
		})
}

func TestGeneratedRegoMatchesReferenceImplementation(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := newStage(t, policytest.DrawPolicy(r))
		for range 30 {
			c := policytest.DrawCall(r)
			if actual, expected := policytest.GetOutcome(t, s, c.Call), decideByReference(&s.cfg.Policy, c); actual != expected {
				r.Fatalf("%s on %s: got %q, expected %q", c.Message.Root.Raw(), c.Server, actual, expected)
			}
			for _, rule := range s.cfg.Policy.Rules {
				counts := rule.Action == config.Limit && matchesRule(c, &rule) && (rule.Methods != nil || !mcp.IsControlMethod(c.Method)) && !c.Decision.Blocked
				if slices.ContainsFunc(c.Decision.Limits, func(l chain.Limit) bool { return l.Rule == rule.Name }) != counts {
					r.Fatalf("%s has the limits %v", c.Message.Root.Raw(), c.Decision.Limits)
				}
				if d := c.Decision; d.Approval && d.Rule == rule.Name && d.Reason != strings.TrimSpace(rule.Description) {
					r.Fatalf("the reason is %q, not %q", d.Reason, rule.Description)
				}
			}
		}
	})
}

func TestExportedPolicyReturnsSameVerdicts(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := newStage(t, policytest.DrawPolicy(r))
		exported, err := s.ExportFiles()
		if err != nil {
			r.Fatal(err)
		}
		var files []string
		for _, file := range exported {
			files = append(files, "build/"+file.Name, file.Text)
		}
		compiled := newStage(t, "paths: build", files...)
		if compiled.Revision() != s.Revision() {
			r.Fatalf("the revision %s became %s", s.Revision(), compiled.Revision())
		}
		for range 10 {
			if c := policytest.DrawCall(r); policytest.GetOutcome(t, compiled, c.Call) != policytest.GetOutcome(t, s, c.Call) {
				r.Fatalf("they differ on %s", c.Message.Root.Raw())
			}
		}
	})
}

func TestHiddenToolIsNeverAllowed(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := newStage(t, policytest.DrawPolicy(r))
		for range 15 {
			c := policytest.DrawCall(r)
			c.Facts.Pinned = c.Facts.Pin != ""
			if c.Facts.Pinned {
				c.Facts.Pin = chain.PinLocked // the pin stage filters tools in other states
			}
			if c.Tool != "" && listVisibleNames(t, s, c.Call, "tools", "name", c.Tool) == "" && !strings.HasPrefix(policytest.GetOutcome(t, s, c.Call), "deny") {
				r.Fatalf("%s passes, and its tool is hidden by\n%s", c.Message.Root.Raw(), rules.GenerateRego(&s.cfg.Policy))
			}
		}
	})
}
