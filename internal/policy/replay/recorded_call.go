package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A RecordedCall holds the fields of an audit record that a replay reads.
type RecordedCall struct {
	Time                 time.Time
	Server, Method, Tool string
	User                 *chain.User // without claims
	Params               string
	Truncated, Redacted  bool // Params differs from the params that the policy evaluated
	FieldsTruncated      bool // a name or list field of the record was truncated
	Findings             []chain.Finding
	Facts                chain.Facts
	Blocked              bool
	Metadata             []byte // an encoded policy.ReplayMetadata

	RewrittenParams string // redacted like Params, or "" if no rewrite changed the call
	ReplySize       int    // 0 if the server did not answer
	IsError         bool
	ReplyFindings   []chain.Finding
}

// A ScanFunc returns the findings of the current DLP configuration in a call whose params are complete.
type ScanFunc func(context.Context, *RecordedCall) (findings []chain.Finding, ok bool)

// markerSubstitute replaces the redaction marker before the keyword search.
// As a rare letter, it neither completes a keyword nor creates a word boundary.
const markerSubstitute = "ʬ"

// parseMetadata decodes c.Metadata. If that is invalid or has another version, only Action is set, from c.Blocked.
func (c *RecordedCall) parseMetadata() *policy.ReplayMetadata {
	var metadata policy.ReplayMetadata
	err := json.Unmarshal(c.Metadata, &metadata)
	switch {
	case err == nil && metadata.Version == policy.ReplayMetadataVersion:
		return &metadata
	case c.Blocked:
		return &policy.ReplayMetadata{Action: config.Deny}
	}
	return &policy.ReplayMetadata{Action: config.Allow}
}

// rebuildRequest returns the request of call, and the facts that its record does not determine.
func (r *Replayer) rebuildRequest(
	ctx context.Context, call *RecordedCall, metadata *policy.ReplayMetadata,
) (request *policy.Request, unknown policy.FactSet) {
	if call.User.IsVerified() {
		unknown = policy.FactClaims
	}
	current := r.stage.GetFactConfigDigests(call.Server)
	if !metadata.LabelsKnown || metadata.Labels != current.Labels {
		unknown |= policy.FactLabels
	}
	isUnaltered := !call.Truncated && !call.Redacted
	findings := call.Findings
	if metadata.Detection != current.Detection && r.dependencies.Facts&policy.FactFindings != 0 {
		isScanned := false
		if isUnaltered {
			findings, isScanned = r.scan(ctx, call)
		}
		if !isScanned {
			unknown |= policy.FactFindings
		}
	}
	text := call.Params
	if call.Truncated {
		text = "" // a shortened value can end in part of a word, which would match as a keyword
	} else if call.Redacted {
		text = strings.ReplaceAll(text, detect.Marker, markerSubstitute)
	}
	params, err := rawjson.Parse([]byte(text), rawjson.Limits{})
	request = policy.NewRequest(call.Server, call.Method, call.User, params, findings, call.Facts)
	if call.User.IsVerified() && r.stage.Requirements().Rewrites {
		request.SetRecordedClaims(call.recoverClaims(metadata))
	}
	if !isUnaltered || err != nil && text != "" {
		unknown |= r.restoreParamsFacts(request, call, metadata)
	}
	return request, unknown
}

// recoverClaims returns, as a JSON object, the claims whose values rewrites put into the recorded arguments.
func (c *RecordedCall) recoverClaims(metadata *policy.ReplayMetadata) []byte {
	params, _ := rawjson.Parse([]byte(cmp.Or(c.RewrittenParams, c.Params)), rawjson.Limits{}) // missing if truncated
	claims := map[string]jsontext.Value{}
	for name, path := range metadata.ClaimArguments {
		value := params.Get("arguments").Get(path...)
		if value.Exists() && !bytes.Contains(value.Raw(), []byte(detect.Marker)) {
			claims[name] = value.Raw()
		}
	}
	encoded, err := json.Marshal(claims)
	if err != nil {
		return []byte("{}")
	}
	return encoded
}

// restoreParamsFacts sets the target and keywords of a request whose params are incomplete, from call and metadata.
// It returns the facts derived from params that remain unknown.
func (r *Replayer) restoreParamsFacts(
	request *policy.Request, call *RecordedCall, metadata *policy.ReplayMetadata,
) policy.FactSet {
	unknown := policy.FactParams | policy.FactArguments
	switch kind := request.TargetKind(); {
	case kind == policy.FactTool && !strings.Contains(call.Tool, detect.Marker):
		request.SetTargetName(call.Tool)
	case kind != 0 && request.Method() != mcp.CallTool:
		request.SetTargetName("")
		unknown |= policy.FactPrompt | policy.FactResource
	case kind == policy.FactTool:
		unknown |= policy.FactTool | policy.FactAnnotations
	default:
		unknown |= kind
	}
	if metadata.KeywordsDigest == r.stage.KeywordsDigest() {
		request.SetKeywords(metadata.Keywords)
	} else {
		unknown |= policy.FactKeywords
		// The original params contained at least these keywords.
		request.SetKeywords(append(r.stage.ExtractKeywords(request), metadata.Keywords...))
	}
	if request.Method() == mcp.CallTool && r.stage.HasSQLArguments(call.Server) {
		unknown |= policy.FactSQL
	}
	return unknown
}
