package telemetry

import (
	"cmp"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	// maxTextLength limits a string in a span or metric label, in bytes.
	maxTextLength = 128
	// serverAttributeCapacity is the number of attributes to preallocate for a server span.
	serverAttributeCapacity = 12
)

// requestFields holds the caller-controlled strings that appear in spans, after DLP redaction.
type requestFields struct{ method, version, session, requestID, tool, prompt, resourceURI string }

func (s *Stage) redactRequestFields(call *chain.Call) requestFields {
	fields := requestFields{
		method: call.Method, version: s.redact(call.Protocol), session: call.Session, tool: s.redact(call.Tool),
	}
	if getMethodLabel(fields.method) != fields.method {
		fields.method = s.redact(fields.method)
	}
	if call.HasClientSessionID() {
		fields.session = s.redact(fields.session)
	}
	if call.Message == nil {
		return fields
	}
	switch id := call.Message.ID; id.Kind() {
	case rawjson.String:
		fields.requestID = s.redact(id.Str())
	case rawjson.Number:
		fields.requestID = string(id.Raw())
	}
	switch call.Method {
	case mcp.GetPrompt:
		fields.prompt = s.redact(call.Message.Params.Get("name").Str())
	case mcp.ReadResource, mcp.Subscribe, mcp.Unsubscribe:
		fields.resourceURI = s.redact(call.Message.Params.Get("uri").Str())
	}
	return fields
}

// buildProtocolAttributes returns the attributes that the server span and the client span share.
func buildProtocolAttributes(call *chain.Call, fields requestFields) []attribute.KeyValue {
	attributes := make([]attribute.KeyValue, 0, serverAttributeCapacity)
	attributes = appendString(attributes, "mcp.method.name", fields.method)
	attributes = appendString(attributes, "mcp.protocol.version", fields.version)
	attributes = appendString(attributes, "mcp.session.id", fields.session)
	attributes = appendString(attributes, "jsonrpc.request.id", fields.requestID)
	if fields.tool != "" {
		attributes = appendString(attributes, "gen_ai.operation.name", "execute_tool")
		attributes = appendString(attributes, "gen_ai.tool.name", fields.tool)
	}
	attributes = appendString(attributes, "gen_ai.prompt.name", fields.prompt)
	attributes = appendString(attributes, "mcp.resource.uri", fields.resourceURI)
	return appendString(attributes, "guardian.server", getServerLabel(call))
}

// appendOutcomeAttributes appends the attributes that only the server span has.
func appendOutcomeAttributes(attributes []attribute.KeyValue, call *chain.Call) []attribute.KeyValue {
	attributes = appendString(attributes, "guardian.outcome", string(call.Outcome))
	attributes = append(attributes, attribute.Bool("guardian.dlp.redacted", call.Scan.Changed))
	attributes = appendString(attributes, "guardian.rule", getRuleName(call))
	return appendString(attributes, "client.address", call.ClientAddr)
}

func buildDecisionAttributes(call *chain.Call) []attribute.KeyValue {
	attributes := []attribute.KeyValue{attribute.Bool("guardian.policy.blocked", call.IsBlocked())}
	if denials := call.ListShadowDenials(); len(denials) > 0 {
		rules := make([]string, len(denials))
		for i, rule := range denials {
			rules[i] = truncateText(rule)
		}
		attributes = append(attributes, attribute.StringSlice("guardian.policy.would_deny", rules))
	}
	attributes = appendString(attributes, "guardian.rule", call.Decision.Rule)
	return appendString(attributes, "guardian.policy.revision", call.Decision.Revision)
}

func buildFindingAttributes(findings []chain.Finding) []attribute.KeyValue {
	detectors, matchCount := make([]string, len(findings)), 0
	for i, finding := range findings {
		detectors[i] = truncateText(finding.Detector)
		matchCount += finding.Count
	}
	return []attribute.KeyValue{
		attribute.Int("guardian.dlp.findings", matchCount),
		attribute.StringSlice("guardian.dlp.detectors", detectors),
	}
}

// buildErrorAttributes returns the attributes of a call that did not succeed.
func buildErrorAttributes(call *chain.Call) []attribute.KeyValue {
	switch {
	case call.ErrorCode != 0:
		code := strconv.Itoa(call.ErrorCode)
		return []attribute.KeyValue{attribute.String("error.type", code), attribute.String("rpc.response.status_code", code)}
	case call.Outcome == chain.Errored:
		return appendString(nil, "error.type", "tool_error")
	}
	return appendString(nil, "error.type", string(call.Outcome))
}

// appendString appends the attribute key with value truncated, unless value is empty.
func appendString(attributes []attribute.KeyValue, key, value string) []attribute.KeyValue {
	if value == "" {
		return attributes
	}
	return append(attributes, attribute.String(key, truncateText(value)))
}

// getRuleName returns the rule of the call's refusal if it names one, otherwise the rule of the policy decision.
func getRuleName(call *chain.Call) string {
	if call.Refusal != nil {
		return cmp.Or(call.Refusal.Rule, call.Decision.Rule)
	}
	return call.Decision.Rule
}

// truncateText cuts text to maxTextLength bytes and replaces invalid UTF-8, which would make the export of
// the whole batch fail. It copies a truncated prefix, so that a queued span does not retain all of text.
func truncateText(text string) string {
	if len(text) > maxTextLength {
		text = strings.Clone(text[:maxTextLength])
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
