package chain

import (
	"net/http"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// A Call holds one client message and the results of processing it. Each field has
// one writer, which its comment names; all other code only reads it. The exception is
// NewObserver, which swaps Message for a copy and resets the enforcing fields of Decision and Scan.
type Call struct {
	// Written by the creator of the call (package gateway or dryrun), before Chain.Begin.
	Started       time.Time
	Server        string      // the server id; unvalidated client input unless Routed
	Routed        bool        // Server names a configured server
	Endpoint      string      // the path of the aggregated endpoint that the call arrived on, else ""
	User          *User       // never nil
	ClaimedUserID string      // the unverified X-User-Id, if no issuer is configured
	Session       string      // X-Session-Id, else a digest of the protocol session, else ""
	Protocol      string      // the protocol revision, if known
	ClientAddr    string      // the client's IP address
	Header        http.Header // the client's headers; read-only
	Stdio         bool        // the server receives no headers, so trace context is sent in _meta
	Method        string      // Message.Method, or ""
	Tool          string      // the tool name of a tools/call
	// IsTransportRequest marks a GET or DELETE, which carries no call that could have run.
	IsTransportRequest bool
	// Message is nil if the request could not be parsed. Stages may edit its content. The
	// creator replaces it with a copy without params when a sent request loses its stream.
	Message *jsonrpc.Message

	// Written by the creator of the call, before Chain.FinishWithResponse.
	//
	// Resumed is true if the response arrived on another stream than the request's. It may
	// then be a replay for an earlier request with that id, so Method and Tool are unreliable.
	Resumed         bool
	CancelRequested bool // the client sent notifications/cancelled for the request

	Trace    Trace      // written by the telemetry stage
	Scan     ScanResult // written by the DLP stage
	Decision Decision   // written by the policy stage, except Limit.Acquired
	Facts    Facts      // each field names its writer

	// Written by the Chain.
	Forwarded  time.Time     // when the last stage accepted the request; reset to zero if the call ends as NotSent
	AnsweredAt time.Time     // when the server's response reached the chain
	Timings    []StageTiming // collected only if Trace.Timed
	Outcome    Outcome
	Refusal    *Refusal // the gateway's own error, if the client got one
	ErrorCode  int      // the code of the JSON-RPC error that the client got, or 0
	ReplySize  int      // the size of the server's response, in bytes
	// Response is the server's response with the stages' edits. It is set only while FinishWithResponse runs Finish.
	Response *jsonrpc.Message

	delivery deliveryState // written through BeginWrite and MarkAnswered
}

// MayReplyForAnyTool reports whether the call's replies could come from any tool,
// as a task result or a response on a resumed stream can.
func (c *Call) MayReplyForAnyTool() bool {
	return c.Resumed || c.Method == "" || c.Method == mcp.Listen || mcp.IsTaskMethod(c.Method)
}

// HasClientSessionID reports whether Session is the client's unvalidated X-Session-Id header.
func (c *Call) HasClientSessionID() bool { return c.Header["X-Session-Id"] != nil }

// A StageTiming is the time that one stage spent on one message.
type StageTiming struct {
	Stage      string
	Reply      bool
	Start, End time.Time
}

// An Outcome is the final status of a call.
type Outcome string

// The outcomes of a call.
const (
	Succeeded       Outcome = "success"
	Errored         Outcome = "error"           // the server answered with an error, or a result with isError
	Denied          Outcome = "denied"          // policy or DLP refused it
	Pending         Outcome = "pending"         // it waits for approval and has not run
	Invalid         Outcome = "invalid"         // malformed, over a limit, or for an unknown server or session
	Unauthenticated Outcome = "unauthenticated" // no acceptable token
	Failed          Outcome = "failed"          // the server or a stage failed
	TimedOut        Outcome = "timeout"
	Cancelled       Outcome = "cancelled"
	Disconnected    Outcome = "disconnected"
	Interrupted     Outcome = "shutdown"
	Unknown         Outcome = "unknown" // the gateway crashed while it ran
)
