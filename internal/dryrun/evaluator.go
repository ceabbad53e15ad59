// Package dryrun runs a request through the chain up to the policy decision, for the policy commands and the
// console. It calls no server and changes no state, so the task, approval, rate limit and audit stages do not run.
package dryrun

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/dlp"
	"mcp-guardian/internal/keyring"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/replay"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// invalidRequestRule is Explanation.Rule for a message that the gateway rejects before the chain.
const invalidRequestRule = "invalid-request"

// An Evaluator decides requests with one configuration, policy and lock file.
type Evaluator struct {
	cfg    *config.Config
	dlp    *dlp.Stage
	policy *policy.Stage
	lock   *pin.Lock
	log    *slog.Logger
}

// New returns an Evaluator. lock is nil if no tools are pinned, and log receives the errors of stages.
// The DLP stage has an ephemeral key, so a dry run cannot restore the values of a gateway's tokens.
func New(cfg *config.Config, policyStage *policy.Stage, lock *pin.Lock, log *slog.Logger) (*Evaluator, error) {
	dlpStage, err := dlp.New(cfg, keyring.NewEphemeral())
	if err != nil {
		return nil, err
	}
	return &Evaluator{cfg: cfg, dlp: dlpStage, policy: policyStage, lock: lock, log: log}, nil
}

// ExplainMessage validates message and runs it through the chain, with the server, user and facts of request.
// A refusal before the policy stage is returned as a DENY without input.
func (e *Evaluator) ExplainMessage(ctx context.Context, request *Request, message []byte) (*policy.Explanation, error) {
	call, err := request.newCall(e.cfg)
	if err != nil {
		return nil, err
	}
	return e.explainCall(ctx, call, request, message)
}

// explainCall is Explain for a call from request.newCall. It sets call.Message.
func (e *Evaluator) explainCall(ctx context.Context, call *chain.Call, request *Request, message []byte) (_ *policy.Explanation, err error) {
	call.Message, err = jsonrpc.ParseStrict(message, e.cfg.Limits.RequestParseLimits())
	if call.Message == nil || call.Message.Kind == 0 {
		return nil, err
	}
	if err == nil {
		err = mcp.CheckUnambiguous(call.Message)
	}
	if err != nil {
		return e.explainRefusal(chain.NewDenial(invalidRequestRule, err.Error())), nil
	}
	call.Method = call.Message.Method
	if call.Method == mcp.CallTool {
		call.Tool = call.Message.Params.Get("name").Str()
	}
	server := e.cfg.Servers[call.Server]
	if mcp.RequestsWebhook(call.Message) && (server == nil || !server.AllowWebhooks) {
		return e.explainRefusal(chain.DenyWebhook()), nil
	}

	explainer := &explainStage{policy: e.policy, evaluationTime: cmp.Or(request.Time, time.Now())}
	explainer.response, err = request.parseResponse(e.policy)
	if err != nil {
		return nil, err
	}
	refusal := e.runChain(ctx, call, e.dlp, &factStage{request: request, lock: e.lock}, explainer)
	switch {
	case refusal == nil:
		return explainer.explanation, explainer.err
	case refusal.Code == chain.CodeInternal:
		return nil, errors.New(refusal.Message)
	}
	return e.explainRefusal(refusal), nil
}

// ScanCall implements replay.ScanFunc: it returns the DLP findings in the params of a recorded call.
func (e *Evaluator) ScanCall(ctx context.Context, recorded *replay.RecordedCall) ([]chain.Finding, bool) {
	request := Request{Method: recorded.Method, Params: []byte(cmp.Or(recorded.Params, "{}"))}
	message, err := request.BuildMessage()
	if err != nil {
		return nil, false
	}
	call := &chain.Call{
		Server: recorded.Server, Routed: true, User: recorded.User, Method: recorded.Method, Tool: recorded.Tool,
	}
	call.Message, err = jsonrpc.Parse(message, rawjson.Limits{})
	if err != nil {
		return nil, false
	}
	refusal := e.runChain(ctx, call, e.dlp)
	return call.Scan.Request, refusal == nil
}

// runChain runs the request phase of call through stages, and finishes the call without forwarding it.
func (e *Evaluator) runChain(ctx context.Context, call *chain.Call, stages ...chain.Interceptor) *chain.Refusal {
	runner := chain.New(e.log, stages...)
	runner.Begin(call)
	defer runner.FinishWithoutResponse(call, chain.Cancelled)
	return runner.ProcessRequest(ctx, call)
}

func (e *Evaluator) explainRefusal(refusal *chain.Refusal) *policy.Explanation {
	return &policy.Explanation{
		Action: config.Deny, Rule: refusal.Rule, Message: refusal.Message, Revision: e.policy.Revision(),
	}
}
