package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/upstream"
)

var (
	errNoServer        = newInvalidRefusal(http.StatusNotFound, chain.CodeNotFound, "There is no server with this id, or it is disabled.")
	errRemovedMethod   = newInvalidRefusal(http.StatusNotFound, mcp.CodeMethodNotFound, "This protocol revision does not have this method.")
	errContentEncoding = newInvalidRefusal(http.StatusUnsupportedMediaType, chain.CodeInvalidRequest, "The request must not be compressed.")
	errBodyIncomplete  = newInvalidRefusal(http.StatusRequestTimeout, chain.CodeParse, "The request's body was incomplete, or stalled for limits.client-timeout.")
	errStreamLimit     = upstream.NewLimitError("open streams", "sessions")
	errNoResponse      = upstream.NewFailure("The server ended its reply without an answer.")
	errBanned          = chain.NewDenial("", "Policy denies this user everything on this server.")

	errDraining = &chain.Refusal{
		Outcome: chain.Interrupted, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable,
		Header:  http.Header{"Connection": {"close"}, "Retry-After": {"1"}},
		Message: "The gateway is shutting down.", RetryHint: chain.RetryLater,
	}
	errShutdown = &chain.Refusal{
		Outcome: chain.Interrupted, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable,
		Message: "The gateway shut down before the server answered.",
	}
	errTokenExpired = &chain.Refusal{
		Outcome: chain.Disconnected, Code: chain.CodeUnauthenticated,
		Message: "The token that opened this stream has expired, and a new stream needs a new token.",
	}
	errStreamUnauthorized = &chain.Refusal{
		Outcome: chain.Disconnected, Code: chain.CodeUnauthenticated,
		Message: "The server no longer accepts the token that opened this stream. Sign in again.",
	}
	errUnauthorized = &chain.Refusal{
		Outcome: chain.Unauthenticated, Code: chain.CodeUnauthenticated, Status: http.StatusForbidden,
		Message: "The token does not meet this server's audience or required-scopes. Sign in again.",
	}

	errNoEventStream        = newInvalidRefusal(0, mcp.CodeMethodNotFound, "This client cannot take requests.")
	errResumeWithoutSession = newInvalidRefusal(http.StatusBadRequest, chain.CodeInvalidRequest,
		"Only a stream within a session can be resumed.")

	// errSilenceTimeout is the cause of a call's context after limits.silence-timeout without a message.
	errSilenceTimeout = errors.New("limits.silence-timeout exceeded")
)

func newInvalidRefusal(status, code int, format string, args ...any) *chain.Refusal {
	return &chain.Refusal{Outcome: chain.Invalid, Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// newMalformedRefusal returns the refusal for a message that failed parsing or validation with err.
func newMalformedRefusal(err error) *chain.Refusal {
	if _, ok := errors.AsType[*rawjson.SyntaxError](err); ok {
		return newInvalidRefusal(http.StatusBadRequest, chain.CodeParse, "Parse error: %v.", err)
	}
	if _, ok := errors.AsType[*rawjson.LimitError](err); ok {
		return newInvalidRefusal(http.StatusBadRequest, chain.CodeLimit, "The request is past a limit: it has %v.", err)
	}
	return newInvalidRefusal(http.StatusBadRequest, chain.CodeInvalidRequest, "Invalid request: %v.", err)
}

// convertToRefusal returns the refusal for err, or nil if err means that the client has disconnected.
func convertToRefusal(err error) *chain.Refusal {
	if r, ok := errors.AsType[*chain.Refusal](err); ok {
		return r
	}
	switch {
	case errors.Is(err, context.Canceled):
		return nil
	case errors.Is(err, io.EOF):
		return errNoResponse
	}
	return upstream.NewFailure("The call could not be relayed.")
}
