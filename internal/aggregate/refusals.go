package aggregate

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/upstream"
)

var (
	errNoSession = &chain.Refusal{
		Outcome: chain.Invalid, Code: chain.CodeInvalidRequest, Status: http.StatusBadRequest,
		Message: "The request needs an Mcp-Session-Id. Send initialize first, or use revision " +
			mcp.FirstRevisionWithoutSessions + ".",
	}
	errNoSessionStream = &chain.Refusal{
		Outcome: chain.Invalid, Code: chain.CodeInvalidRequest, Status: http.StatusMethodNotAllowed,
		Header:  http.Header{"Allow": {http.MethodPost}},
		Message: "This endpoint uses Streamable HTTP, in which GET and DELETE need an Mcp-Session-Id.",
	}
	errShutdown = &chain.Refusal{
		Outcome: chain.Interrupted, Code: chain.CodeUnavailable,
		Message: "The gateway is shutting down.", RetryHint: chain.RetryLater,
	}
	errStateLost = &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeStateLost,
		Message:   "The server ended its session, and the session's state, such as an open transaction, is lost.",
		RetryHint: "Later calls use a new session: first repeat the steps that this call depends on.",
	}
	errUnauthorized = &chain.Refusal{
		Outcome: chain.Unauthenticated, Code: chain.CodeUnauthenticated,
		Message: "The token does not meet this server's audience or required-scopes.",
	}
	errNoResponse   = upstream.NewFailure("The server ended its reply without an answer.")
	errForeignState = newInvalidParams("The requestState or the related task id was not issued by this server.")
	errCursor       = newInvalidParams("This endpoint returns each list in one page, so params.cursor is invalid.")
)

func newInvalidParams(format string, args ...any) *chain.Refusal {
	return &chain.Refusal{Outcome: chain.Invalid, Code: mcp.CodeInvalidParams, Message: fmt.Sprintf(format, args...)}
}

func newTimeout(format string, args ...any) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.TimedOut, Code: chain.CodeTimeout, Message: fmt.Sprintf(format, args...), RetryHint: chain.RetryLater,
	}
}

// maxQuotedLength bounds the text of a member or a client that an error message quotes.
const maxQuotedLength = 300

func truncateText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxQuotedLength)], "")
}

// convertErrorResponse returns the refusal for the error response to one of the aggregator's own requests.
func convertErrorResponse(response *jsonrpc.Message) *chain.Refusal {
	if response.CommitEdits() != nil {
		return errNoResponse
	}
	refusal := &chain.Refusal{Outcome: chain.Failed, Code: response.ErrorCode()}
	message := response.Error.Get("message").Str()
	if callStatus := response.Error.Get("data", "callStatus"); callStatus.Exists() {
		message, _, _ = strings.Cut(message, " The call ") // that sentence is not about the client's call
		if refusal.Code == chain.CodeDenied && callStatus.EqualsString("not_run") {
			refusal.Outcome, refusal.Rule = chain.Denied, response.Error.Get("data", "rule").Str()
		}
	}
	refusal.Message = truncateText(message)
	return refusal
}

// convertError returns the refusal in err, or errNoResponse.
func convertError(err error) *chain.Refusal {
	if refusal, ok := errors.AsType[*chain.Refusal](err); ok {
		return refusal
	}
	return errNoResponse
}
