package dryrun

import (
	"context"
	"slices"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/approval"
	"mcp-guardian/internal/policy"
)

// ExplainAtGateway is Explain with the settings that a running gateway applies besides the policy: sign-in and
// scopes as verifier has them, disabled servers, observe-only and approvals.max-size.
func (e *Evaluator) ExplainAtGateway(
	ctx context.Context, verifier *auth.Verifier, request *Request, message []byte,
) (*policy.Explanation, error) {
	call, err := request.newCall(e.cfg)
	if err != nil {
		return nil, err
	}
	server := e.cfg.Servers[call.Server]
	if server != nil && !server.Enabled {
		return e.explainRefusal(chain.NewDenial("disabled-server", "There is no server with this id, or it is disabled.")), nil
	}
	if message := verifier.ExplainRejection(call.User, server); message != "" {
		return e.explainRefusal(chain.NewDenial("sign-in", message)), nil
	}
	explanation, err := e.explainCall(ctx, call, request, message)
	switch {
	case err != nil:
		return nil, err
	case e.cfg.ObserveOnly && isObservable(explanation):
		convertToObservation(explanation)
	case explanation.Action == config.Approve:
		if explanation.RewrittenArguments != nil {
			call.Message.Params.Set("arguments", explanation.RewrittenArguments)
			if err := call.Message.CommitEdits(); err != nil {
				return nil, err
			}
		}
		if message := approval.ExplainSizeLimit(&e.cfg.Approvals, call.Message.Params); message != "" {
			explanation.Action, explanation.Message = config.Deny, message
		}
	}
	return explanation, nil
}

// isObservable reports whether explanation is from a stage that observe-only suspends.
func isObservable(explanation *policy.Explanation) bool {
	return explanation.Rule != invalidRequestRule && explanation.Rule != chain.DenyWebhook().Rule
}

// convertToObservation changes explanation to the result under observe-only.
func convertToObservation(x *policy.Explanation) {
	observed := policy.Verdict{Action: config.Allow, WouldDeny: x.WouldDeny, WouldRewrite: slices.Concat(x.WouldRewrite, x.Rewrites)}
	observed.Rule = "observe-only"
	if x.Action != config.Allow {
		observed.WouldDeny = append(observed.WouldDeny, x.Rule)
	}
	*x = policy.Explanation{Verdict: observed, Revision: x.Revision, Input: x.Input, Rules: x.Rules}
}
