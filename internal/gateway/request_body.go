package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/quota"
)

// A clientMessage is one message from a client, with its refusal if it must not be forwarded.
type clientMessage struct {
	msg     *jsonrpc.Message // nil if it could not be parsed
	id      []byte           // nil if it has none that can be answered
	refusal *chain.Refusal
	// refusalAfterChain, if set, answers the message once the chain has accepted it.
	refusalAfterChain *chain.Refusal
}

// expectsResponse reports whether the client gets a response to m.
func (m clientMessage) expectsResponse() bool { return m.id != nil || m.refusal != nil }

func (m clientMessage) isCancellation() bool { return m.msg != nil && m.msg.Method == mcp.Cancelled }

// A requestBody holds the parsed messages of one POST, and their memory.
type requestBody struct {
	messages     []clientMessage
	isBatch      bool
	buf          jsonrpc.Buffer
	chargedBytes int // acquired for its calls

	lease       requestLease   // for buf, the index and the calls
	inspections []quota.Lease  // one for each message
	inlineLease [1]quota.Lease // backs inspections unless the body is a batch
}

// A requestLease reserves all memory of a large request at its first acquisition above maxPreallocation. Otherwise
// parallel requests could fill the budget with their buffers, and then all wait for the rest of their memory.
type requestLease struct {
	quota.Lease
	reservation int // zero once it is reserved, or if the request is small or its length unknown
}

func (l *requestLease) Acquire(ctx context.Context, size int) error {
	if l.reservation > 0 && size > maxPreallocation {
		reservation := l.reservation
		l.reservation = 0
		if err := l.ReserveBytes(ctx, reservation); err != nil {
			return err
		}
	}
	return l.Lease.Acquire(ctx, size)
}

// estimateReservation returns the most memory that a body of contentLength bytes needs with its index and its
// forwarded copy, or zero if it may fit in a small lease.
func estimateReservation(contentLength int64, limits *config.Limits) int {
	const indexEntrySize = 12
	length := int(min(contentLength, int64(limits.RequestSize)))
	if 2*length+callOverhead <= quota.MaxSmallLease {
		return 0
	}
	entryCount := min(length/2, 2*limits.Values) // each value may have a key
	return 2*(length+indexEntrySize*entryCount) + callOverhead
}

// errListenTooLarge keeps a stream from holding memory that large messages share for its whole lifetime.
var errListenTooLarge = newInvalidRefusal(http.StatusRequestEntityTooLarge, chain.CodeLimit,
	"A %s request may take at most %d KiB of memory. Split it into several.", mcp.Listen, quota.MaxSmallLease>>10)

// releaseMemory returns the body's leases to limits.bytes-in-flight.
func (body *requestBody) releaseMemory() {
	for i := range body.inspections {
		body.inspections[i].ReleaseAll()
	}
	body.buf.Reset()
}

const (
	// maxPreallocation bounds the memory that a Content-Length header alone can allocate.
	maxPreallocation = 64 << 10
	// The search for the id of an oversized request ends after idScanTimeout,
	// or after idScanIdleTimeout without data.
	idScanTimeout     = 3 * time.Second
	idScanIdleTimeout = 500 * time.Millisecond
)

// readBody reads and parses the body, whatever its content type. If refusal is not nil,
// it applies to every message. The caller must call releaseMemory on the result.
func (rc *requestContext) readBody(refusal *chain.Refusal) *requestBody {
	limits := rc.relay.limits
	body := new(requestBody)
	body.lease.Lease = rc.relay.budget.NewLease(rc.client.user, quota.Request, limits.MemoryTimeout)
	body.lease.reservation = estimateReservation(rc.request.ContentLength, limits)
	body.buf = jsonrpc.Buffer{Limit: int(limits.RequestSize), Budget: &body.lease, Context: rc.request.Context()}
	if r := rc.fillBuffer(&body.buf); r != nil {
		rc.writer.w.Header().Set("Connection", "close")
		body.messages = []clientMessage{{id: getRequestID(body.buf.ScanID()), refusal: r}}
		return body
	}
	body.messages, body.isBatch = rc.parseBody(&body.buf)
	if slices.ContainsFunc(body.messages, clientMessage.isCancellation) {
		rc.relay.beforeParse.WaitForEarlierCalls() // a request cannot be cancelled before its id is registered
	}
	memoryRefusal := rc.acquireCallMemory(body)
	body.lease.EndReservation()
	for i, m := range body.messages {
		if m.msg != nil && m.msg.Method == mcp.Listen && body.lease.Used() > quota.MaxSmallLease {
			m.refusal = cmp.Or(m.refusal, errListenTooLarge)
		}
		body.messages[i].refusal = cmp.Or(refusal, m.refusal, memoryRefusal)
	}
	return body
}

// acquireCallMemory charges the body's lease for its calls, and gives each message an inspection lease.
func (rc *requestContext) acquireCallMemory(body *requestBody) *chain.Refusal {
	body.inspections = body.inlineLease[:]
	if len(body.messages) > 1 {
		body.inspections = make([]quota.Lease, len(body.messages))
	}
	size := len(body.messages) * callOverhead
	for i, m := range body.messages {
		if m.msg != nil {
			body.inspections[i] = rc.relay.budget.NewLease(rc.client.user, quota.Inspection, rc.relay.limits.MemoryTimeout)
			m.msg.Budget = &body.inspections[i]
			size += len(m.msg.Root.Raw()) + m.msg.Root.IndexMemory() // for the edited copy that is forwarded
		}
	}
	if err := body.buf.Acquire(size); err != nil {
		return quota.ToRefusal(err)
	}
	body.chargedBytes = size
	return nil
}

// convertParseError returns the refusal for a parse error, which may be a failed wait for memory.
func convertParseError(err error) *chain.Refusal {
	if _, isRefusal := errors.AsType[*chain.Refusal](err); isRefusal || errors.Is(err, context.Canceled) {
		return quota.ToRefusal(err)
	}
	return newMalformedRefusal(err)
}

// fillBuffer reads the body into buf. If the body does not fit, it keeps reading
// for up to idScanTimeout, so that buf can find the id for the error response.
func (rc *requestContext) fillBuffer(buf *jsonrpc.Buffer) *chain.Refusal {
	if encoding := rc.request.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return errContentEncoding
	}
	setDeadline := rc.writer.control.SetReadDeadline
	reader := &deadlineReader{
		source: rc.request.Body, setDeadline: setDeadline, timeout: rc.relay.limits.ClientTimeout, chunkSize: 1 << 20,
	}
	err := buf.ReadMessage(reader, rc.request.ContentLength, maxPreallocation)
	_, overflowErr := buf.Bytes()
	switch {
	case err != nil:
		return errBodyIncomplete
	case overflowErr == nil:
		_ = setDeadline(time.Time{})
		return nil
	}
	rest := &deadlineReader{source: rc.request.Body, setDeadline: setDeadline, timeout: idScanIdleTimeout, chunkSize: 1}
	for start, err := time.Now(), error(nil); err == nil && time.Since(start) < idScanTimeout; {
		_, err = io.CopyN(buf, rest, maxPreallocation)
	}
	if !errors.Is(overflowErr, jsonrpc.ErrTooLarge) {
		return quota.ToRefusal(overflowErr)
	}
	return newInvalidRefusal(http.StatusRequestEntityTooLarge, chain.CodeLimit,
		"The request is larger than %v (limits.request-size).", rc.relay.limits.RequestSize)
}

// A deadlineReader fails once its reads have waited for timeout in all without receiving chunkSize bytes.
type deadlineReader struct {
	source      io.Reader
	setDeadline func(time.Time) error
	timeout     time.Duration
	chunkSize   int

	byteCount int           // of the current chunk
	waited    time.Duration // for the current chunk
}

func (r *deadlineReader) Read(p []byte) (int, error) {
	start := time.Now()
	_ = r.setDeadline(start.Add(r.timeout - r.waited))
	n, err := r.source.Read(p)
	r.byteCount += n
	r.waited += time.Since(start)
	if r.byteCount >= r.chunkSize {
		r.byteCount, r.waited = 0, 0
	}
	return n, err
}

func (rc *requestContext) parseBody(buf *jsonrpc.Buffer) (messages []clientMessage, isBatch bool) {
	l := rc.relay.limits
	limits := l.RequestParseLimits()
	limits.Meter = buf
	data, _ := buf.Bytes()
	rc.relay.beforeParse.YieldIfSmall(len(data))
	parts, isBatch, err := jsonrpc.SplitBatch(data, l.Batch, limits.Limits)
	if err == nil && len(parts) == 0 {
		err = errors.New("the batch is empty")
	}
	if err != nil {
		return []clientMessage{{refusal: convertParseError(err)}}, false
	}
	messages = make([]clientMessage, len(parts))
	for i, part := range parts {
		messages[i] = parseMessage(part, limits)
		if isBatch && rc.client.session.version >= mcp.FirstRevisionWithoutBatches {
			messages[i].refusal = newMalformedRefusal(errors.New("this protocol revision has no batches"))
		} else if m := messages[i].msg; isBatch && m != nil && m.Method == mcp.Initialize {
			messages[i].refusal = newMalformedRefusal(errors.New("initialize cannot be part of a batch"))
		}
	}
	return messages, isBatch
}

func parseMessage(data []byte, limits jsonrpc.Limits) clientMessage {
	msg, err := jsonrpc.ParseStrict(data, limits)
	parsed := clientMessage{msg: msg}
	if err != nil {
		parsed.refusal = convertParseError(err)
	} else if mcp.IsRemovedMethod(msg) {
		parsed.refusal = errRemovedMethod // like a server, report the method before the params
	} else if err := mcp.CheckUnambiguous(msg); err != nil {
		parsed.refusal = newMalformedRefusal(err)
	}
	switch {
	case msg == nil:
		parsed.id = getRequestID(jsonrpc.ScanID(data))
	case msg.Kind != jsonrpc.Response && jsonrpc.IsValidID(msg.ID):
		parsed.id = bytes.Clone(msg.ID.Raw())
	}
	return parsed
}

// getRequestID returns the scanned id, unless the message is a response: an error
// with that id would answer one of the client's own requests.
func getRequestID(s *jsonrpc.IDScanner) []byte {
	if s.HasMethod() {
		return s.ID()
	}
	return nil
}

// checkHeaders refuses the messages that the request's headers contradict.
func (rc *requestContext) checkHeaders(body *requestBody, required bool) {
	for i, m := range body.messages {
		if m.refusal != nil {
			continue
		}
		if err := mcp.CheckHeaders(rc.request.Header, m.msg, required); err != nil {
			body.messages[i].refusal = newInvalidRefusal(http.StatusBadRequest, mcp.CodeHeaderMismatch, "Header mismatch: %v.", err)
		}
	}
}
