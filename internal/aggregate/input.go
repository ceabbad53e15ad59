package aggregate

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/upstream"
)

// maxInputRounds bounds the input_required results of one call that the gateway answers for a client.
const maxInputRounds = 16

// An inputTable holds a session's calls that wait for the client's input. session.mu guards it.
type inputTable struct {
	awaitedResponses map[string]chan<- []byte  // by the id of the gateway's request
	suspendedCalls   map[string]*suspendedCall // by requestState
}

// qualifyEvent prefixes the identifiers in a member's request or notification, including its request id.
func (ms *memberSession) qualifyEvent(ctx context.Context, msg *jsonrpc.Message) error {
	if err := qualifyMessage(ctx, ms.member.ID, msg); err != nil {
		return err
	}
	id := msg.ID
	if msg.Method == mcp.Cancelled {
		id = msg.Params.Get("requestId")
	}
	if id.Exists() {
		id.Replace(rawjson.Quote(qualifyID(ms.member.ID, qualifyID(ms.formatTag(), string(id.Raw())))))
	}
	return nil
}

// sendLocalResponse answers a member's request that no client can receive, so that the member does not wait.
func (ms *memberSession) sendLocalResponse(ctx context.Context, caller Caller, request *jsonrpc.Message) {
	response := jsonrpc.NewResult(request.ID.Raw(), []byte("{}"))
	if request.Method != mcp.Ping {
		response = jsonrpc.NewError(request.ID.Raw(), mcp.CodeMethodNotFound, "The client cannot take this request now.", nil)
	}
	go ms.sendMessage(ctx, caller, response)
}

// routeClientResponse delivers a client's response to the call or the member session that asked.
func (x *exchange) routeClientResponse(ctx context.Context) *chain.Refusal {
	s, id := x.session, x.Message.ID.Str()
	s.mu.Lock()
	awaited := s.inputs.awaitedResponses[id]
	delete(s.inputs.awaitedResponses, id)
	s.mu.Unlock()
	if awaited != nil {
		awaited <- bytes.Clone(x.Message.Root.Raw())
		return nil
	}
	serverID, rest := splitID(id)
	tag, originalID := splitID(rest)
	var ms *memberSession
	if member := x.Endpoint.FindMember(serverID); member != nil {
		ms = s.findOpenMember(member)
		if shared := s.listing.findOpenMember(member); ms == nil && shared != nil && shared.ID == "" {
			ms = shared
		}
	}
	parsedID, err := rawjson.Parse([]byte(originalID), rawjson.Limits{})
	if ms == nil || ms.formatTag() != tag || err != nil || jsonrpc.BuildIDKey(parsedID) == "" {
		return newInvalidParams("The response's id belongs to no pending request of this session.")
	}
	response, err := jsonrpc.Parse(x.Message.Root.Raw(), rawjson.Limits{})
	if err != nil || !unqualifyID(serverID, getRelatedTaskID(response.Result)) {
		return errForeignState
	}
	response.ID.Replace(parsedID.Raw())
	if errorResponse, status := ms.sendMessage(ctx, x.Caller, response); errorResponse != nil {
		if status == http.StatusNotFound {
			status = http.StatusBadRequest // only the member's session is gone, and 404 would end the client's
		}
		x.Responder.SendResponse(errorResponse, status)
	}
	return nil
}

// An inputRound translates a member's input_required results for a client that expects requests.
type inputRound struct {
	count     int
	result    rawjson.Value // the latest input_required result, until its input has been collected
	responses []byte        // a JSON object, or nil
	state     []byte        // a JSON string, or nil
}

// addResponses adds the collected input to the params of the next round.
func (r *inputRound) addResponses(params rawjson.Value) {
	if r.responses != nil {
		params.Set("inputResponses", r.responses)
	}
	if r.state != nil {
		params.Set("requestState", r.state)
	}
}

// collectInput sends each input request of the round to the client. It returns false if the call has ended instead.
func (c *memberCall) collectInput(ctx context.Context) bool {
	round := &c.round
	result := round.result
	*round = inputRound{count: round.count + 1, state: result.Get("requestState").Raw()}
	if round.count > maxInputRounds {
		c.sendError(upstream.NewFailure("The server asked for input more than %d times.", maxInputRounds), chain.MaybeReceived)
		return false
	}
	var responses objectBuilder
	for key, request := range result.Get("inputRequests").Members() {
		response, refusal := c.requestInput(ctx, request)
		if refusal != nil {
			if ctx.Err() == nil {
				c.sendError(refusal, chain.MaybeReceived)
			}
			return false
		}
		responses.addMember(key.Str(), response)
	}
	if responses != nil {
		round.responses = responses.closeObject()
	}
	return true
}

// requestInput sends one input request on the call's stream, and returns the client's result.
func (c *memberCall) requestInput(ctx context.Context, request rawjson.Value) ([]byte, *chain.Refusal) {
	s, id, method, params := c.session, rand.Text(), request.Get("method").Str(), request.Get("params")
	if !c.Responder.AcceptsEvents() || !s.profile.acceptsRequest(method) {
		return nil, upstream.NewFailure("The server needs %s, which this client does not support.", truncateText(method))
	}
	if method == createElicitation && params.Get("mode").EqualsString("url") && !params.Get("elicitationId").Exists() {
		params.Set("elicitationId", rawjson.Quote(id))
	}
	responses := make(chan []byte, 1)
	s.mu.Lock()
	if s.inputs.awaitedResponses == nil {
		s.inputs.awaitedResponses = map[string]chan<- []byte{}
	}
	s.inputs.awaitedResponses[id] = responses
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.inputs.awaitedResponses, id)
	}()
	_ = c.Responder.SendEvent(jsonrpc.NewRequest(rawjson.Quote(id), method, params.Bytes())) // a disconnect ends ctx
	timeout := c.aggregator.limits.SilenceTimeout
	select {
	case data := <-responses:
		response, err := jsonrpc.Parse(data, rawjson.Limits{})
		if err != nil || !response.Result.Exists() {
			return nil, upstream.NewFailure("The client answered the server's %s with an error.", method)
		}
		return response.Result.Raw(), nil
	case <-time.After(timeout):
		return nil, newTimeout("The client did not answer %s within limits.silence-timeout (%v).", method, timeout)
	case <-c.aggregator.background.Done():
		return nil, errShutdown
	case <-ctx.Done():
		return nil, errNoResponse
	}
}

// acceptsRequest reports whether the client has declared the capability for a server's request.
func (p clientProfile) acceptsRequest(method string) bool {
	if method != createElicitation && method != "sampling/createMessage" && method != mcp.ListRoots {
		return false
	}
	capability, _, _ := strings.Cut(method, "/")
	capabilities, _ := rawjson.Parse([]byte(p.capabilities), rawjson.Limits{}) // newClientProfile built it
	return capabilities.Get(capability).Exists()
}

// buildInputRequired returns the result that passes a member's request to a client without sessions.
func buildInputRequired(request *jsonrpc.Message, requestState string) []byte {
	var input objectBuilder
	input.addMember("method", rawjson.Quote(request.Method))
	if request.Params.Exists() {
		input.addMember("params", request.Params.Bytes())
	}
	return fmt.Appendf(nil, `{"resultType":"input_required","inputRequests":{%q:%s},"requestState":%q}`,
		inputKey, input.closeObject(), requestState)
}
