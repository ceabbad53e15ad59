// Package dlp is the stage that keeps sensitive values from clients and logs.
//
// Package detect finds the values, in one pass over a message's bytes. This
// package knows which parts of a message belong to the protocol, and which
// placeholder replaces a value.
package dlp

import (
	"context"
	"slices"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

// Marker is the placeholder for a redacted value.
const Marker = detect.Marker

// The rules that the stage's refusals name.
const (
	RuleBlock  = "dlp-block"
	RuleMarker = "dlp-marker"
	RuleTokens = "dlp-tokens"
)

// Stage is DLP as a chain.Interceptor.
type Stage struct {
	chain.NopInterceptor
	global  *profile
	servers map[string]*serverProfiles
	box     *seal.Box // nil without keys

	countsDistinct bool
	hashValue      func(value []byte) string // nil unless SetValueHasher was called
}

// New returns the stage for a configuration. Without keys it redacts what it would tokenize.
func New(cfg *config.Config, keys seal.Keys) (*Stage, error) {
	b, err := newProfileBuilder(cfg)
	if err != nil {
		return nil, err
	}
	global, err := b.applyOverrides(b.newDefaultSettings(), &cfg.DLP.Redaction)
	if err != nil {
		return nil, err
	}
	s := &Stage{global: b.buildProfile(global), servers: map[string]*serverProfiles{}}
	for _, id := range cfg.ServerIDs() {
		if s.servers[id], err = b.buildServerProfiles(global, &cfg.Servers[id].DLP); err != nil {
			return nil, err
		}
	}
	if len(keys) > 0 {
		s.box = keys.NewBox("dlp tokens")
	}
	return s, nil
}

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "dlp" }

func (s *Stage) getToolProfile(server, tool string) *profile {
	profiles := s.servers[server]
	if profiles == nil {
		return s.global
	}
	if p := profiles.tools[tool]; p != nil {
		return p
	}
	return profiles.base
}

func (s *Stage) getCallProfile(call *chain.Call) *profile {
	if profiles := s.servers[call.Server]; profiles != nil && call.MayReplyForAnyTool() {
		return profiles.strictest
	}
	return s.getToolProfile(call.Server, call.Tool)
}

func (s *Stage) newRedactionContext(p *profile, user *chain.User, server string) redactionContext {
	exempt := slices.ContainsFunc(p.clearRoles, func(role string) bool { return slices.Contains(user.Roles, role) })
	return redactionContext{
		profile: p, exempt: exempt, userRoles: p.listUserRoles(user.Roles),
		tokenCodec: tokenCodec{s.box, user.Key, server},
	}
}

// Reply implements chain.Interceptor.
func (s *Stage) Reply(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) (err error) {
	defer recoverAbort(msg, &err)
	redaction := s.newRedactionContext(s.getCallProfile(call), call.User, call.Server)
	redaction.meter = scanMeter{ctx: ctx, budget: msg.Budget}
	r := scanJSON(redaction, msg.Root, messageSchema)
	defer r.releaseBuffers()
	r.findRestoredValues(call.Scan.Restored)
	if msg.IsError() {
		call.Scan.Result = r.buildSummary(msg.Error, maxResultSummary).text
	} else if msg.Kind == jsonrpc.Response {
		call.Scan.Result = r.buildSummary(msg.Result, maxResultSummary).text
	}

	r.counts, call.Scan.Distinct = call.Scan.Reply, nil
	if s.countsDistinct && len(r.Findings) > 0 {
		r.collector = newDistinctCollector(&call.Scan, &r.meter)
	}
	r.exemptResources(msg.Result)
	r.redactValue(msg.Root, messageSchema)
	call.Scan.Reply = r.counts
	call.Scan.Changed = call.Scan.Changed || r.changed
	if r.blocked != "" {
		return chain.NewDenial(RuleBlock, "the reply was withheld because it contains sensitive data ("+r.blocked+"); ask for something that leaves it out")
	}

	perUser := r.sealed || len(r.clearRoles)+len(r.roles) > 0 && len(r.Findings) > 0
	for tool := range msg.Result.Get("tools").Elements() {
		if schema := tool.Get("outputSchema"); schema.Exists() {
			perUser = s.relaxOutputSchema(call, tool.Get("name").Str(), schema) || perUser
		}
	}
	if perUser || r.changed {
		msg.Result.Get("cacheScope").Replace([]byte(`"private"`))
	}
	return nil
}

// relaxOutputSchema makes a tool's output schema accept placeholders, and reports whether the result depends on
// the caller.
func (s *Stage) relaxOutputSchema(call *chain.Call, tool string, schema rawjson.Value) (perUser bool) {
	redaction := s.newRedactionContext(s.getToolProfile(call.Server, tool), call.User, call.Server)
	if redaction.modifiesValues && !redaction.exempt {
		redaction.relaxer.relaxRoot(schema)
	}
	return redaction.modifiesValues && len(redaction.clearRoles) > 0
}

// Finish implements chain.Interceptor.
func (s *Stage) Finish(call *chain.Call) error {
	msg := call.Message
	if msg == nil || !msg.Params.Exists() || call.Scan.Params != "" || call.Scan.ParamsTruncated {
		return nil
	}
	// The edge refused the call. If the scan gets no memory, the record has no params.
	call.Scan.ParamsTruncated = true
	defer recoverAbort(msg, new(error))
	redaction := redactionContext{profile: s.getCallProfile(call), meter: scanMeter{ctx: context.Background(), budget: msg.Budget}}
	r := scanRequest(redaction, msg)
	defer r.releaseBuffers()
	summarizeParams(call, r)
	return nil
}

// RedactJSON returns any JSON as a user may see it. What would be blocked or tokenized is redacted.
func (s *Stage) RedactJSON(user *chain.User, server, tool string, raw []byte) []byte {
	root, err := rawjson.Parse(raw, rawjson.Limits{})
	if err != nil {
		return rawjson.Quote(s.RedactText(string(raw)))
	}
	redaction := s.newRedactionContext(s.getToolProfile(server, tool), user, server)
	redaction.box = nil
	r := scanJSON(redaction, root, nil)
	defer r.releaseBuffers()
	r.findFormSecrets(root)
	r.findFormSecrets(root.Get("arguments"))
	r.redactValue(root, nil)
	return root.Bytes()
}

// RedactText redacts free text in full, whatever the action, so that it can be stored or logged.
func (s *Stage) RedactText(text string) string { return s.redactText(text, nil) }

// RedactSecrets is RedactText for the detectors of the group secrets alone.
func (s *Stage) RedactSecrets(text string) string {
	return s.redactText(text, func(_ *match.Text, f detect.Finding) bool { return f.Detector.Group != detect.Secrets })
}

func (s *Stage) redactText(text string, isExcluded func(*match.Text, detect.Finding) bool) string {
	r := newRedactor(redactionContext{profile: s.global, forceMarker: true})
	defer r.releaseBuffers()
	r.scratch = append(r.scratch, text...)
	if r.scanInput(detect.Input{Raw: r.scratch}); isExcluded != nil {
		r.Findings = deleteFindings(&r.text, r.Findings, isExcluded)
		r.resetCursor()
	}
	if len(r.Findings) == 0 {
		return text
	}
	return string(r.appendRedactedText(nil, match.Span{End: len(text)}))
}
