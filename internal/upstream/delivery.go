package upstream

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
)

// roundTripTracked sends req under ctx and updates the chain.Delivery of the call that ctx
// tracks. A POST counts as written unless it failed without a connection.
func roundTripTracked(ctx context.Context, transport http.RoundTripper, req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodPost {
		return transport.RoundTrip(req.WithContext(ctx))
	}
	var isConnected atomic.Bool
	trace := &httptrace.ClientTrace{
		// net/http requests another connection only if the server has not processed the POST.
		GetConn: func(string) { isConnected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { isConnected.Store(true) },
	}
	attempt := chain.BeginWrite(ctx)
	resp, err := transport.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil && !isConnected.Load() {
		attempt.MarkNotWritten()
	} else if err == nil && isRejectedUnprocessed(req, resp) {
		attempt.MarkRejected()
	}
	return resp, err
}

// isRejectedUnprocessed reports whether resp refuses the credential or the session of req, which a server checks
// before it runs a call. A 403 may come from the tool itself.
func isRejectedUnprocessed(req *http.Request, resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized ||
		resp.StatusCode == http.StatusNotFound && req.Header[mcp.HeaderSession] != nil
}
