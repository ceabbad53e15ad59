package replay

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"slices"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// replayResponse continues verdict, which forwards request, with the response rules. unknown holds the facts of request
// that the record does not determine.
func (r *Replayer) replayResponse(
	ctx context.Context, call *RecordedCall, metadata *policy.ReplayMetadata,
	request *policy.Request, unknown policy.FactSet, verdict policy.Verdict,
) policy.Verdict {
	recorded := metadata.Response
	isForAnyTool := mcp.IsTaskMethod(call.Method) || recorded != nil && recorded.IsForAnyTool
	if call.ReplySize == 0 || !isForAnyTool && !rules.HasDataResponse(call.Method) {
		return verdict
	}
	if isForAnyTool {
		request = policy.NewRequest(call.Server, mcp.CallTool, call.User, rawjson.Value{}, nil, chain.Facts{Labels: call.Facts.Labels})
		unknown |= policy.RequestFacts
	}
	if mcp.IsTaskMethod(call.Method) {
		unknown &^= policy.FactMethod | policy.FactPrompt | policy.FactResource
	}
	if verdict.Rewrites != nil { // the rules see the rewritten call
		unknown |= policy.FactParams | policy.FactArguments | policy.FactKeywords | policy.FactSQL
	}
	lower, upper, isBounded := r.findResponseBounds(call, metadata)
	// The recorded response is that of the arguments that were forwarded then.
	switch arguments, isOnlyCapped := verdict.GetRewrittenArguments(); {
	case call.isRewrittenTo(arguments):
	case call.RewrittenParams == "" && isOnlyCapped: // fewer rows can only shrink the response
		lower = &policy.ResponseFacts{IsError: lower.IsError}
		isBounded = isBounded && !r.stage.Requirements().HandwrittenResponses
	default:
		isBounded = false
	}
	if !isBounded {
		unknown |= policy.FactResponse
	}
	first, isFirstCertain := r.stage.DecideResponse(ctx, request, lower, unknown, call.Time)
	second := first
	if lower != upper {
		second, _ = r.stage.DecideResponse(ctx, request, upper, unknown, call.Time)
	}
	// The gateway itself denies in doubt when it does not know the request.
	isDoubtRecorded := isForAnyTool && unknown&r.dependencies.Facts&^policy.RequestFacts == 0
	switch {
	case first.Action != second.Action, !isFirstCertain && !isDoubtRecorded:
		return policy.Verdict{}
	case first.Action == config.Deny:
		return first
	}
	verdict.WouldDeny = slices.Concat(verdict.WouldDeny, first.WouldDeny)
	return verdict
}

// isRewrittenTo reports whether c was forwarded with these rewritten arguments, or if they are nil, without a rewrite.
func (c *RecordedCall) isRewrittenTo(arguments []byte) bool {
	if arguments == nil || c.RewrittenParams == "" {
		return arguments == nil && c.RewrittenParams == ""
	}
	params, _ := rawjson.Parse([]byte(c.RewrittenParams), rawjson.Limits{}) // missing if truncated
	recorded, replayed := jsontext.Value(params.Get("arguments").Raw()).Clone(), jsontext.Value(arguments).Clone()
	return recorded.Compact() == nil && replayed.Compact() == nil && bytes.Equal(recorded, replayed)
}

// GetResponseFacts returns the recorded facts of c's response. They have findings only if the gateway counted them.
func (c *RecordedCall) GetResponseFacts() *policy.ResponseFacts {
	if recorded := c.parseMetadata().Response; recorded != nil {
		return &recorded.ResponseFacts
	}
	return &policy.ResponseFacts{Bytes: c.ReplySize, IsError: c.IsError}
}

// findResponseBounds returns the least and the greatest facts that the response of call can have had. isBounded is
// false if a verdict for both is not known to hold for the facts between them.
func (r *Replayer) findResponseBounds(
	call *RecordedCall, metadata *policy.ReplayMetadata,
) (lower, upper *policy.ResponseFacts, isBounded bool) {
	requirements := r.stage.Requirements()
	isSameDetection := metadata.Detection == r.stage.GetFactConfigDigests(call.Server).Detection
	lower = call.GetResponseFacts()
	switch {
	case !requirements.ResponseFindings:
		return lower, lower, true
	case !isSameDetection:
		return lower, lower, false
	case len(call.ReplyFindings) == 0, metadata.Response != nil && metadata.Response.HasDistinctCounts:
		return lower, lower, true
	}
	// The record counts matches, some of which may be equal or belong to a notification.
	upper = &policy.ResponseFacts{Bytes: lower.Bytes, IsError: lower.IsError, Findings: map[string]int{}}
	for _, finding := range call.ReplyFindings {
		upper.Findings[finding.Detector] += finding.Count
	}
	r.stage.AddGroupCounts(upper)
	return lower, upper, !requirements.HandwrittenResponses // a YAML rule is monotone in each count
}
