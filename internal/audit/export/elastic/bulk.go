package elastic

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"mcp-guardian/internal/protocol/rawjson"
)

const bulkOperation = "writing records"

// A Rejection is a line that the cluster rejected permanently.
type Rejection struct {
	Line   []byte
	Type   string
	Reason string // may quote the line
}

// A bulkResult accumulates the results of one SendBatch.
type bulkResult struct {
	retryLines [][]byte
	rejected   []Rejection
	err        error
}

// SendBatch creates a document for each line, with the record's ID, so that a line that is sent twice is stored
// once. It returns the lines to retry, with a non-nil error, and the lines that were permanently rejected.
func (c *Client) SendBatch(ctx context.Context, lines [][]byte) (retryLines [][]byte, rejected []Rejection, err error) {
	if !c.isPrepared {
		if err := c.prepareDataStream(ctx); err != nil {
			return lines, nil, err
		}
		c.isPrepared = true
	}
	if c.mayResendAcrossRollover && len(lines) > 0 {
		unstored := c.removeStoredLines(ctx, lines)
		c.mayResendAcrossRollover, lines = len(unstored) < len(lines), unstored // duplicates may continue in the next batch
	}
	var r bulkResult
	for len(lines) > 0 {
		n, size := 1, len(lines[0])
		for ; n < len(lines) && (c.maxRequestBytes == 0 || size+len(lines[n]) <= c.maxRequestBytes); n++ {
			size += len(lines[n])
		}
		switch err := c.sendBulkRequest(ctx, lines[:n], &r); {
		case err == nil:
		case hasStatus(err, http.StatusRequestEntityTooLarge) && n > 1:
			c.maxRequestBytes = size / 2
			continue
		case hasStatus(err, http.StatusRequestEntityTooLarge):
			r.rejected = append(r.rejected, Rejection{lines[0], "too_large", "the record alone exceeds the request size limit"})
			c.maxRequestBytes = 0 // this record alone caused the lower limit
		default:
			c.isPrepared = false // the cluster may restart without the data stream
			return append(r.retryLines, lines...), r.rejected, err
		}
		lines = lines[n:]
	}
	return r.retryLines, r.rejected, r.err
}

// removeStoredLines returns the lines whose IDs a search of the data stream does not find. If the search fails, as
// with a write-only API key, it returns all lines: a duplicate is preferable to a lost record.
func (c *Client) removeStoredLines(ctx context.Context, lines [][]byte) (unstored [][]byte) {
	ids := make([]string, len(lines))
	for i, line := range lines {
		root, _ := rawjson.Parse(line, rawjson.Limits{}) // a damaged line has no id
		ids[i] = root.Get("id").Str()
	}
	validIDs := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" })
	values, _ := json.Marshal(validIDs) // strings always encode
	search := fmt.Appendf(nil, `{"size":%d,"_source":false,"query":{"ids":{"values":%s}}}`, len(ids), values)
	target := "/" + c.stream + "/_search" + formatFilterQuery("hits.hits._id")
	reply, _ := c.sendRequest(ctx, "looking for records", http.MethodPost, target, search)
	stored := map[string]bool{}
	for hit := range reply.Get("hits", "hits").Elements() {
		stored[hit.Get("_id").Str()] = true
	}
	for i, line := range lines {
		if !stored[ids[i]] {
			unstored = append(unstored, line)
		}
	}
	return unstored
}

// sendBulkRequest sends one request. If it returns an error, it has not changed r.
func (c *Client) sendBulkRequest(ctx context.Context, lines [][]byte, r *bulkResult) error {
	size := 0
	for _, line := range lines {
		size += 2*len(line) + documentOverhead
	}
	body := make([]byte, 0, size) // not reused, since the transport may read it after an early reply
	var sent [][]byte
	var corrupt []Rejection
	for _, line := range lines {
		var ok bool
		if body, ok = appendAction(body, line); ok {
			sent = append(sent, line)
		} else {
			corrupt = append(corrupt, Rejection{line, "not_a_record", "this line of the log is damaged"})
		}
	}
	if len(sent) > 0 {
		query := formatFilterQuery("items.*.status", "items.*.error.type", "items.*.error.reason", "items.*.failure_store", "error.type")
		reply, err := c.sendRequest(ctx, bulkOperation, http.MethodPost, "/"+c.stream+"/_bulk"+query, body)
		if err != nil {
			return err
		}
		items := slices.Collect(reply.Get("items").Elements())
		if len(items) != len(sent) {
			return errors.New(bulkOperation + ": the number of response items differs from the number of records")
		}
		r.classifyItems(sent, items)
		c.isPrepared = r.err == nil
	}
	r.rejected = append(r.rejected, corrupt...)
	return nil
}

// classifyItems adds the lines of failed items to retryLines or rejected. A bulk response has status 200 even if
// items failed.
func (r *bulkResult) classifyItems(lines [][]byte, items []rawjson.Value) {
	isAnyStored := slices.ContainsFunc(items, func(item rawjson.Value) bool { return isStored(item.Get("create")) })
	for i, item := range items {
		item = item.Get("create")
		if isStored(item) {
			continue
		}
		status := parseInt(item.Get("status"))
		errorType, reason := item.Get("error", "type").Str(), item.Get("error", "reason").Str()
		switch {
		case item.Get("failure_store").EqualsString("used"):
			r.rejected = append(r.rejected,
				Rejection{lines[i], "failure_store", "the cluster put the record in the data stream's failure store"})
		case status == http.StatusBadRequest && (isAnyStored || isDocumentError(errorType, reason)):
			r.rejected = append(r.rejected, Rejection{lines[i], errorType, reason})
		default:
			// Status 400 for every item indicates a cluster problem, such as a closed index or too many shards.
			r.retryLines = append(r.retryLines, lines[i])
			r.err = &statusError{operation: bulkOperation, status: status, errorType: errorType}
		}
	}
}

func isStored(item rawjson.Value) bool {
	status := parseInt(item.Get("status"))
	return (status/100 == 2 || status == http.StatusConflict) && !item.Get("failure_store").EqualsString("used")
}

func isDocumentError(errorType, reason string) bool {
	return errorType == "document_parsing_exception" || errorType == "mapper_parsing_exception" ||
		errorType == "strict_dynamic_mapping_exception" || strings.Contains(reason, "immense term")
}

// documentOverhead is about what appendAction adds to its two copies of a line.
const documentOverhead = 512

// appendAction appends the two lines that create a record's document: the
// record's own members, unchanged, after those that ECS has names for. The signed
// bytes are also in event.original, because a cluster may rebuild _source, as
// the logsdb index mode does, and keeps only a string's value exactly.
func appendAction(dst, line []byte) ([]byte, bool) {
	root, _ := rawjson.Parse(line, rawjson.Limits{}) // a damaged line has no members
	var id, timestamp, trace, span, user, outcome, method, duration rawjson.Value
	for key, value := range root.Members() {
		switch string(key.Text()) {
		case "id":
			id = value
		case "timestamp":
			timestamp = value
		case "traceId":
			trace = value
		case "spanId":
			span = value
		case "userId":
			user = value
		case "outcome":
			outcome = value
		case "method":
			method = value
		case "durationMs":
			duration = value
		}
	}
	if n := len(id.Text()); n == 0 || n > maxIDBytes || !timestamp.Exists() {
		return dst, false
	}
	dst = append(append(append(dst, `{"create":{"_id":`...), id.Raw()...), "}}\n"...)
	dst = append(append(dst, `{"@timestamp":`...), timestamp.Raw()...)
	dst = appendID(appendID(appendID(dst, "trace", trace), "span", span), "user", user)
	dst = append(append(dst, `,"event":{"dataset":"mcp_guardian.audit","outcome":"`...), mapEventOutcome(outcome)...)
	dst = strconv.AppendInt(append(dst, `","duration":`...), int64(parseInt(duration))*1e6, 10)
	if len(method.Text()) > 0 {
		dst = append(append(dst, `,"action":`...), method.Raw()...)
	}
	dst = rawjson.AppendQuoted(append(dst, `,"original":`...), string(line))
	return append(append(append(dst, "},"...), line[1:]...), '\n'), true
}

// maxIDBytes is the longest _id. A longer one would fail the whole request.
const maxIDBytes = 512

func appendID(dst []byte, name string, id rawjson.Value) []byte {
	if len(id.Text()) == 0 {
		return dst
	}
	dst = append(append(append(dst, `,"`...), name...), `":{"id":`...)
	return append(append(dst, id.Raw()...), '}')
}

// mapEventOutcome returns one of the three values that ECS allows.
func mapEventOutcome(outcome rawjson.Value) string {
	switch string(outcome.Text()) {
	case "success":
		return "success"
	case "error", "denied", "invalid", "unauthenticated", "failed":
		return "failure"
	}
	return "unknown" // the server may have done the work
}
