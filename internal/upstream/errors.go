package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
)

// ErrCredential is the refusal for a server's 401 or 403.
var ErrCredential = NewFailure("The server refused the gateway's credential (HTTP status 401 or 403).")

var errNotMCP = errors.New("the response is not an MCP message")

// NewFailure returns a refusal with chain.CodeUpstream and HTTP status 502, for a call that failed upstream.
func NewFailure(format string, args ...any) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUpstream, Status: http.StatusBadGateway,
		Message: fmt.Sprintf(format, args...),
	}
}

// NewLimitError returns the refusal for a call that would exceed limits.<key>. resource is the plural name of what
// the limit counts.
func NewLimitError(resource, key string) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeLimit, Status: http.StatusTooManyRequests,
		Message:   fmt.Sprintf("There are too many %s (limits.%s or limits.%[2]s-per-user).", resource, key),
		RetryHint: chain.RetryLater,
	}
}

// newUnreadableMessageError returns the refusal for a server message that could not be buffered or parsed.
func (s *Resources) newUnreadableMessageError(cause error) *chain.Refusal {
	if refusal, ok := errors.AsType[*chain.Refusal](cause); ok { // from the memory budget
		return refusal
	}
	if errors.Is(cause, jsonrpc.ErrTooLarge) {
		r := NewFailure("The server's message is larger than %v (limits.message-size), so it was withheld.",
			s.Limits.MessageSize)
		r.Code = chain.CodeLimit
		return r
	}
	return NewFailure("The server's message could not be inspected, so it was withheld: %v.", cause)
}

// translateNetworkError converts err to a refusal, or returns the cause of ctx if that is done. It omits the text of
// err, which contains internal addresses and may quote the server's response.
func (s *Resources) translateNetworkError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if r, ok := errors.AsType[*chain.Refusal](err); ok {
		return r
	}
	if errors.Is(err, jsonrpc.ErrTooLarge) {
		return s.newUnreadableMessageError(err)
	}
	if reason := describeConnectError(err); reason != "" {
		return NewFailure("The server cannot be reached: %s.", reason)
	}
	if errors.Is(err, errNotMCP) {
		return NewFailure("The server cannot be used: %v.", err)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return NewFailure("The server closed the connection before it answered.")
	}
	return NewFailure("The connection to the server failed.")
}

// describeConnectError returns the reason why connecting failed, or "" if err is another kind of error.
func describeConnectError(err error) string {
	op, _ := errors.AsType[*net.OpError](err)
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name does not resolve"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its TLS certificate is not trusted for that name (see tls.ca)"
	}
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return "it uses plain HTTP, but its url has the scheme https"
	case op == nil:
		return ""
	case op.Op == "remote error":
		return "it refused the TLS handshake (see tls.cert)"
	case op.Op != "dial":
		return ""
	case op.Timeout():
		return "connecting timed out (limits.connect-timeout)"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the connection was refused"
	}
	return "connecting failed"
}

// The refusals that concern a session.
var (
	ErrSessionGone = &chain.Refusal{
		Outcome: chain.Invalid, Code: chain.CodeNotFound, Status: http.StatusNotFound,
		Message: "There is no such session. Start a new one with initialize.",
	}
	ErrDuplicateID = &chain.Refusal{
		Outcome: chain.Invalid, Code: chain.CodeInvalidRequest, Status: http.StatusBadRequest,
		Message: "A request with this id is still in flight in this session. Use a new id.",
	}
	errNoSession = &chain.Refusal{
		Outcome: chain.Invalid, Code: chain.CodeInvalidRequest, Status: http.StatusBadRequest,
		Message: "The request needs an Mcp-Session-Id. Send initialize first, or post a single call to this URL with /message added.",
	}
	errClosed = &chain.Refusal{
		Outcome: chain.Interrupted, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable,
		Message: "The gateway has closed its connection to the server.",
	}
)
