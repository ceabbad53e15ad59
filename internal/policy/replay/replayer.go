// Package replay decides the calls in an audit log again under another policy.
//
// An audit record can lack facts that the policy reads: it has no claims, and its params may be redacted or truncated.
// Such facts are unknowns of a partial evaluation, so a call gets a verdict only if no value of them could change it.
package replay

import (
	"context"
	"crypto/sha256"
	"time"

	lru "github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/protocol/mcp"
)

// maxCachedVerdicts bounds the verdicts that a Replayer caches.
const maxCachedVerdicts = 10_000

// A Replayer decides recorded calls under one policy. It is not safe for concurrent use.
type Replayer struct {
	stage        *policy.Stage
	dependencies policy.InputDependencies
	scan         ScanFunc
	verdicts     *lru.LRU[[sha256.Size]byte, policy.Verdict] // keyed by the digest of the input and the unknowns
}

// New returns a Replayer for stage. It calls scan for a call that was recorded under other DLP settings.
func New(stage *policy.Stage, scan ScanFunc) *Replayer {
	verdicts, _ := lru.NewLRU[[sha256.Size]byte, policy.Verdict](maxCachedVerdicts, nil) // fails only for a size <= 0
	return &Replayer{stage: stage, dependencies: stage.Dependencies(), scan: scan, verdicts: verdicts}
}

// ReplayCall returns the action that was recorded for call, and its verdict under the Replayer's policy.
// The verdict's Action is "" if the record does not determine it.
func (r *Replayer) ReplayCall(ctx context.Context, call *RecordedCall) (recorded config.Action, verdict policy.Verdict) {
	metadata := call.parseMetadata()
	recorded = metadata.Action
	if metadata.Response != nil && metadata.Response.IsWithheld {
		recorded = config.Deny
	}
	return recorded, r.decideCall(ctx, call, metadata)
}

func (r *Replayer) decideCall(ctx context.Context, call *RecordedCall, metadata *policy.ReplayMetadata) policy.Verdict {
	if call.FieldsTruncated {
		return policy.Verdict{}
	}
	request, unknown := r.rebuildRequest(ctx, call, metadata)
	hasSubrequests := mcp.ImpliesRead(request.Method()) || request.Method() == mcp.Listen
	if unknown&policy.FactParams != 0 && (hasSubrequests || metadata.Incomplete) {
		return policy.Verdict{} // the record has neither the resource URIs nor the extraction error
	}
	requirements := r.stage.Requirements()
	relevant := r.dependencies.Facts
	if requirements.Rewrites {
		relevant |= policy.FactParams // a rewrite reads params even if no rule does
	}
	unknown &= relevant
	var verdict policy.Verdict
	if unknown == 0 && !r.dependencies.Nondeterministic {
		verdict = r.decideExactly(ctx, request, call.Time)
	} else {
		decide := func(request *policy.Request) policy.Verdict {
			return r.replaySubrequests(ctx, request, unknown&r.dependencies.Facts, metadata, call.Time)
		}
		verdict = r.stage.RewriteWithUnknowns(ctx, request, unknown, decide(request), call.Time, decide)
	}
	if requirements.Responses && verdict.Action != "" && verdict.Action != config.Deny {
		return r.replayResponse(ctx, call, metadata, request, unknown, verdict)
	}
	return verdict
}

// decideExactly decides a request without unknown facts. It caches the verdict of a tool call that depends on its
// input alone.
func (r *Replayer) decideExactly(ctx context.Context, request *policy.Request, now time.Time) policy.Verdict {
	var key [sha256.Size]byte
	isCacheable := request.Method() == mcp.CallTool && !r.dependencies.Clock && !r.stage.Requirements().Rewrites
	if isCacheable {
		key = sha256.Sum256([]byte(r.stage.BuildInput(request, r.dependencies.Facts).String()))
		isCacheable = request.Err() == nil
	}
	if verdict, isCached := r.verdicts.Get(key); isCacheable && isCached {
		return verdict
	}
	verdict, _ := r.stage.DecideRequest(ctx, request, now)
	if isCacheable && verdict.Failure == nil { // a timeout may not recur
		r.verdicts.Add(key, verdict)
	}
	return verdict
}

// replaySubrequests returns the strictest result of replayPartial for the subrequests of request.
func (r *Replayer) replaySubrequests(
	ctx context.Context, request *policy.Request, unknown policy.FactSet, metadata *policy.ReplayMetadata, now time.Time,
) policy.Verdict {
	var strictest policy.Verdict
	for subrequest := range request.Subrequests() {
		verdict := r.replayPartial(ctx, subrequest, unknown, metadata, now)
		if verdict.Action == "" || verdict.Action == config.Deny {
			return verdict
		}
		if strictest.Action != config.Approve && (verdict.Action == config.Approve || strictest.WouldDeny == nil) {
			strictest = verdict
		}
	}
	return strictest
}

// replayPartial decides request by partial evaluation over the facts in unknown, and caches the verdict.
func (r *Replayer) replayPartial(
	ctx context.Context, request *policy.Request, unknown policy.FactSet, metadata *policy.ReplayMetadata, now time.Time,
) policy.Verdict {
	// Unknown facts are omitted so that they do not affect the cache key. Keywords stay, as a lower bound.
	input := r.stage.BuildInput(request, r.dependencies.Facts&^(unknown&^policy.FactKeywords))
	if request.Err() != nil {
		return policy.Verdict{}
	}
	unknowns := (unknown &^ policy.FactSQL).InputRefs()
	switch {
	case unknown&policy.FactSQL == 0:
	case metadata.SQLDigest != r.stage.SQLDigest():
		unknowns = append(unknowns, policy.FactSQL.InputRefs()...)
	default:
		term, unrecorded := metadata.BuildTerm()
		input.Value.(ast.Object).Insert(ast.StringTerm("sql"), term)
		unknowns = append(unknowns, unrecorded...)
	}
	key := sha256.Sum256([]byte(input.String() + ast.ArrayTerm(unknowns...).String()))
	verdict, isCached := r.verdicts.Get(key)
	if !isCached || r.dependencies.Clock {
		verdict = r.stage.DecideWithUnknowns(ctx, input, unknowns, now)
		r.verdicts.Add(key, verdict)
	}
	return verdict
}
