package console

import (
	"fmt"
	"net/http"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dryrun"
	"mcp-guardian/internal/policy/source"
)

// Policy is the response to GET /api/policy.
type Policy struct {
	Revision string        `json:"revision"`
	Rules    []Rule        `json:"rules"`
	Warnings []string      `json:"warnings,omitempty"`
	YAML     string        `json:"yaml"`
	Files    []source.File `json:"files"` // as "policy compile" writes them
}

// A Rule is the description of one rule. Name and Action are set only for YAML rules.
type Rule struct {
	Name     string        `json:"name,omitempty"`
	Action   config.Action `json:"action,omitempty"`
	Sentence string        `json:"sentence"`
}

func (c adminHandler) getPolicy(ctx *echo.Context) (err error) {
	cfg, stage := c.Gateway.ActiveConfig()
	p := Policy{Revision: stage.Revision(), Warnings: stage.Warnings()}
	if p.YAML, err = formatPolicyYAML(cfg); err != nil {
		return echo.NewHTTPError(http.StatusInternalServerError, err.Error())
	}
	if p.Files, err = stage.ExportFiles(); err != nil {
		return echo.NewHTTPError(http.StatusInternalServerError, err.Error())
	}
	for i, sentence := range stage.DescribeRules() {
		rule := Rule{Sentence: sentence}
		if i < len(cfg.Policy.Rules) {
			rule.Name, rule.Action = cfg.Policy.Rules[i].Name, cfg.Policy.Rules[i].Action
		}
		p.Rules = append(p.Rules, rule)
	}
	return ctx.JSON(http.StatusOK, p)
}

func (c adminHandler) evaluateRequest(ctx *echo.Context) error {
	cfg, _ := c.Gateway.ActiveConfig()
	var request dryrun.Request
	if err := readJSON(ctx, int64(cfg.Limits.RequestSize), &request); err != nil {
		return err
	}
	message, err := request.BuildMessage()
	if err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, err.Error())
	}
	evaluator, err := c.Gateway.NewEvaluator()
	if err != nil {
		return err
	}
	explanation, err := evaluator.ExplainAtGateway(ctx.Request().Context(), c.Verifier, &request, message)
	if err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, err.Error())
	}
	detail := fmt.Sprintf("%s by %s", explanation.Action, explanation.Rule)
	// A dry run changes no state, so it succeeds even if its audit record is only buffered.
	_ = c.recordAdminEvent(ctx, audit.Event{Action: "try", Server: request.Server, Revision: explanation.Revision, Detail: detail})
	return ctx.JSON(http.StatusOK, explanation)
}
