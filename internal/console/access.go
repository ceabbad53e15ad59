package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/mcp"
)

const (
	maxListedRoles = 40
	// accessTimeout bounds the policy evaluations of one matrix. Later cells have no Policy.
	accessTimeout = 20 * time.Second
	// conditionalAccess is AccessCell.Policy if the action depends on more than the role, server and tool.
	conditionalAccess = "CONDITIONAL"
)

// AccessMatrix is the response to GET /api/access.
type AccessMatrix struct {
	Since       time.Time   `json:"since"`
	Roles       []string    `json:"roles"` // "" stands for callers without a role
	Rows        []AccessRow `json:"rows"`
	Truncated   bool        `json:"truncated,omitempty"` // roles or tools are left out, and counts may be too low
	ObserveOnly bool        `json:"observeOnly,omitempty"`
}

// An AccessRow has one cell for each of AccessMatrix.Roles.
type AccessRow struct {
	Server string       `json:"server"`
	Tool   string       `json:"tool"`
	Cells  []AccessCell `json:"cells"`
}

// An AccessCell holds the policy's action for a user with only one role, and the calls of all users with that role.
type AccessCell struct {
	Policy  config.Action `json:"policy,omitempty"` // ALLOW, APPROVE, DENY or CONDITIONAL
	Calls   int           `json:"calls"`
	Denials int           `json:"denials"`
}

func (c adminHandler) getAccess(ctx *echo.Context) error {
	var usage query.UsageReport
	list, err := c.readTools(ctx, usage.AddRecord)
	if err != nil {
		return err
	}
	cfg, stage := c.Gateway.ActiveConfig()
	usageByKey, callsByRole := map[query.UsageKey]query.UsageRow{}, listPolicyRoles(cfg)
	for _, row := range usage.ListRows() {
		list.Truncated = list.Truncated || row.Method == query.OverflowName
		if row.Method == mcp.CallTool {
			usageByKey[row.UsageKey] = row
			callsByRole[row.Role] += row.Calls
		}
	}
	roles := slices.Sorted(maps.Keys(callsByRole))
	slices.SortStableFunc(roles, func(a, b string) int { return callsByRole[b] - callsByRole[a] })
	matrix := AccessMatrix{
		Since: list.Since, Roles: roles[:min(len(roles), maxListedRoles)], Rows: []AccessRow{},
		Truncated: list.Truncated || len(roles) > maxListedRoles, ObserveOnly: cfg.ObserveOnly,
	}
	slices.Sort(matrix.Roles)

	evaluationCtx, cancel := context.WithTimeout(ctx.Request().Context(), accessTimeout)
	defer cancel()
	for _, tool := range list.Tools {
		row := AccessRow{Server: tool.Server, Tool: tool.Name}
		for _, role := range matrix.Roles {
			used := usageByKey[query.UsageKey{Role: role, Server: tool.Server, Method: mcp.CallTool, Tool: tool.Name}]
			cell := AccessCell{Calls: used.Calls, Denials: used.Denials}
			if server := cfg.Servers[tool.Server]; server == nil || !server.Enabled {
				cell.Policy = config.Deny
			} else if evaluationCtx.Err() == nil {
				cell.Policy = cmp.Or(stage.DecideRoleAccess(evaluationCtx, role, tool.Server, tool.Name, tool.Pin), conditionalAccess)
			}
			row.Cells = append(row.Cells, cell)
		}
		matrix.Rows = append(matrix.Rows, row)
	}
	return ctx.JSON(http.StatusOK, matrix)
}

// listPolicyRoles returns "" and the roles that the YAML rules of cfg name, each with the call count 0.
func listPolicyRoles(cfg *config.Config) map[string]int {
	roles := map[string]int{"": 0}
	for _, rule := range cfg.Policy.Rules {
		for _, role := range slices.Concat(rule.OnlyRoles, rule.ExemptRoles) {
			roles[role] = 0
		}
	}
	return roles
}
