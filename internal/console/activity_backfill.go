package console

import (
	"cmp"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/chain"
)

// backfillTimeout is how long a request waits for the backfill before it returns partial counts.
const backfillTimeout = time.Second

// A activityBackfill adds the calls from before the gateway's start to the Activity. It runs once, at the first request for
// the counts, so that it does not delay the start.
type activityBackfill struct {
	lastSeq uint64 // of the log at the start
	once    sync.Once
	done    chan struct{}
	err     error // set before done is closed
}

func (c adminHandler) runBackfill() {
	defer close(c.backfill.done)
	longest := windows[len(windows)-1]
	filter := query.Filter{
		Kinds:     []string{string(audit.KindCall), string(audit.KindSummary)},
		Since:     time.Now().Add(-longest.step * time.Duration(longest.steps)),
		Until:     c.started,
		BeforeSeq: c.backfill.lastSeq + 1,
	}
	for record, err := range query.SearchRecords(filter, c.DataDir) {
		if err == nil {
			c.Activity.countRecord(record)
		} else if _, isCorruptLine := errors.AsType[*query.LineError](err); !isCorruptLine {
			c.backfill.err = err
		}
	}
}

func (a *Activity) countRecord(r *audit.Record) {
	var findings []chain.Finding
	for _, f := range append(r.RequestFindings, r.ReplyFindings...) {
		findings = append(findings, chain.Finding{Detector: f.Detector, Count: f.Count})
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addCalls(r.Timestamp, max(r.Count, 1), r.Outcome, string(r.PolicyRule), findings, nil)
}

func (c adminHandler) getActivity(ctx *echo.Context) error {
	c.backfill.once.Do(func() { go c.runBackfill() })
	var incomplete string
	select {
	case <-c.backfill.done:
		if c.backfill.err != nil {
			incomplete = "The calls from before the gateway's start cannot be counted: " + c.backfill.err.Error()
		}
	case <-time.After(backfillTimeout):
		incomplete = "The calls from before the gateway's start are still being counted."
	}
	history, found := c.Activity.getHistory(cmp.Or(ctx.QueryParam("window"), "1h"), time.Now())
	if !found {
		return echo.NewHTTPError(http.StatusBadRequest, "window is 15m, 1h or 24h")
	}
	history.Incomplete = incomplete
	return ctx.JSON(http.StatusOK, history)
}
