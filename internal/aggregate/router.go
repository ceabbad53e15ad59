package aggregate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/upstream"
)

// A Request is one HTTP request, or one message of a batch, on an endpoint.
type Request struct {
	Caller    Caller
	Endpoint  *Endpoint
	Responder Responder
	SessionID string           // the Mcp-Session-Id header
	Version   string           // the MCP-Protocol-Version header
	Message   *jsonrpc.Message // nil for GET and DELETE; it is never edited
}

// An exchange is a Request in its session.
type exchange struct {
	*Request
	aggregator *Aggregator
	session    *session
}

// HandleMessage serves one message of a POST.
func (a *Aggregator) HandleMessage(ctx context.Context, req *Request) {
	x := &exchange{Request: req, aggregator: a}
	refusal := x.joinSession()
	if refusal == nil && x.session != nil {
		x.session.beginRequest(req.Caller)
		defer x.session.endRequest()
		refusal = x.routeMessage(ctx)
	}
	if refusal != nil {
		req.Responder.SendRefusal(ctx, refusal)
	}
}

// HandleGet serves the stream of a session.
func (a *Aggregator) HandleGet(ctx context.Context, req *Request) {
	if x := a.joinTransportRequest(ctx, req); x != nil {
		defer x.session.endRequest()
		x.serveSessionStream(ctx)
	}
}

// HandleDelete ends a session.
func (a *Aggregator) HandleDelete(ctx context.Context, req *Request) {
	if x := a.joinTransportRequest(ctx, req); x != nil {
		defer x.session.endRequest()
		if refusal := x.session.endSession(req.Caller); refusal != nil {
			req.Responder.SendRefusal(ctx, refusal)
		}
	}
}

// joinTransportRequest returns the exchange for a GET or DELETE, or nil after it has refused req.
// The caller must call endRequest on the session of the exchange.
func (a *Aggregator) joinTransportRequest(ctx context.Context, req *Request) *exchange {
	x, refusal := &exchange{Request: req, aggregator: a}, errNoSessionStream
	if req.SessionID != "" {
		x.session, refusal = a.findSession(req.Caller, req.Endpoint, req.SessionID)
	}
	if refusal != nil {
		req.Responder.SendRefusal(ctx, refusal)
		return nil
	}
	x.session.beginRequest(req.Caller)
	return x
}

// joinSession sets x.session, unless the message has been answered or needs no answer.
func (x *exchange) joinSession() (refusal *chain.Refusal) {
	a, msg := x.aggregator, x.Message
	switch version := mcp.GetRevision(msg); {
	case msg.Method == mcp.Initialize && msg.Kind == jsonrpc.Request:
		version = msg.Params.Get("protocolVersion").Str()
		if !slices.Contains(supportedVersions[1:], version) {
			version = mcp.LastRevisionWithSessions
		}
		profile := newClientProfile(version, msg.Params.Get("capabilities"), msg.Params.Get("clientInfo"))
		x.session = a.createSession(x.Caller, x.Endpoint, profile)
	case msg.Kind != jsonrpc.Request && max(version, x.Version) >= mcp.FirstRevisionWithoutSessions:
		// These revisions cancel by disconnecting, and send no responses.
	case version == mcp.FirstRevisionWithoutSessions:
		x.session = a.getSessionlessSession(x.Caller, x.Endpoint, msg.Params.Get("_meta"))
	case version != "":
		data, _ := json.Marshal(map[string]any{"supported": supportedVersions, "requested": truncateText(version)})
		response := jsonrpc.NewError(msg.ID.Raw(), mcp.CodeUnsupportedVersion, "Unsupported protocol version.", data)
		x.Responder.SendResponse(response, http.StatusBadRequest)
	case x.SessionID == "":
		return errNoSession
	default:
		x.session, refusal = a.findSession(x.Caller, x.Endpoint, x.SessionID)
	}
	return refusal
}

// routeMessage answers the message, or returns its refusal.
func (x *exchange) routeMessage(ctx context.Context) (refusal *chain.Refusal) {
	msg, isSessionless := x.Message, x.session.profile.isSessionless()
	switch {
	case msg.Kind == jsonrpc.Response:
		return x.routeClientResponse(ctx)
	case msg.Kind == jsonrpc.Notification:
		return x.routeNotification(ctx)
	case msg.Method == mcp.Initialize, msg.Method == mcp.Discover && isSessionless:
		x.describeEndpoint(ctx)
		return nil
	case msg.Method == mcp.Ping:
		x.sendResult(nil)
		return nil
	case msg.Method == mcp.Listen && isSessionless:
		return x.serveListenRequest(ctx)
	case msg.Method == mcp.SetLevel && !isSessionless:
		return x.setLogLevel(ctx)
	}
	if !isSessionless {
		var unregister func()
		if ctx, unregister = x.session.registerCall(ctx, msg.ID); unregister == nil {
			return upstream.ErrDuplicateID
		}
		defer unregister()
	}
	x.Responder.ScheduleKeepAlive()
	if kind := listKinds[msg.Method]; kind != nil {
		refusal = x.serveList(ctx, kind)
	} else {
		refusal = x.routeCall(ctx)
	}
	if isCancelledByClient(ctx) {
		return nil // a cancelled request gets no response
	}
	return refusal
}

// routeCall resolves a request that concerns one member, and sends it there.
func (x *exchange) routeCall(ctx context.Context) *chain.Refusal {
	msg := x.Message
	var t routeTarget
	var refusal *chain.Refusal
	switch ref := msg.Params.Get("ref"); msg.Method {
	case mcp.CallTool:
		if x.Endpoint.ToolSearch {
			return x.routeSearchCall(ctx)
		}
		t, refusal = x.resolveName(ctx, toolList, msg.Params.Get("name").Str(), "name")
	case mcp.GetPrompt:
		t, refusal = x.resolveName(ctx, promptList, msg.Params.Get("name").Str(), "name")
	case mcp.ReadResource, mcp.GetSkill, mcp.ReadDirectory:
		t, refusal = x.resolveURI(msg.Params.Get("uri").Str(), "uri")
	case mcp.Subscribe, mcp.Unsubscribe:
		return x.changeSubscription(ctx)
	case mcp.Complete:
		if ref.Get("type").EqualsString("ref/prompt") {
			t, refusal = x.resolveName(ctx, promptList, ref.Get("name").Str(), "ref", "name")
		} else {
			t, refusal = x.resolveURI(ref.Get("uri").Str(), "ref", "uri")
		}
	case "tasks/get", "tasks/result", "tasks/cancel", "tasks/update":
		serverID, id := splitID(msg.Params.Get("taskId").Str())
		t = routeTarget{member: x.Endpoint.FindMember(serverID), path: []string{"taskId"}, value: id}
		if t.member == nil {
			refusal = newInvalidParams("Task not found.")
		}
	default:
		refusal = x.newMethodRefusal()
	}
	if refusal != nil {
		return refusal
	}
	return x.callMember(ctx, &t, msg.Params)
}

func (x *exchange) newMethodRefusal() *chain.Refusal {
	refusal := &chain.Refusal{
		Outcome: chain.Invalid, Code: mcp.CodeMethodNotFound,
		Message: "This endpoint cannot route the method to a server. Use the server's own URL, /mcp/{serverId}.",
	}
	if x.session.profile.isSessionless() {
		refusal.Status = http.StatusNotFound
	}
	return refusal
}

func (x *exchange) listAuthorizedMembers() []*Member {
	return slices.DeleteFunc(slices.Clone(x.Endpoint.Members), func(m *Member) bool { return !x.Caller.IsAuthorized(m) })
}

// routeNotification handles a client's notification. Each member gets notifications/initialized from its own handshake.
func (x *exchange) routeNotification(ctx context.Context) *chain.Refusal {
	switch msg := x.Message; {
	case msg.Method == mcp.Cancelled:
		x.session.cancelCall(msg.Params.Get("requestId"))
	case msg.Method == mcp.RootsChanged:
		x.forEachOpenMember(func(ms *memberSession) { ms.sendMessage(ctx, x.Caller, msg) })
	case !strings.HasPrefix(msg.Method, "notifications/"):
		return &chain.Refusal{
			Outcome: chain.Invalid, Code: chain.CodeInvalidRequest, Message: "A request needs an id.",
		}
	}
	return nil
}

// forEachOpenMember calls visit concurrently for each member session that the client session has of its own.
func (x *exchange) forEachOpenMember(visit func(*memberSession)) {
	x.aggregator.forEachMember(x.listAuthorizedMembers(), func(_ int, member *Member) {
		if ms := x.session.findOpenMember(member); ms != nil && !ms.isSessionless() {
			visit(ms)
		}
	})
}

func (x *exchange) setLogLevel(ctx context.Context) *chain.Refusal {
	level := x.Message.Params.Get("level").Str()
	if !slices.Contains(logLevels, level) {
		return newInvalidParams("params.level must be one of: %s.", strings.Join(logLevels, ", "))
	}
	x.session.mu.Lock()
	x.session.logLevel = level
	x.session.mu.Unlock()
	x.forEachOpenMember(func(ms *memberSession) { ms.applyLogLevel(ctx, x.Caller, level) })
	x.sendResult(nil)
	return nil
}

// applyLogLevel sends logging/setLevel if level is new for a session of the client's own.
func (ms *memberSession) applyLogLevel(ctx context.Context, caller Caller, level string) {
	if level == "" || ms.isSessionless() || ms.owner.isListing() {
		return
	}
	ms.owner.mu.Lock()
	isChanged := ms.logLevel != level
	ms.logLevel = level
	ms.owner.mu.Unlock()
	if isChanged && (!ms.description.Exists() || ms.description.Get("capabilities", "logging").Exists()) {
		a := ms.owner.aggregator
		ctx, cancel := context.WithTimeoutCause(ctx, a.limits.MemberTimeout, a.memberTimeout)
		defer cancel()
		// After a failure the member keeps its default level, and the audit log has the error.
		_, _ = ms.sendRequest(ctx, caller, mcp.SetLevel, fmt.Appendf(nil, `{"level":%s}`, rawjson.Quote(level)), nil)
	}
}

// sendResult answers the request with a result that the aggregator has built.
func (x *exchange) sendResult(result objectBuilder) {
	if x.session.profile.isSessionless() {
		result.addMember("resultType", []byte(`"complete"`))
	}
	x.Responder.SendResponse(jsonrpc.NewResult(x.Message.ID.Raw(), result.closeObject()), http.StatusOK)
}
