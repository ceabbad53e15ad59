package console

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"net/http"

	"github.com/labstack/echo/v5"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/config"
)

// maxExportSize bounds an export, which is buffered so that an error cannot leave an incomplete file.
const maxExportSize config.Size = 32 << 20

// exportRecords sends every matching record as CSV, or as the stored JSON lines.
func (c adminHandler) exportRecords(ctx *echo.Context) error {
	q, err := c.parseRecordQuery(ctx, "format")
	if err != nil {
		return echo.NewHTTPError(http.StatusBadRequest, err.Error())
	}
	format := cmp.Or(ctx.QueryParam("format"), "jsonl")
	var body bytes.Buffer
	out := bufio.NewWriter(&body)
	contentType, writeRecord := "application/x-ndjson", func(r *audit.Record) {
		body.Write(r.Line)
		body.WriteByte('\n')
	}
	switch format {
	case "jsonl":
	case "csv":
		body.WriteString("\uFEFF") // without a BOM, Excel does not decode UTF-8
		contentType, writeRecord = "text/csv; charset=utf-8", query.NewCSVWriter(out)
	default:
		return echo.NewHTTPError(http.StatusBadRequest, "format is csv or jsonl")
	}
	recordCount := 0
	err = c.scanRecords(ctx.Request().Context(), q.Filter, func(r *audit.Record) bool {
		writeRecord(r)
		recordCount++
		return body.Len() <= int(maxExportSize)
	})
	if err != nil {
		return err
	}
	_ = out.Flush() // a bytes.Buffer does not fail
	if body.Len() > int(maxExportSize) {
		return echo.NewHTTPError(http.StatusUnprocessableEntity, fmt.Sprintf(
			`The export is larger than %v. Narrow the filter, or run "mcp-guardian audit export".`, maxExportSize))
	}
	// The filter is not recorded, because it may hold a sensitive value. On error the record stays buffered.
	_ = c.recordAdminEvent(ctx, audit.Event{Action: "export", Detail: fmt.Sprintf("format %s, record count %d", format, recordCount)})
	return ctx.Blob(http.StatusOK, contentType, body.Bytes())
}
