package cli

import (
	"context"
	"encoding/json"
	"log/slog"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/dryrun"
	"mcp-guardian/internal/policy"
)

// A policyCase is a request and its expected decision.
type policyCase struct {
	config.Pos `json:"-"`
	dryrun.Request

	Expect    config.Action `yaml:"expect" json:"expect"`
	Rule      string        `yaml:"rule" json:"rule,omitempty"`
	WouldDeny []string      `yaml:"would-deny" json:"would-deny,omitempty"`

	// NotRule names a YAML rule that must not match. Expect is then optional, so that the case holds under any
	// default action.
	NotRule string `yaml:"not-rule" json:"not-rule,omitempty"`

	// ForwardedArguments are the arguments that the server is expected to receive.
	ForwardedArguments json.RawMessage `yaml:"forwarded-arguments" json:"forwarded-arguments,omitempty"`
	WouldRewrite       []string        `yaml:"would-rewrite" json:"would-rewrite,omitempty"`
}

// A policyEvaluator is a dry-run evaluator with the configuration and policy that it was loaded from.
type policyEvaluator struct {
	*dryrun.Evaluator
	cfg    *config.Config
	policy *policy.Stage
}

func (e *commandEnv) loadPolicyEvaluator(ctx context.Context) (r *policyEvaluator, err error) {
	r = &policyEvaluator{}
	if r.cfg, r.policy, err = e.loadPolicy(ctx); err != nil {
		return nil, err
	}
	lock, err := pin.LoadForConfig(r.cfg)
	if err != nil {
		return nil, err
	}
	r.policy.SetLock(lock)
	r.Evaluator, err = dryrun.New(r.cfg, r.policy, lock, slog.New(slog.NewTextHandler(e.stderr, nil)))
	return r, err
}
