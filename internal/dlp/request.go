package dlp

import (
	"bytes"
	"context"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// Request implements chain.Interceptor.
func (s *Stage) Request(ctx context.Context, call *chain.Call) (err error) {
	msg, redaction := call.Message, s.newRedactionContext(s.getCallProfile(call), call.User, call.Server)
	defer recoverAbort(msg, &err)
	call.Scan.ParamsTruncated = true // stays set if the scan is aborted, so that Finish does not repeat it
	redaction.meter = scanMeter{ctx: ctx, budget: msg.Budget}
	mayHaveTokens := s.box != nil && bytes.Contains(msg.Root.Raw(), []byte(detect.TokenTag))
	if mayHaveTokens && msg.Root.IsEdited() { // the offsets of restored values assume that there is no other edit
		if err := msg.CommitEdits(); err != nil {
			return err
		}
	}
	r := scanRequest(redaction, msg)
	defer func() { r.releaseBuffers() }()
	var tokens []restoredToken
	if mayHaveTokens {
		tokens = r.restoreTokens(msg)
	}
	summarizeParams(call, r) // uses the original text, so that restored values are not logged
	if len(tokens) > 0 {
		if err := commitTokens(call, redaction.profile, tokens); err != nil {
			return err
		}
		rescanned := scanRequest(redaction, msg)
		r.releaseBuffers()
		r = rescanned
	}
	call.Scan.Restored = append(call.Scan.Restored, r.formSecrets...)
	if s.hashValue != nil && len(r.Findings) > 0 {
		r.collector = newHashCollector(&call.Scan, s.hashValue)
	}
	r.exempt = true // count, and change nothing
	r.redactValue(msg.Root, messageSchema)
	call.Scan.Request = r.counts

	if len(tokens) > 0 {
		if err := s.checkRestoredTokens(call, r, tokens); err != nil {
			return err
		}
	}
	if call.Method != mcp.CallTool || r.allowMarker {
		return nil
	}
	return s.checkPlaceholders(call, r, mayHaveTokens)
}

// scanRequest scans a message from the client.
func scanRequest(redaction redactionContext, msg *jsonrpc.Message) *redactor {
	r := scanJSON(redaction, msg.Root, messageSchema)
	r.findFormSecrets(msg.Params.Get("arguments"))
	return r
}

// commitTokens makes the restored values visible in call.Message.
func commitTokens(call *chain.Call, p *profile, tokens []restoredToken) error {
	call.Scan.Restored = p.filterUndetectable(tokens)
	if len(call.Scan.Restored) > maxRestored {
		return chain.NewDenial(RuleTokens, "the request holds too many different tokens; send them over several calls")
	}
	if err := call.Message.CommitEdits(); err != nil {
		return err
	}
	if hasDuplicateKey(call.Message.Root) {
		return chain.NewDenial(RuleTokens, "with its tokens turned back into their values, the request has the same key twice")
	}
	return nil
}

func hasDuplicateKey(root rawjson.Value) bool {
	for v := range root.All() {
		if jsonrpc.FindDuplicateKey(v, nil).Exists() {
			return true
		}
	}
	return false
}

// checkRestoredTokens returns a denial if a restored value would change the syntax around it, or is in a context
// where no detector of the server finds it. The server could then store the value and return it in clear text later.
// r is the scan of the committed message, and tokens is sorted by offset.
func (s *Stage) checkRestoredTokens(call *chain.Call, r *redactor, tokens []restoredToken) error {
	if profiles := s.servers[call.Server]; profiles != nil && profiles.strictest.scanner != r.scanner {
		meter := scanMeter{ctx: r.meter.ctx, budget: r.meter.budget}
		r = scanRequest(redactionContext{profile: profiles.strictest, meter: meter}, call.Message)
		defer r.releaseBuffers()
	}
	r.resetCursor()
	for _, token := range tokens {
		if token.breaksQuoting {
			return chain.NewDenial(RuleTokens, "the value of a token ("+token.Detector+") contains a character that "+
				"would change the quoting of the text around it; pass the token as a separate argument or bound parameter")
		}
		isFound := r.seekCluster(token.span) && r.current.Start <= token.span.Start && token.span.End <= r.current.End
		// An id that resembles a phone number is a finding in a list of choices, and none under the argument's name.
		if !isFound && (!token.isChoice || !r.isDetectableAlone(token.Value)) {
			return chain.NewDenial(RuleTokens, "a token ("+token.Detector+") is in a context where its value would "+
				"no longer be recognized as sensitive; keep it with the key or label under which you received it")
		}
	}
	return nil
}
