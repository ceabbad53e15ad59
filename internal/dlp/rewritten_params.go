package dlp

import (
	"context"

	"mcp-guardian/internal/chain"
)

// A rewriteSummaryStage sets Scan.RewrittenParams.
type rewriteSummaryStage struct {
	chain.NopInterceptor
	dlp *Stage
}

// NewRewriteSummaryStage returns the stage that redacts the params of a rewritten call for the audit record.
// It must follow the policy stage.
func (s *Stage) NewRewriteSummaryStage() chain.Interceptor { return &rewriteSummaryStage{dlp: s} }

// Name implements chain.Interceptor.
func (*rewriteSummaryStage) Name() string { return "dlp-rewritten" }

// Request implements chain.Interceptor.
func (s *rewriteSummaryStage) Request(ctx context.Context, call *chain.Call) (err error) {
	if call.Decision.OriginalParams == nil {
		return nil
	}
	msg := call.Message
	defer recoverAbort(msg, &err)
	redaction := redactionContext{profile: s.dlp.getCallProfile(call), meter: scanMeter{ctx: ctx, budget: msg.Budget}}
	r := scanJSON(redaction, msg.Root, messageSchema)
	defer r.releaseBuffers()
	r.findRestoredValues(call.Scan.Restored)
	call.Scan.RewrittenParams = r.buildParamsSummary(msg).text
	return nil
}
