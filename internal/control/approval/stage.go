package approval

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/state"
)

const (
	// pollInterval is how often a waiting call reads its ticket, which any replica may update.
	pollInterval    = 100 * time.Millisecond
	idLength        = 10
	maxNameLength   = 256 // of the method and tool names in a ticket
	maxReasonLength = 2048
)

// A Redactor removes sensitive values from the data sent to approvers and webhooks.
type Redactor interface {
	RedactJSON(user *chain.User, server, tool string, raw []byte) []byte
	RedactText(text string) string
}

// A Stage is the approval interceptor for one configuration generation.
type Stage struct {
	chain.NopInterceptor
	*Service
	cfg        *config.Approvals
	redactor   Redactor
	webhook    *webhook // or nil
	generation context.Context
}

// NewStage returns the stage for cfg. It must follow the policy stage. generation must be cancelled when a reload
// replaces the policy.
func (s *Service) NewStage(generation context.Context, cfg *config.Approvals, redactor Redactor) (*Stage, error) {
	hook, err := newWebhook(cfg.Webhook)
	return &Stage{Service: s, cfg: cfg, redactor: redactor, webhook: hook, generation: generation}, err
}

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "approval" }

// Request blocks a call that needs approval for up to approvals.wait. It returns nil if the call is approved.
func (s *Stage) Request(ctx context.Context, call *chain.Call) error {
	// Only a request can receive the pending error, so the chain denies other messages that need approval.
	if !call.Decision.Approval || call.Message.Kind != jsonrpc.Request {
		return nil
	}
	t, err := s.findOrCreateTicket(ctx, call)
	if err == nil {
		call.Facts.Approval.ID = t.ID
		t, err = s.waitForDecision(ctx, call.User, t)
	}
	if err == nil {
		err = s.applyDecision(ctx, call, t)
	}
	switch _, refused := errors.AsType[*chain.Refusal](err); {
	case err == nil || refused:
		return err
	case errors.Is(err, state.ErrFull):
		return newLimitError(call, "There are too many open requests for approval (approvals.open-per-user, approvals.open). "+
			"Wait until some are used or expire.")
	}
	return state.NewUnavailableError("the call's approval cannot be checked")
}

func newLimitError(call *chain.Call, message string) error {
	return &chain.Refusal{Outcome: chain.Invalid, Code: chain.CodeLimit, Rule: call.Decision.Rule, Message: message}
}

// ExplainSizeLimit returns the refusal's message if params are too large to be approved, and otherwise "".
func ExplainSizeLimit(cfg *config.Approvals, params rawjson.Value) string {
	switch {
	case len(params.Raw()) > int(cfg.MaxSize):
		return fmt.Sprintf("The call needs approval, and is larger than the %v that an approver is shown (approvals.max-size).", cfg.MaxSize)
	case len(extractCustomMeta(params)) > maxMetaSize:
		return fmt.Sprintf("The call needs approval, and has more than %v in _meta.", config.Size(maxMetaSize))
	}
	return ""
}

// findOrCreateTicket returns the existing ticket for call, or creates one and notifies the webhook.
func (s *Stage) findOrCreateTicket(ctx context.Context, call *chain.Call) (*ticket, error) {
	sent := call.Message.Params
	if message := ExplainSizeLimit(s.cfg, sent); message != "" {
		return nil, newLimitError(call, message)
	}
	params := canonicalizeParams(sent)
	callKeys := s.computeTicketKeys(call, params, "")
	keys := callKeys
	if sent.Get("requestState").Exists() || sent.Get("inputResponses").Exists() {
		keys = append(s.computeRoundKeys(call, sent.Get("requestState").Str()), callKeys...)
	}
	for _, key := range keys {
		if metadata, err := s.store.GetTicketMetadata(ctx, key); err != nil {
			return nil, err
		} else if t := s.decodeTicket(key, metadata); t != nil {
			return t, nil
		}
	}

	now := time.Now().UTC()
	t := &ticket{
		Version: ticketVersion, Key: callKeys[0], Owner: call.User.Key, Meta: extractCustomMeta(sent),
		ID: strings.ToLower(rand.Text()[:idLength]), Status: Pending, UserID: call.User.ID, Server: call.Server,
		Method: s.redactAndTruncate(call.Method, maxNameLength), Tool: s.redactAndTruncate(call.Tool, maxNameLength),
		Rule: call.Decision.Rule, Reason: s.redactAndTruncate(call.Decision.Reason, maxReasonLength), Labels: call.Facts.Labels,
		TraceID: call.Trace.ID, Created: now, Expires: now.Add(s.cfg.Expiry),
	}
	existing, err := s.addTicket(ctx, call, t)
	if err == nil && existing.ID == t.ID {
		s.notifyWebhook(call.User, &t.Request)
	}
	return existing, err
}

func (s *Stage) redactAndTruncate(text string, size int) string {
	text = s.redactor.RedactText(text)
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}

// addTicket stores t with the params of call. It returns t, or the ticket that already exists under t.Key.
func (s *Stage) addTicket(ctx context.Context, call *chain.Call, t *ticket) (*ticket, error) {
	capacity := state.Capacity{Total: s.cfg.Open, PerOwner: s.cfg.OpenPerUser}
	if !call.User.IsVerified() {
		capacity.PerOwner = capacity.Total // all unauthenticated callers share one user
	}
	stored := s.encodeTicket(t)
	stored.Payload = s.box.Seal(buildApproverParams(call), t.Key)
	metadata, err := s.store.AddTicket(ctx, stored, capacity)
	t = s.decodeTicket(t.Key, metadata)
	if t == nil {
		return nil, cmp.Or(err, ErrNotFound)
	}
	return t, nil
}

// waitForDecision polls t until it is decided, approvals.wait elapses, the service closes or the policy is
// reloaded. It returns the latest state of t, or nil if t has expired or been consumed.
func (s *Stage) waitForDecision(ctx context.Context, user *chain.User, t *ticket) (*ticket, error) {
	account := s.waiting.GetAccount(user)
	if !t.isUndecided() || !account.TryAcquire(1) {
		return t, nil
	}
	defer account.Release(1)
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Wait)
	defer cancel()
	for tick := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return t, nil
		case <-s.closed.Done():
			return t, nil
		case <-s.generation.Done():
			return t, nil
		case <-tick:
		}
		metadata, err := s.store.GetTicketMetadata(ctx, t.Key)
		if err != nil {
			return nil, err
		} else if bytes.Equal(metadata, t.metadata) {
			continue
		}
		current := s.decodeTicket(t.Key, metadata)
		if current == nil || current.ID != t.ID {
			return nil, nil
		} else if !current.isUndecided() {
			return current, nil
		}
		t = current
	}
}

// applyDecision consumes t and returns nil if it is approved. Otherwise it returns a denial or a pending refusal.
// t may be nil.
func (s *Stage) applyDecision(ctx context.Context, call *chain.Call, t *ticket) error {
	approval, rule := &call.Facts.Approval, call.Decision.Rule
	switch {
	case t == nil:
	case t.Status == Denied:
		approval.DecidedBy, approval.Denied = t.DecidedBy, true
		return chain.NewDenial(rule, strings.TrimSpace("An approver has denied this call. Do not repeat it. "+t.Comment))
	case t.isUndecided() || ctx.Err() != nil || s.generation.Err() != nil:
		// A cancelled call does not consume its approval. After a reload, the new policy must evaluate the call
		// first.
		return &chain.Refusal{
			Outcome: chain.Pending, Code: chain.CodePending, Rule: rule, RetryAfter: time.Second,
			Message: fmt.Sprintf("%s. The call is pending approval as request %s.",
				strings.TrimRight(call.Decision.Reason, "."), t.ID),
			RetryHint: "Repeat it unchanged: it runs when it is repeated after a person has approved it.",
		}
	case t.Status == Approved:
		if err := restoreMeta(call.Message, t.Meta); err != nil {
			return err
		}
		used, err := s.store.CompareAndSwapTicket(ctx, t.metadata, state.Ticket{Key: t.Key, Owner: t.Owner})
		if used {
			s.running.Store(t.ID, t.DecidedBy)
			approval.DecidedBy, approval.Spent = t.DecidedBy, []byte(t.Key+" "+string(t.metadata))
		}
		if used || err != nil {
			return err
		}
	}
	return chain.NewDenial(rule, "The request for approval "+approval.ID+" has expired, or an identical call has used it. "+
		"Repeating the call requests a new approval.")
}

// getConsumedTicket returns the ticket that call has consumed, or nil.
func (s *Stage) getConsumedTicket(call *chain.Call) *ticket {
	key, metadata, ok := bytes.Cut(call.Facts.Approval.Spent, []byte(" "))
	if !ok {
		return nil
	}
	return s.decodeTicket(string(key), metadata)
}

// computeRoundKeys returns the ticket keys for the request that follows an input_required result with
// requestState.
func (s *Stage) computeRoundKeys(call *chain.Call, requestState string) []string {
	return s.computeTicketKeys(call, canonicalizeParams(call.Message.Params, "requestState", "inputResponses"), "after "+requestState)
}

// Reply stores the consumed approval under the key of the call's next round if the result is input_required. Since
// protocol revision 2026-07-28, such a call consists of several requests.
func (s *Stage) Reply(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) error {
	if t := s.getConsumedTicket(call); t != nil && msg.Result.Get("resultType").EqualsString("input_required") {
		t.Key, t.Expires = s.computeRoundKeys(call, msg.Result.Get("requestState").Str())[0], time.Now().Add(s.cfg.Expiry).UTC()
		_, _ = s.addTicket(ctx, call, t) // on failure, the next round needs a new approval
	}
	return nil
}

// Finish restores the consumed approval if the call was not sent upstream.
func (s *Stage) Finish(call *chain.Call) error {
	t := s.getConsumedTicket(call)
	if t == nil {
		return nil
	}
	defer s.running.Delete(t.ID)
	if call.Delivery() == chain.NotSent {
		_, _ = s.addTicket(context.Background(), call, t) // on failure, a retry needs a new approval
	}
	return nil
}
