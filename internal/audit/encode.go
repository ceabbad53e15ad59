package audit

import (
	"strconv"
	"time"

	"mcp-guardian/internal/visible"
)

// BodyPrefix is the prefix of every encoded record of this Version.
const BodyPrefix = `{"version":1,"id":`

// AppendBody appends r to dst as a JSON object without the closing brace, which follows the signature trailer.
func (r *Record) AppendBody(dst []byte) []byte { return new(BodyEncoder).AppendBody(dst, r) }

// A BodyEncoder encodes the record of one call twice, for the journal and for the log. It avoids reflection, and the
// second time it copies the fields that cannot change from its first output, which must still be intact.
type BodyEncoder struct{ callFields, callerFields []byte }

// AppendBody is Record.AppendBody.
func (e *BodyEncoder) AppendBody(dst []byte, r *Record) []byte {
	o := appendOrCopy(dst, &e.callFields, r.appendCallFields)
	o.addString("outcome", string(r.Outcome))
	o.addString("paramsSummary", r.ParamsSummary)
	o.addString("resultSummary", r.ResultSummary)
	o.addBool("policyBlocked", r.PolicyBlocked)
	if r.PolicyRule == "" {
		o = append(o.appendKey("policyRule"), "null"...)
	}
	o.addOptionalString("policyRule", string(r.PolicyRule))
	o.addBool("dlpRedacted", r.DLPRedacted)
	o.addInt("durationMs", r.DurationMs)
	o.addBool("forwarded", r.Forwarded)
	o.addBool("userVerified", r.UserVerified)

	o = appendOrCopy(o, &e.callerFields, r.appendCallerFields)

	o.addOptionalString("policyRevision", r.PolicyRevision)
	o.addOptionalList("wouldDeny", r.WouldDeny)
	o.addOptionalList("readLabels", r.ReadLabels)
	if len(r.Replay) > 0 {
		o = append(o.appendKey("replay"), visible.EscapeJSON(r.Replay)...)
	}
	o.addOptionalList("rewrites", r.Rewrites)
	o.addOptionalList("wouldRewrite", r.WouldRewrite)
	o.addOptionalString("rewrittenParams", r.RewrittenParams)
	o.addOptionalList("addedLabels", r.AddedLabels)
	o.addOptionalString("pin", string(r.Pin))
	o.addOptionalList("driftedTools", r.DriftedTools)
	o.addOptionalString("approvalId", r.ApprovalID)
	o.addOptionalString("approver", r.Approver)

	o.addOptionalInt("errorCode", r.ErrorCode)
	o.addOptionalInt("replySize", r.ReplySize)
	o.addOptionalFindings("requestFindings", r.RequestFindings)
	o.addOptionalFindings("replyFindings", r.ReplyFindings)

	o.addOptionalList("sqlTables", r.SQLTables)
	o.addOptionalList("valueHashes", r.ValueHashes)
	o.addOptionalString("replyDigest", r.ReplyDigest)
	o.addOptionalString("paramsCapture", r.ParamsCapture)
	o.addOptionalString("resultCapture", r.ResultCapture)

	o.addOptionalBool("valuesCut", r.ValuesTruncated)
	o.addOptionalBool("paramsCut", r.ParamsTruncated)
	o.addOptionalBool("paramsRedacted", r.ParamsRedacted)
	o.addOptionalBool("fieldsCut", r.FieldsTruncated)
	o.addOptionalString("detail", r.Detail)
	o.addOptionalInt("count", r.Count)
	return o
}

// appendOrCopy appends *encoded to o. If that is nil, it calls appendFields and sets *encoded to the appended bytes.
func appendOrCopy(o jsonObject, encoded *[]byte, appendFields func(jsonObject) jsonObject) jsonObject {
	if *encoded != nil {
		return append(o, *encoded...)
	}
	extended := appendFields(o)
	*encoded = extended[len(o):]
	return extended
}

func (r *Record) appendCallFields(o jsonObject) jsonObject {
	o = AppendJSONString(append(o, BodyPrefix...), r.ID)
	o.addTimestamp("timestamp", r.Timestamp)
	o.addString("kind", string(r.Kind))
	o.addString("traceId", r.TraceID)
	o.addString("sessionId", r.SessionID)
	o.addString("userId", r.UserID)
	o.addString("serverId", r.ServerID)
	o.addString("method", r.Method)
	o.addOptionalString("tool", r.Tool)
	return o
}

func (r *Record) appendCallerFields(o jsonObject) jsonObject {
	o.addOptionalString("endpoint", r.Endpoint)
	o.addOptionalString("issuer", r.Issuer)
	o.addOptionalString("subject", r.Subject)
	o.addOptionalString("clientId", r.ClientID)
	o.addOptionalList("roles", r.Roles)
	o.addOptionalList("scopes", r.Scopes)
	o.addOptionalString("clientAddress", r.ClientAddress)
	o.addOptionalString("protocolVersion", r.Protocol)
	o.addOptionalString("replica", r.Replica)
	o.addOptionalString("spanId", r.SpanID)
	return o
}

// A jsonObject is an unclosed JSON object with at least one member. The addOptional methods omit zero values.
type jsonObject []byte

func (o jsonObject) appendKey(name string) jsonObject {
	return append(append(append(o, ',', '"'), name...), '"', ':')
}

func (o *jsonObject) addString(name, s string)    { *o = AppendJSONString(o.appendKey(name), s) }
func (o *jsonObject) addBool(name string, b bool) { *o = strconv.AppendBool(o.appendKey(name), b) }
func (o *jsonObject) addInt(name string, n int64) { *o = strconv.AppendInt(o.appendKey(name), n, 10) }

// addTimestamp always writes three fractional digits, so that timestamps sort lexicographically.
func (o *jsonObject) addTimestamp(name string, t time.Time) {
	*o = t.UTC().AppendFormat(append(o.appendKey(name), '"'), time.RFC3339)
	ms := t.Nanosecond() / 1e6
	*o = append((*o)[:len(*o)-len("Z")], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z', '"')
}

func (o *jsonObject) addOptionalString(name, s string) {
	if s != "" {
		o.addString(name, s)
	}
}

func (o *jsonObject) addOptionalBool(name string, b bool) {
	if b {
		o.addBool(name, b)
	}
}

func (o *jsonObject) addOptionalInt(name string, n int) {
	if n != 0 {
		o.addInt(name, int64(n))
	}
}

func (o *jsonObject) addOptionalList(name string, items []string) {
	if len(items) == 0 {
		return
	}
	b := append(o.appendKey(name), '[')
	for _, item := range items {
		b = append(AppendJSONString(b, item), ',')
	}
	b[len(b)-1] = ']'
	*o = b
}

func (o *jsonObject) addOptionalFindings(name string, findings []Finding) {
	if len(findings) == 0 {
		return
	}
	b := append(o.appendKey(name), '[')
	for _, f := range findings {
		b = AppendJSONString(append(b, `{"detector":`...), f.Detector)
		b.addInt("count", int64(f.Count))
		b = append(b, "},"...)
	}
	b[len(b)-1] = ']'
	*o = b
}
