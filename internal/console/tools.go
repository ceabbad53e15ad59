package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/protocol/mcp"
)

const (
	// maxTrackedTools bounds the tool names that are read from the log, because a caller can choose them. Tools that
	// are known to exist have a second bound of this size, so that invented names cannot displace them.
	maxTrackedTools = 20_000
	// maxListedTools bounds the tools of one response.
	maxListedTools = 500
)

// A Tool is a tool that its server lists, or that the lock file or the audit log names.
type Tool struct {
	Server   string    `json:"server"`
	Name     string    `json:"name"`
	Calls    int       `json:"calls"`
	Denials  int       `json:"denials"`
	LastCall time.Time `json:"lastCall,omitzero"`
	// Pin is empty if the server is not pinned. Without PinCheckedAt it follows from the lock file alone.
	Pin          chain.PinState `json:"pin,omitempty"`
	PinCheckedAt time.Time      `json:"pinCheckedAt,omitzero"`

	isKnownToExist bool // its server lists it, it is in the lock file, or a call to it succeeded
}

// ToolList is the response to GET /api/tools.
type ToolList struct {
	Since     time.Time `json:"since"`
	Tools     []*Tool   `json:"tools"`
	Truncated bool      `json:"truncated,omitempty"` // the least used names are left out
	// ListingErrors says, by server, why Tools has only its locked and called tools.
	ListingErrors map[string]string `json:"listingErrors,omitempty"`
}

type toolKey struct{ server, name string }

// A toolCollector builds a ToolList from the lock file, from records and from the servers' lists.
type toolCollector struct {
	cfg         *config.Config
	lock        *pin.Lock
	loadedAt    time.Time // earlier records may have been compared with another lock file
	tools       map[toolKey]*Tool
	isTruncated bool
}

// getOrAddTool returns the entry of a tool, and marks it if isKnownToExist is set. Over maxTrackedTools, and for an
// unknown server, it is not stored.
func (t *toolCollector) getOrAddTool(server, name string, isKnownToExist bool) *Tool {
	key := toolKey{server, name}
	if tool := t.tools[key]; tool != nil {
		tool.isKnownToExist = tool.isKnownToExist || isKnownToExist
		return tool
	}
	tool := &Tool{Server: server, Name: name, Pin: t.lock.GetLockedState(server, name)}
	tool.isKnownToExist = isKnownToExist || tool.Pin == chain.PinLocked
	switch {
	case t.cfg.Servers[server] == nil:
	case len(t.tools) >= 2*maxTrackedTools, len(t.tools) >= maxTrackedTools && !tool.isKnownToExist:
		t.isTruncated = true
	default:
		t.tools[key] = tool
	}
	return tool
}

// addRecord counts r, and reports whether it is a call of a tool that t has stored.
func (t *toolCollector) addRecord(r *audit.Record) (isTrackedCall bool) {
	isCurrent := r.Timestamp.After(t.loadedAt)
	for _, name := range r.DriftedTools {
		tool := t.getOrAddTool(r.ServerID, name, false)
		if isCurrent && tool.Pin != "" && tool.Pin != chain.PinNew {
			tool.Pin, tool.PinCheckedAt = chain.PinChanged, r.Timestamp
		}
	}
	if r.Method != mcp.CallTool || r.Tool == "" {
		return false
	}
	tool, callCount := t.getOrAddTool(r.ServerID, r.Tool, r.Outcome == chain.Succeeded), max(r.Count, 1)
	tool.Calls += callCount
	if r.Outcome == chain.Denied {
		tool.Denials += callCount
	}
	if r.Timestamp.After(tool.LastCall) {
		tool.LastCall = r.Timestamp
	}
	if isCurrent && r.Pin != "" {
		tool.Pin, tool.PinCheckedAt = r.Pin, r.Timestamp
	}
	return t.tools[toolKey{r.ServerID, r.Tool}] != nil
}

// listTools returns at most maxListedTools tools by server and name. It prefers existing tools, then the most called.
func (t *toolCollector) listTools() []*Tool {
	compareNames := func(a, b *Tool) int { return cmp.Or(cmp.Compare(a.Server, b.Server), cmp.Compare(a.Name, b.Name)) }
	tools := slices.AppendSeq([]*Tool{}, maps.Values(t.tools))
	slices.SortFunc(tools, func(a, b *Tool) int {
		switch {
		case a.isKnownToExist == b.isKnownToExist:
			return cmp.Or(b.Calls-a.Calls, compareNames(a, b))
		case a.isKnownToExist:
			return -1
		}
		return 1
	})
	tools = tools[:min(len(tools), maxListedTools)]
	slices.SortFunc(tools, compareNames)
	return tools
}

// readTools counts the calls from the request's parameter since, by default 24h, and passes each result of
// query.ReadTotals about a tracked tool to visit.
func (c adminHandler) readTools(ctx *echo.Context, visit func(*audit.Record)) (ToolList, error) {
	filter, err := query.ParseFilter(map[string][]string{"since": {cmp.Or(ctx.QueryParam("since"), "24h")}}, time.Now())
	if err != nil {
		return ToolList{}, echo.NewHTTPError(http.StatusBadRequest, err.Error())
	}
	collector := toolCollector{lock: c.Gateway.ActiveLock(), loadedAt: c.Gateway.Status().LoadedAt, tools: map[toolKey]*Tool{}}
	collector.cfg, _ = c.Gateway.ActiveConfig()
	if collector.lock != nil {
		for server, tools := range collector.lock.Servers {
			for name := range tools {
				collector.getOrAddTool(server, name, true)
			}
		}
	}
	err = c.visitRecords(ctx.Request().Context(), query.ReadTotals(filter.Since, c.DataDir), func(r *audit.Record) bool {
		if collector.addRecord(r) {
			visit(r)
		}
		return true
	})
	if err != nil {
		return ToolList{}, err
	}
	listingErrors := c.listServerTools(ctx.Request().Context(), &collector)
	tools := collector.listTools()
	return ToolList{filter.Since.UTC(), tools, collector.isTruncated || len(tools) < len(collector.tools), listingErrors}, nil
}

func (c adminHandler) getTools(ctx *echo.Context) error {
	list, err := c.readTools(ctx, func(*audit.Record) {})
	if err != nil {
		return err
	}
	return ctx.JSON(http.StatusOK, list)
}
