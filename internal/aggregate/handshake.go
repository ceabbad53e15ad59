package aggregate

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/upstream"
)

// handshakeTimeoutFactor times limits.member-timeout bounds one handshake request. It
// is longer than a list waits, because a process may first have to be downloaded.
const handshakeTimeoutFactor = 6

// runHandshake negotiates the revision with the member. It prefers the client's own, which needs no translation.
func (ms *memberSession) runHandshake(caller Caller) *chain.Refusal {
	first, second := ms.sendInitialize, ms.sendDiscover
	usesDiscover := ms.owner.profile.isSessionless()
	if known := ms.owner.listing.findOpenMember(ms.member); known != nil {
		usesDiscover = known.isSessionless()
	}
	if usesDiscover {
		first, second = second, first
	}
	a := ms.owner.aggregator
	timeout := handshakeTimeoutFactor * a.limits.MemberTimeout
	firstTimeout := timeout
	if usesDiscover {
		firstTimeout = a.limits.MemberTimeout // some servers never answer a method that they do not know
	}
	failure := a.runWithTimeout(firstTimeout, caller, first)
	if failure == nil || failure.Outcome == chain.Denied || failure.Code == chain.CodeTimeout && !usesDiscover {
		return failure
	}
	secondFailure := a.runWithTimeout(timeout, caller, second)
	if secondFailure != nil && usesDiscover && failure.Code == chain.CodeTimeout && secondFailure.Code != chain.CodeTimeout {
		return a.runWithTimeout(timeout, caller, first) // the member was only slow to start
	}
	if secondFailure == nil || usesDiscover {
		return secondFailure
	}
	return failure
}

func (a *Aggregator) runWithTimeout(
	timeout time.Duration, caller Caller, send func(context.Context, Caller) *chain.Refusal,
) *chain.Refusal {
	ctx, cancel := context.WithTimeoutCause(a.background, timeout,
		newTimeout("The server did not answer its handshake within %v.", timeout))
	defer cancel()
	return send(ctx, caller)
}

func (ms *memberSession) sendInitialize(ctx context.Context, caller Caller) *chain.Refusal {
	profile := ms.owner.profile
	ms.UpstreamSession = UpstreamSession{}
	params := fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":%s,"clientInfo":%s}`,
		min(profile.version, mcp.LastRevisionWithSessions), profile.declareCapabilities(false), profile.marshalClientInfo())
	outcome, failure := ms.sendRequest(ctx, caller, mcp.Initialize, params, ms.storeDescription)
	if failure != nil {
		return failure
	}
	version := ms.description.Get("protocolVersion").Str()
	if version == "" || !mcp.IsValidVersion(version) {
		return upstream.NewFailure("The server's initialize result has no valid protocolVersion.")
	}
	ms.ID, ms.Version = outcome.SessionID, min(version, mcp.LastRevisionWithSessions)
	ms.sendMessage(ctx, caller, jsonrpc.NewRequest(nil, mcp.Initialized, nil))
	return nil
}

func (ms *memberSession) sendDiscover(ctx context.Context, caller Caller) *chain.Refusal {
	ms.UpstreamSession = UpstreamSession{Version: mcp.FirstRevisionWithoutSessions}
	if _, failure := ms.sendRequest(ctx, caller, mcp.Discover, nil, ms.storeDescription); failure != nil {
		return failure
	}
	for version := range ms.description.Get("supportedVersions").Elements() {
		if version.EqualsString(ms.Version) {
			return nil
		}
	}
	return upstream.NewFailure("The server does not support revision %s.", ms.Version)
}

// maxDescriptionSize bounds the handshake result that a member session retains.
const maxDescriptionSize = 256 << 10

func (ms *memberSession) storeDescription(response *jsonrpc.Message) (err error) {
	if response.Result.MaxEditedSize() > maxDescriptionSize {
		return upstream.NewFailure("The server's handshake result is larger than %d bytes.", maxDescriptionSize)
	}
	ms.description, err = rawjson.Parse(bytes.Clone(response.Result.Bytes()), rawjson.Limits{})
	return err
}

func (a *Aggregator) marshalInfo() []byte {
	return fmt.Appendf(nil, `{"name":"mcp-guardian","version":%s}`, rawjson.Quote(a.resources.Version))
}

// buildRequest returns a request of the aggregator's own, in the member's revision. params is nil or a JSON object.
func (ms *memberSession) buildRequest(method string, params []byte) []byte {
	a := ms.owner.aggregator
	if params == nil {
		params = []byte("{}")
	}
	request := jsonrpc.NewRequest(a.newRequestID(), method, params)
	if ms.isSessionless() {
		setMeta(request.Params, ms.listClientMeta(""))
	}
	return request.Bytes()
}

// sendRequest sends a request of the aggregator's own, and passes a successful response to onResult, which may be nil.
func (ms *memberSession) sendRequest(
	ctx context.Context, caller Caller, method string, params []byte, onResult func(*jsonrpc.Message) error,
) (ChildOutcome, *chain.Refusal) {
	failure := errNoResponse
	call := ms.newChildCall(ms.buildRequest(method, params))
	isHandshake := method == mcp.Initialize || method == mcp.Discover
	call.OnEvent = func(msg *jsonrpc.Message) error {
		if !isHandshake {
			ms.handleSessionEvent(ctx, caller, msg)
		}
		return nil
	}
	call.OnResponse = func(response *jsonrpc.Message) {
		failure = nil
		if response.IsError() {
			failure = convertErrorResponse(response)
		} else if response.Result.Kind() != rawjson.Object {
			failure = upstream.NewFailure("The server's result of %s is not an object.", method)
		} else if onResult == nil {
			return
		} else if err := onResult(response); err != nil {
			failure = convertError(err)
		}
	}
	outcome := caller.RelayCall(ctx, call)
	if outcome.IsSessionLost && !isHandshake {
		ms.owner.dropMember(ms)
	}
	return outcome, failure
}

// sendMessage sends a notification or a response. The chain records it if it is refused.
// It returns the error response and its HTTP status if the chain or the member refuses msg, and otherwise nil.
func (ms *memberSession) sendMessage(
	ctx context.Context, caller Caller, msg *jsonrpc.Message,
) (errorResponse *jsonrpc.Message, status int) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ms.owner.aggregator.limits.MemberTimeout)
	defer cancel()
	call := ms.newChildCall(bytes.Clone(msg.Bytes()))
	call.OnResponse = func(response *jsonrpc.Message) {
		if response.IsError() {
			errorResponse, _ = jsonrpc.Parse(bytes.Clone(response.Bytes()), rawjson.Limits{}) // edits keep it valid
		}
	}
	outcome := caller.RelayCall(ctx, call)
	return errorResponse, outcome.Status
}
