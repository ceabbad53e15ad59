package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/config"
)

// A recordQuery holds the parsed query parameters of the audit routes.
type recordQuery struct {
	query.Filter
	after, limit uint64
}

// parseRecordQuery parses the filter keys and the route-specific extraKeys. Any other key is an error.
func (c adminHandler) parseRecordQuery(ctx *echo.Context, extraKeys ...string) (q recordQuery, err error) {
	values := ctx.QueryParams()
	known := append(query.ListFilterKeys(), extraKeys...)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(known, key) { // an ignored filter would match every record
			return q, fmt.Errorf("there is no parameter %q; %s", key, config.SuggestName(key, known))
		}
	}
	parseNumber := func(key string, fallback, maxValue uint64) (uint64, error) {
		if !values.Has(key) {
			return fallback, nil
		}
		n, err := strconv.ParseUint(values.Get(key), 10, 64)
		if err != nil || n > maxValue {
			return 0, fmt.Errorf("%s takes a whole number of at most %d", key, maxValue)
		}
		return n, nil
	}
	if q.after, err = parseNumber("after", 0, math.MaxInt64); err != nil {
		return q, err
	}
	if q.limit, err = parseNumber("limit", store.RingSize, store.RingSize); err != nil {
		return q, err
	}
	if q.Filter, err = query.ParseFilter(values, time.Now()); err != nil {
		return q, err
	}
	_, stage := c.Gateway.ActiveConfig()
	return q, q.CheckDetectors(slices.Sorted(maps.Keys(stage.Detectors())))
}

// listRecentRecords returns records from the in-memory ring buffer.
func (c adminHandler) listRecentRecords(ctx *echo.Context) error {
	q, err := c.parseRecordQuery(ctx, "limit", "after")
	if err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, err.Error())
	}
	records, last := query.ListRecordsAfter(c.Audit, q.after, int(q.limit), q.Filter)
	return sendRecords(ctx, records, last)
}

// searchRecords reads the log on disk backwards. A search can occupy a CPU core, so searches are serialized.
func (c adminHandler) searchRecords(ctx *echo.Context) error {
	q, err := c.parseRecordQuery(ctx, "limit")
	if err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, err.Error())
	}
	if err := c.acquireSearchSemaphore(ctx.Request().Context()); err != nil {
		return err
	}
	page, err := query.ReadPage(ctx.Request().Context(), c.DataDir, int(q.limit), q.Filter)
	<-c.searchSemaphore
	if err != nil {
		return newLogReadError(err)
	}
	ctx.Response().Header().Set("Inconclusive-Count", strconv.Itoa(page.InconclusiveCount))
	return sendRecords(ctx, page.Records, page.LastSeq)
}

func (c adminHandler) acquireSearchSemaphore(ctx context.Context) error {
	select {
	case c.searchSemaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return newLogReadError(ctx.Err())
	}
}

func newLogReadError(err error) error {
	return echo.NewHTTPError(http.StatusServiceUnavailable, "The audit log cannot be read: "+err.Error())
}

// scanRecords passes the records on disk that match filter to visit, the oldest first, until it returns false. It
// skips corrupt lines, and returns an HTTP error.
func (c adminHandler) scanRecords(ctx context.Context, filter query.Filter, visit func(*audit.Record) bool) error {
	return c.visitRecords(ctx, query.SearchRecords(filter, c.DataDir), visit)
}

// visitRecords is scanRecords for any iteration over the log on disk.
func (c adminHandler) visitRecords(
	ctx context.Context, records iter.Seq2[*audit.Record, error], visit func(*audit.Record) bool,
) error {
	if err := c.acquireSearchSemaphore(ctx); err != nil {
		return err
	}
	defer func() { <-c.searchSemaphore }()
	for record, err := range records {
		if _, isCorruptLine := errors.AsType[*query.LineError](err); isCorruptLine {
			continue
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return newLogReadError(err)
		}
		if !visit(record) {
			break
		}
	}
	return nil
}

// sendRecords writes the stored lines unchanged, so that their hashes remain verifiable.
func sendRecords(ctx *echo.Context, records []*audit.Record, last uint64) error {
	body := []byte{'['}
	for i, record := range records {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(body, record.Line...)
	}
	ctx.Response().Header().Set("Last-Seq", strconv.FormatUint(last, 10))
	return ctx.JSONBlob(http.StatusOK, append(body, "]\n"...))
}
