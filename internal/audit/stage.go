package audit

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"filippo.io/age"

	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// A Redactor removes sensitive values from caller-controlled names.
type Redactor interface {
	RedactText(text string) string
	RedactSecrets(text string) string
}

type stage struct {
	chain.NopInterceptor
	writer     Writer
	dlp        Redactor
	capture    config.Capture
	servers    map[string]*config.Server
	hasher     *Hasher
	recipients []age.Recipient // of capture: full

	lastValidReplay atomic.Pointer[string] // most calls have the same replay metadata
}

// NewStage returns the interceptor that records calls to writer. It must be the last stage of the chain.
func NewStage(writer Writer, cfg *config.Config, dlp Redactor) chain.Interceptor {
	recipients, _ := cfg.Audit.ParseCaptureRecipients() // validated with cfg; without recipients a capture fails
	return &stage{
		writer: writer, dlp: dlp, capture: cfg.Audit.Capture, servers: cfg.Servers,
		hasher: writer.GetHasher(), recipients: capture.OptimizeRecipients(recipients),
	}
}

func (*stage) Name() string { return "audit" }

// Request writes the call to the journal, unless it is a control message. It refuses the call if that write fails,
// or if the user has exceeded their disk share.
func (s *stage) Request(_ context.Context, call *chain.Call) error {
	if s.writer.ExceedsDiskShare(call.User.Key) && !isUnrecorded(call) {
		return newUnavailableRefusal("The disk for the audit log is nearly full and this user has exceeded their share of it.",
			time.Minute)
	}
	if isControlMessage(call) {
		return nil
	}
	e := s.newCallEntry(call)
	r := e.Record()
	s.setReplyFields(r, call)
	r.Outcome, r.Forwarded = chain.Unknown, true
	if s.captureParams(r, call) != nil || e.WriteJournal(call) != nil {
		return newUnavailableRefusal("The gateway cannot write its audit log.", time.Second)
	}
	return nil
}

// Finish commits the call's record. If that fails for a journalled call, its error replaces the server's reply.
func (s *stage) Finish(call *chain.Call) error {
	e := s.writer.FindEntry(call)
	isJournalled := e != nil
	if !isJournalled {
		if call.Refusal == nil && isUnrecorded(call) {
			return nil
		}
		e = s.newCallEntry(call)
	}
	r := e.Record()
	s.setReplyFields(r, call)
	r.Outcome, r.Forwarded = call.Outcome, !call.Forwarded.IsZero()
	r.DurationMs = time.Since(call.Started).Milliseconds()
	r.ErrorCode, r.ReplySize = call.ErrorCode, call.ReplySize
	if call.Outcome == chain.Unauthenticated && call.Refusal != nil {
		r.Detail = TruncateUTF8(call.Refusal.Message, MaxResultBytes) // contains no request data, so capture does not apply
	}

	if s.setReplyEvidence(r, call) != nil {
		r.Detail = "the reply was withheld, because its capture file could not be written"
		_ = e.Commit(call.User.Key, "") // the reply is withheld anyway
		return newUnavailableRefusal("The gateway cannot write its audit log and withholds the reply.", 0)
	}
	if !HasServerReply(call.Outcome) || !isJournalled && call.Message != nil {
		_ = e.Commit(call.User.Key, "") // no reply to withhold; the record is buffered on error
		return nil
	}
	err := e.Commit(call.User.Key, "the reply was withheld, because the log could not be written")
	if err != nil {
		return newUnavailableRefusal("The gateway cannot write its audit log and withholds the reply.", 0)
	}
	return nil
}

// HasServerReply reports whether a call with this outcome has a server's reply.
func HasServerReply(outcome chain.Outcome) bool {
	return outcome == chain.Succeeded || outcome == chain.Errored
}

// isUnrecorded reports whether call is a control notification or a response, which is recorded only if refused.
func isUnrecorded(call *chain.Call) bool {
	return isControlMessage(call) && call.Message.Kind != jsonrpc.Request
}

func isControlMessage(call *chain.Call) bool {
	return call.Message != nil && mcp.IsControlMethod(call.Method)
}

func newUnavailableRefusal(message string, retryAfter time.Duration) error {
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable,
		Message: message, RetryHint: chain.RetryLater, RetryAfter: retryAfter,
	}
}

// newCallEntry returns an entry with the fields that are final after the Request phase of the earlier stages.
func (s *stage) newCallEntry(call *chain.Call) Entry {
	e := s.writer.NewEntry()
	r := e.Record()
	r.Kind, r.Timestamp, r.TraceID, r.SpanID = KindCall, call.Started, call.Trace.ID, call.Trace.SpanID
	r.ClientAddress = r.truncateField(call.ClientAddr)
	r.Endpoint = call.Endpoint
	r.setUser(call.User)
	s.setNames(r, call)

	d, f := &call.Decision, &call.Facts
	r.Rewrites, r.WouldRewrite = r.truncateList(d.Rewrites), r.truncateList(d.WouldRewrite)
	r.ReadLabels, r.Pin = r.truncateList(f.Labels), f.Pin
	r.ApprovalID, r.Approver = f.Approval.ID, r.truncateField(f.Approval.DecidedBy)
	r.RequestFindings = appendFindings(r.RequestFindings, call.Scan.Request)
	s.setArgumentEvidence(r, call)
	return e
}

// setNames redacts and then truncates each caller-controlled name.
func (s *stage) setNames(r *Record, call *chain.Call) {
	session, server, method, protocol := call.Session, call.Server, call.Method, call.Protocol
	if !mcp.IsKnownRevision(protocol) {
		protocol = s.dlp.RedactText(protocol)
	}
	if call.HasClientSessionID() {
		session = s.dlp.RedactText(session)
	}
	if !call.Routed {
		server = s.dlp.RedactText(server)
	}
	if method != mcp.CallTool && !mcp.IsControlMethod(method) {
		method = s.dlp.RedactText(method)
	}
	r.FieldsTruncated = r.FieldsTruncated || server != call.Server || method != call.Method // the call cannot be replayed
	r.SessionID, r.ServerID, r.Method = r.truncateField(session), r.truncateField(server), r.truncateField(method)
	r.Tool, r.Protocol = r.truncateField(s.dlp.RedactText(call.Tool)), r.truncateField(protocol)
	if !r.UserVerified && call.ClaimedUserID != "" {
		r.UserID = r.truncateField(s.dlp.RedactSecrets(call.ClaimedUserID)) // only secrets: an email address may be the ID
	}
}

// setReplyFields sets the fields that can change after the request was forwarded.
func (s *stage) setReplyFields(r *Record, call *chain.Call) {
	d := &call.Decision // response rules can change it
	r.PolicyBlocked, r.PolicyRule, r.PolicyRevision = call.IsBlocked(), Rule(r.truncateField(d.Rule)), r.truncateField(d.Revision)
	r.WouldDeny = r.truncateList(call.ListShadowDenials())
	if string(r.Replay) != d.Replay {
		s.setReplay(r, d.Replay)
	}
	if call.Refusal != nil && call.Refusal.Rule != "" {
		r.PolicyRule = Rule(r.truncateField(call.Refusal.Rule))
	}
	if call.Facts.ObservedDenials != nil { // a reply may have added one
		r.WouldDeny = r.truncateList(call.ListShadowDenials())
	}
	r.AddedLabels, r.DriftedTools = r.truncateList(call.Facts.AddedLabels), r.truncateList(call.Facts.DriftedTools)
	r.DLPRedacted, r.ReplyFindings = call.Scan.Changed, appendFindings(r.ReplyFindings[:0], call.Scan.Reply)
	s.setSummaries(r, call)
}

// getCapture returns the capture setting of the call's server.
func (s *stage) getCapture(call *chain.Call) config.Capture {
	if server := s.servers[call.Server]; server != nil {
		return cmp.Or(server.Capture, s.capture)
	}
	return s.capture
}

func (s *stage) setSummaries(r *Record, call *chain.Call) {
	capture, scan := s.getCapture(call), &call.Scan
	r.ParamsSummary, r.RewrittenParams, r.ResultSummary = "", "", "" // a reload may have changed capture after Request
	if capture.IncludesArguments() {
		r.ParamsSummary = TruncateUTF8(scan.Params, MaxParamsBytes)
		r.RewrittenParams = TruncateUTF8(scan.RewrittenParams, MaxParamsBytes)
	}
	r.ParamsTruncated, r.ParamsRedacted = scan.ParamsTruncated || len(r.ParamsSummary) < len(scan.Params), scan.ParamsRedacted
	// A refusal may quote the arguments or the server, so it needs both to be captured.
	if capture.IncludesResults() && (capture.IncludesArguments() || call.Refusal == nil) {
		r.ResultSummary = TruncateUTF8(scan.Result, MaxResultBytes)
	}
}

func (r *Record) setUser(u *chain.User) {
	r.UserID, r.UserVerified = r.truncateField(u.ID), u.IsVerified()
	r.Issuer, r.Subject, r.ClientID = r.truncateField(u.Issuer), r.truncateField(u.Subject), r.truncateField(u.ClientID)
	r.Roles, r.Scopes = r.truncateList(u.Roles), r.truncateList(u.Scopes)
}

// setReplay sets Replay, or FieldsTruncated if metadata is too long or not valid single-line JSON.
func (s *stage) setReplay(r *Record, metadata string) {
	r.Replay = append(r.Replay[:0], metadata...)
	switch last := s.lastValidReplay.Load(); {
	case metadata == "", last != nil && *last == metadata:
	case len(metadata) > maxReplayBytes || strings.ContainsAny(metadata, "\r\n") || !r.Replay.IsValid():
		r.Replay, r.FieldsTruncated = nil, true
	default:
		s.lastValidReplay.Store(new(metadata))
	}
}

func appendFindings(dst []Finding, found []chain.Finding) []Finding {
	for _, f := range found[:min(len(found), maxListItems)] {
		dst = append(dst, Finding{TruncateUTF8(f.Detector, MaxNameBytes), f.Count})
	}
	return dst
}
