// Package upstream is the client side of the gateway. It presents Streamable HTTP, HTTP+SSE and stdio servers
// through one Streamable HTTP interface: the caller sends a message and reads a stream of events.
//
// Every error that the package returns for a call is a *chain.Refusal, or the cause of the call's context.
package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/state"
)

// A Request is the input of Server.Send, Server.Listen and Server.EndSession.
type Request struct {
	User    *chain.User
	Session string           // the server's own session id, or ""
	Header  http.Header      // the headers to forward; the Server takes ownership and modifies them
	Message *jsonrpc.Message // nil for Listen and EndSession
	// Resumes is true if the client resumes a stream that ends early. Otherwise the gateway resumes it.
	Resumes bool
	// Grant is set if the token in Header comes from a user's grant.
	Grant *Grant
	// IsForEndpoint is true for a request to a member of an aggregated endpoint.
	IsForEndpoint bool

	isSingleCall bool // Session is one that the gateway keeps for the user, not a client's
	isNewSession bool // Session was created for this initialize
}

// cloneWithMessage returns a request for another message in the same session.
func (r *Request) cloneWithMessage(msg *jsonrpc.Message) *Request {
	return &Request{
		User: r.User, Session: r.Session, Header: r.Header.Clone(), Message: msg,
		Grant: r.Grant, IsForEndpoint: r.IsForEndpoint, isSingleCall: r.isSingleCall,
	}
}

// A Response is a server's response to a Request. The caller must close it.
type Response struct {
	Status   int    // the HTTP status, or its Streamable HTTP equivalent
	Session  string // the session that this response opens, or ""
	Streamed bool   // the response is an event stream, not a single body
	Header   http.Header
	Stream
}

// A Stream yields a response's events, and then io.EOF.
type Stream interface {
	// Next waits for an event, which is valid until the next call of either method.
	Next() (Event, error)
	Close()
}

// An Event is one message, SSE event or body from a server. At most one of Message, Text and Dropped is set.
type Event struct {
	sse.Event
	Message *jsonrpc.Message
	Text    []byte // data that is not JSON-RPC, such as an error page
	Dropped *DroppedMessage
	Final   bool // the event is the response to the request
	IsLocal bool // the gateway wrote that response itself, so no stage inspects it
	Status  int  // if not zero, it overrides Response.Status

	source *quota.Lease // holds the memory of Message until the next read from its connection
}

// A DroppedMessage replaces a message that was too large to inspect or malformed.
type DroppedMessage struct {
	ID      []byte // nil if none was found
	Request bool   // the message has a method; if it also has an ID, the server expects a response
	Refusal *chain.Refusal
}

// A transport implements the methods of Server for one kind of upstream.
type transport interface {
	sendMessage(ctx context.Context, req *Request) (*Response, error)
	openStream(ctx context.Context, req *Request) (*Response, error)
	endSession(ctx context.Context, req *Request) (*Response, error)
	// closeWhenIdle closes the idle connections, and the others when their requests finish.
	closeWhenIdle()
	close()
}

// Resources holds the limits, quotas and callbacks that all servers share.
type Resources struct {
	Limits         config.Limits
	Log            *slog.Logger
	Version        string // the gateway's version
	Bytes          *quota.Budget
	Sessions       *quota.Pool
	MemberSessions *quota.Pool // those of aggregated endpoints
	Processes      *quota.Pool
	Buffers        *jsonrpc.Pool
	// Capabilities is the JSON that the gateway's own handshakes declare. Some
	// servers list a tool only to a client that can, for instance, sample.
	Capabilities string
	// Redact removes sensitive data from a line of a server's output before it is logged.
	Redact func(line string) string
	// Owners records which process holds each caller's state. If nil, lost state is not reported.
	Owners state.Owners
	// OnReplace, if set, is called when user is told that a process with their state was replaced.
	OnReplace func(serverID string, user *chain.User, reason string)

	runningProcesses sync.Map                   // stdio connection to *duplexSession, until the process exits
	endReasons       *lru.Cache[string, string] // by connection id
	lossReports      *lru.Cache[state.OwnerKey, lossReport]
	refusals         refusalLog
}

// NewResources returns the quotas and pools for limits. The default Redact replaces every line.
func NewResources(limits config.Limits, version string, log *slog.Logger) *Resources {
	endReasons, _ := lru.New[string, string](maxEndReasons) // fails only for a size below 1
	lossReports, _ := lru.New[state.OwnerKey, lossReport](maxEndReasons)
	return &Resources{
		endReasons: endReasons, lossReports: lossReports,
		refusals: refusalLog{throttle: rate.Sometimes{Interval: refusalLogInterval}},
		Limits:   limits, Log: log, Version: version, Buffers: new(jsonrpc.Pool), Capabilities: "{}",
		Bytes: quota.NewBudget(quota.Limits{
			Total: int(limits.InFlight), PerUser: int(limits.InFlightPerUser), PerLease: limits.GetMessageMemory(),
		}),
		Sessions:       quota.New(limits.Sessions, limits.SessionsPerUser),
		MemberSessions: NewMemberPool(&limits),
		Processes:      quota.New(limits.Processes, limits.ProcessesPerUser),
		Redact:         func(string) string { return "(withheld)" },
	}
}

// An emptyStream is the stream of a response without a body.
type emptyStream struct{}

func newEmptyResponse(status int) *Response { return &Response{Status: status, Stream: emptyStream{}} }

func (emptyStream) Next() (Event, error) { return Event{}, io.EOF }
func (emptyStream) Close()               {}

// readFinalMessage reads resp up to its final event, closes it, and returns a copy of that event's message.
func readFinalMessage(resp *Response) (*jsonrpc.Message, error) {
	defer resp.Close()
	for {
		ev, err := resp.Next()
		switch {
		case errors.Is(err, io.EOF), err == nil && ev.Final && ev.Text != nil:
			return nil, fmt.Errorf("%w (HTTP status %d)", errNotMCP, resp.Status)
		case err != nil:
			return nil, err
		case ev.Final && ev.Dropped != nil:
			return nil, ev.Dropped.Refusal
		case ev.Final:
			return jsonrpc.Parse(bytes.Clone(ev.Message.Bytes()), rawjson.Limits{})
		}
	}
}

// memberPoolFactor scales limits.sessions and limits.sessions-per-user for the members of aggregated endpoints.
const memberPoolFactor = 5

// NewMemberPool returns a pool for the sessions or the streams that aggregated endpoints hold with their members. One
// client needs one for each member, so they do not count against the pool of the clients' own.
func NewMemberPool(limits *config.Limits) *quota.Pool {
	return quota.New(memberPoolFactor*limits.Sessions, memberPoolFactor*limits.SessionsPerUser)
}
