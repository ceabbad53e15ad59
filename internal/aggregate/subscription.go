package aggregate

import (
	"context"
	"encoding/json"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/upstream"
)

// maxSubscriptions bounds the URIs and task ids of one subscriptions/listen, and the resource streams of one session.
const maxSubscriptions = 1_000

// A listenFilter is the part of a subscriptions/listen filter that names resources and tasks.
type listenFilter struct {
	URIs    []string `json:"resourceSubscriptions,omitempty"`
	TaskIDs []string `json:"taskIds,omitempty"`
}

// listenToMember opens a subscriptions/listen on a member without sessions, and returns the filter that
// it acknowledges. It then passes each notification to onEvent until the stream ends, and calls onEnd.
func (ms *memberSession) listenToMember(
	ctx context.Context, caller Caller, filter listenFilter, onEvent func(*jsonrpc.Message), onEnd func(),
) (listenFilter, *chain.Refusal) {
	params, _ := json.Marshal(map[string]listenFilter{"notifications": filter}) // strings always encode
	acknowledged, failed := make(chan listenFilter, 1), make(chan *chain.Refusal, 1)
	failure := errNoResponse
	call := ms.newChildCall(ms.buildRequest(mcp.Listen, params))
	isAcknowledged := false
	var accepted listenFilter
	call.OnEvent = func(msg *jsonrpc.Message) error {
		if msg.Method == listenAcknowledged && !isAcknowledged {
			_ = json.Unmarshal(msg.Params.Get("notifications").Bytes(), &accepted) // a malformed filter accepts nothing
			acknowledged <- accepted
			isAcknowledged = true
		} else if msg.Kind == jsonrpc.Notification && qualifyMessage(ctx, ms.member.ID, msg) == nil {
			onEvent(msg)
		}
		return nil
	}
	call.OnResponse = func(response *jsonrpc.Message) {
		if response.IsError() {
			failure = convertErrorResponse(response)
		}
	}
	go func() {
		caller.RelayCall(ctx, call)
		if !isAcknowledged {
			failed <- failure
		} else if len(accepted.URIs)+len(accepted.TaskIDs) > 0 {
			onEnd()
		}
	}()
	select {
	case result := <-acknowledged:
		return result, nil
	case refusal := <-failed:
		return listenFilter{}, refusal
	case <-time.After(ms.owner.aggregator.limits.MemberTimeout):
		return listenFilter{}, ms.owner.aggregator.memberTimeout
	}
}

// changeSubscription serves resources/subscribe and resources/unsubscribe.
func (x *exchange) changeSubscription(ctx context.Context) *chain.Refusal {
	s, qualified := x.session, x.Message.Params.Get("uri").Str()
	t, refusal := x.resolveURI(qualified, "uri")
	switch {
	case s.profile.isSessionless():
		return x.newMethodRefusal()
	case refusal != nil:
		return refusal
	case !x.Caller.IsAuthorized(t.member):
		return x.callMember(ctx, &t, x.Message.Params)
	}
	ms, failure := s.openForCall(ctx, x.Caller, t.member)
	if failure != nil || !ms.isSessionless() {
		t.refusal = failure
		return x.callMember(ctx, &t, x.Message.Params)
	}
	s.stopResourceStream(qualified)
	if x.Message.Method == mcp.Subscribe {
		if refusal := s.startResourceStream(x.Caller, ms, qualified, t.value); refusal != nil {
			return refusal
		}
	}
	x.sendResult(nil)
	return nil
}

func (s *session) stopResourceStream(qualifiedURI string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.streams.resourceStreams[qualifiedURI]; cancel != nil {
		cancel()
		delete(s.streams.resourceStreams, qualifiedURI)
	}
}

// startResourceStream keeps a subscriptions/listen for uri open on a member without sessions. It ends
// when the client unsubscribes, or has no GET stream at one of the checks every limits.silence-timeout.
func (s *session) startResourceStream(caller Caller, ms *memberSession, qualifiedURI, uri string) *chain.Refusal {
	ctx, cancel := context.WithCancel(s.aggregator.background)
	s.mu.Lock()
	if s.streams.resourceStreams == nil {
		s.streams.resourceStreams = map[string]context.CancelFunc{}
	}
	isFull := len(s.streams.resourceStreams) >= maxSubscriptions
	if !isFull && s.streams.resourceStreams[qualifiedURI] == nil {
		s.streams.resourceStreams[qualifiedURI] = cancel
	} else {
		defer cancel()
	}
	s.mu.Unlock()
	if isFull {
		return newInvalidParams("A session can have at most %d resource subscriptions.", maxSubscriptions)
	}
	ended := make(chan struct{}, 1)
	listen := func(caller Caller) *chain.Refusal {
		accepted, refusal := ms.listenToMember(ctx, caller, listenFilter{URIs: []string{uri}}, func(msg *jsonrpc.Message) {
			if subscribers := s.listSubscribers(); len(subscribers) > 0 {
				msg.Params.Get("_meta", mcp.MetaSubscription).Remove()
				subscribers[len(subscribers)-1].sendEvent(msg)
			}
		}, func() { ended <- struct{}{} })
		if refusal == nil && len(accepted.URIs) == 0 {
			return upstream.NewFailure("The server does not offer subscriptions to this resource.")
		}
		return refusal
	}
	if refusal := listen(caller); refusal != nil {
		s.stopResourceStream(qualifiedURI)
		return refusal
	}
	isOpen := true
	go repeatWithBackoff(ctx, func() bool {
		if caller, member := s.findCurrentMember(ms.member.ID); !isOpen && member != nil {
			isOpen = listen(caller) == nil
		}
		select {
		case <-ended:
			isOpen = false
		case <-ctx.Done():
			return false
		case <-time.After(s.selectCheckDelay(isOpen)):
			if isOpen && len(s.listSubscribers()) == 0 || !isOpen && s.getCaller() == nil {
				s.stopResourceStream(qualifiedURI)
			}
		}
		return true
	})
	return nil
}

func (s *session) selectCheckDelay(isOpen bool) time.Duration {
	if isOpen {
		return s.aggregator.limits.SilenceTimeout
	}
	return 0
}
