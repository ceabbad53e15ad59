package policy

import (
	"fmt"
	"path/filepath"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
)

// A Verdict is the result of a policy evaluation. Only Action ALLOW forwards a request without approval.
type Verdict struct {
	Action    config.Action `json:"action"`
	Rule      string        `json:"rule,omitempty"`
	Message   string        `json:"message,omitempty"`
	WouldDeny []string      `json:"wouldDeny,omitempty"` // the rules in shadow mode that matched
	Failure   *Failure      `json:"failure,omitempty"`
	Limits    []chain.Limit `json:"limits,omitempty"`

	Rewrites     []string  `json:"rewrites,omitempty"`     // the rules that changed the request
	WouldRewrite []string  `json:"wouldRewrite,omitempty"` // the rules in shadow mode that would have changed it
	rewriter     *rewriter // the result of the enforced rewrites, or nil
}

// A Failure is an evaluation error. It omits OPA's error message, which can quote the input.
type Failure struct {
	Code string `json:"code"`
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (f *Failure) Error() string {
	if f.File == "" {
		return f.Code
	}
	return fmt.Sprintf("%s at %s:%d", f.Code, f.File, f.Line)
}

func newFailureVerdict(f *Failure, rule string) Verdict {
	shown := *f
	if shown.File != "" {
		shown.File = filepath.Base(f.File)
	}
	return Verdict{Action: config.Deny, Rule: rule, Message: "The policy could not decide this request: " + shown.Error(), Failure: f}
}

// parseVerdict converts the value of data.guardian.decision. A value without a boolean "allow" is a failure.
func parseVerdict(value ast.Value) Verdict {
	decision, _ := value.(ast.Object)
	get := func(key string) ast.Value { return getMember(value, key) }
	allow, defined := get("allow").(ast.Boolean)
	if !defined {
		return newFailureVerdict(&Failure{Code: "the decision is undefined"}, rules.ErrorRule)
	}
	v := Verdict{Action: config.Allow}
	if decision.Len() > 1 {
		v.WouldDeny = formatSetElements(get("would_deny"))
	}
	if !allow {
		v.Action, v.Rule, v.Message = config.Deny, formatValue(get("rule")), formatValue(get("message"))
		if formatValue(get("action")) == string(config.Approve) {
			v.Action = config.Approve
		}
	}
	return v
}

// formatValue returns value as a string. For an object with a "msg" key, as in Conftest rules, it returns that
// message.
func formatValue(value ast.Value) string {
	switch v := value.(type) {
	case nil:
		return ""
	case ast.String:
		return string(v)
	case ast.Object:
		if msg := v.Get(newStringTerm("msg")); msg != nil {
			return formatValue(msg.Value)
		}
	}
	return value.String()
}

func formatSetElements(value ast.Value) (all []string) {
	if set, ok := value.(ast.Set); ok {
		set.Foreach(func(name *ast.Term) { all = append(all, formatValue(name.Value)) })
	}
	return all
}
