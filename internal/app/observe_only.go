package app

import (
	"context"
	"slices"

	"mcp-guardian/internal/chain"
)

// applyObserveOnly makes the stages of g that deny or edit messages record their results only.
func (a *App) applyObserveOnly(g *generation) {
	stages := a.listStages(g)
	// These stages enforce nothing, or only what the policy's decision requires.
	unchanged := []chain.Interceptor{a.telemetry, &a.activity, a.tasks, g.labelStage, g.approvalStage, g.limitStage}
	auditIndex := len(stages) - 1
	for index, stage := range stages[:auditIndex] {
		if !slices.Contains(unchanged, stage) {
			stages[index] = chain.NewObserver(stage)
		}
	}
	g.Chain = chain.New(a.Log, stages...)
	g.IsBanned = func(context.Context, *chain.User, string) bool { return false }
	a.Log.Warn("observe-only is set: policy and DLP are recorded and not enforced")
}
