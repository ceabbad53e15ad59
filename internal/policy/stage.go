// Package policy provides the chain stage that decides each request with embedded OPA and removes from list results
// the items that the user is always denied.
//
// Go computes the facts in input (facts.go), and Rego makes the decision (policies/guardian). This package does not
// interpret rules.
package policy

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/policy/bundle"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/source"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/state"
)

// A Stage is one compiled revision of the policy. It is immutable; a reload creates a new Stage.
type Stage struct {
	chain.NopInterceptor
	cfg          *config.Config
	log          *slog.Logger
	set          *source.CompiledPolicy
	bundleDigest [32]byte // SHA-256 of the bundle archive

	engine
	factExtractor
	dependencies      InputDependencies
	requirements      Requirements
	factConfigDigests map[string]FactConfigDigests
	visibility        visibilityCache
	getNameClassifier func() *nameClassifier
	failureLogLimiter rate.Sometimes

	responseFacts FactSet // the facts that the response rules read
	conditions    conditionCache
	lock          *pin.Lock // the source of input.annotations, or nil
}

// New loads the policy of a running gateway. A remote bundle is read from the cache in data-dir if it is there, so an
// unavailable bundle server cannot delay a reload. bundle.Poll updates that cache.
func New(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Stage, error) {
	if !bundle.IsRemote(cfg) {
		return Load(ctx, cfg, log)
	}
	return bundle.LoadCachedBundle(ctx, cfg, func(archive []byte) (*Stage, error) { return compileStage(cfg, log, archive) })
}

// Load loads the policy for a CLI command. It always downloads a remote bundle and does not cache it.
func Load(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Stage, error) {
	archive, err := bundle.ReadArchive(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return compileStage(cfg, log, archive)
}

func compileStage(cfg *config.Config, log *slog.Logger, archive []byte) (*Stage, error) {
	set, err := source.Load(cfg, archive)
	if err != nil {
		return nil, err
	}
	s := &Stage{cfg: cfg, log: log, set: set, bundleDigest: sha256.Sum256(archive), dependencies: findDependencies(set.Consulted)}
	s.responseFacts = findDependencies(set.ResponseRules).Facts
	s.getNameClassifier = sync.OnceValue(func() *nameClassifier { return newNameClassifier(set.Consulted) })
	s.conditions.getChecklists = sync.OnceValue(set.ListChecklists)
	s.requirements, s.factConfigDigests = findRequirements(set, s.dependencies), computeFactConfigDigests(cfg)
	s.failureLogLimiter.Interval = time.Second
	if err := s.prepareQueries(set, cfg, s.requirements); err != nil {
		return nil, err
	}
	if err := s.prepareMatchers(set); err != nil {
		return nil, cfg.Policy.Errorf("%v", err)
	}
	return s, nil
}

// SetLock sets the lock file that input.annotations comes from. It must be called before the first decision.
func (s *Stage) SetLock(lock *pin.Lock) { s.lock = lock }

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "policy" }

// Request implements chain.Interceptor.
func (s *Stage) Request(ctx context.Context, call *chain.Call) error {
	r := newCallRequest(call)
	if budget := call.Message.Budget; budget != nil {
		size, err := s.reserveMemory(ctx, budget, r)
		if err != nil {
			return err
		}
		defer budget.Release(size)
	}
	if call.Facts.LabelState == chain.LabelsUnknown && s.dependsOnLabels(ctx, r) {
		return state.NewLabelsRefusal(call.Facts.LabelsLostFor)
	}
	now := time.Now()
	v, decisive := s.DecideRequest(ctx, r, now)
	s.explainDefaultDenial(ctx, &v, decisive, now)
	call.Decision = chain.Decision{
		Revision: s.set.Revision, Rule: v.Rule, WouldDeny: v.WouldDeny, Limits: v.Limits,
		Blocked: v.Action == config.Deny, Approval: v.Action == config.Approve,
		Rewrites: v.Rewrites, WouldRewrite: v.WouldRewrite,
		Tables: s.listKnownTables(r), Replay: s.encodeReplayMetadata(call, r, v),
	}
	s.logFailure(call, v.Failure)
	if v.Rewrites != nil {
		if err := commitRewrite(ctx, call, v.rewriter); err != nil {
			return err
		}
	}
	switch v.Action {
	case config.Allow:
		return nil
	case config.Approve:
		call.Decision.Reason = v.Message
		return nil
	}
	return chain.NewDenial(v.Rule, v.Message)
}

// reserveMemory charges the memory for deciding r to budget, and returns the size that the caller must release.
func (s *Stage) reserveMemory(ctx context.Context, budget jsonrpc.Budget, r *Request) (size int, _ error) {
	size = s.estimateMemory(r)
	if s.requirements.Rewrites && rules.IsRewritable(r.method) && r.params.Exists() {
		size = 2*size + rewriteCopyCount*(len(r.params.Raw())+r.params.IndexMemory())
	}
	if err := budget.Acquire(ctx, size); err != nil {
		return 0, quota.ToRefusal(err)
	}
	return size, nil
}

func (s *Stage) logFailure(call *chain.Call, failure *Failure) {
	if failure != nil {
		s.failureLogLimiter.Do(func() {
			s.log.Error("the policy could not decide a request", "cause", failure.Error(), "traceId", call.Trace.ID)
		})
	}
}

// DecideRequest decides r at time now, and if the policy rewrites it, also the rewritten request. It returns the stricter
// verdict and the request or subrequest that produced it. It does not modify r's params.
func (s *Stage) DecideRequest(ctx context.Context, r *Request, now time.Time) (Verdict, *Request) {
	v, decisive := s.decideSubrequests(ctx, r, now)
	if !s.canRewrite(r, &v) {
		return v, decisive
	}
	return s.rewriteAndDecide(ctx, r, v, now, func(rewritten *Request) (Verdict, *Request) {
		return s.decideSubrequests(ctx, rewritten, now)
	})
}

// decideSubrequests evaluates each subrequest of r at time now. It returns the strictest verdict (DENY, then APPROVE,
// then ALLOW) and the subrequest that produced it.
func (s *Stage) decideSubrequests(ctx context.Context, r *Request, now time.Time) (Verdict, *Request) {
	var strictest Verdict
	var decisive *Request
	var limits []chain.Limit
	ev := evaluation{now: now}
	for subrequest := range r.Subrequests() {
		// The timeout excludes fact extraction, whose cost is bounded by the request size.
		ev.input = s.newLazyInput(subrequest)
		if decisive == nil {
			ev.deadline = time.Now().Add(s.timeout)
		}
		var v Verdict
		if subrequest.err == nil {
			v = s.evaluateVerdict(ctx, &ev)
		} else {
			v = newFailureVerdict(&Failure{Code: subrequest.err.Error()}, rules.ErrorRule)
		}
		if s.requirements.Limits && subrequest.method == r.method && v.Action != config.Deny {
			v = s.addLimits(ctx, &ev, v)
			limits = mergeLimits(limits, v.Limits)
		}
		wouldDeny := strictest.WouldDeny
		if decisive == nil || v.Action == config.Deny || v.Action == config.Approve && strictest.Action == config.Allow {
			strictest, decisive = v, subrequest
		}
		if wouldDeny != nil || v.WouldDeny != nil {
			strictest.WouldDeny = mergeNames(wouldDeny, v.WouldDeny...)
		}
		if v.Action == config.Deny {
			return strictest, decisive
		}
	}
	strictest.Limits = limits
	return strictest, decisive
}

// Revision returns the policy's identifier, which changes whenever a rule, setting or data value changes.
func (s *Stage) Revision() string { return s.set.Revision }

// Warnings returns the likely mistakes found at load time, each with its file and line.
func (s *Stage) Warnings() []string { return s.set.Warnings }

// ExportFiles returns the policy, including the generated Rego, as files that stock OPA can load.
func (s *Stage) ExportFiles() ([]source.File, error) { return s.set.ExportFiles() }

// Dependencies returns what a decision of this policy can depend on.
func (s *Stage) Dependencies() InputDependencies { return s.dependencies }

// BundleDigest implements bundle.Policy.
func (s *Stage) BundleDigest() [sha256.Size]byte { return s.bundleDigest }

// ValidateBundle implements bundle.Policy.
func (s *Stage) ValidateBundle(archive []byte) error {
	_, err := compileStage(s.cfg, s.log, archive)
	return err
}
