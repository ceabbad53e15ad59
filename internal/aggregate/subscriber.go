package aggregate

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// coalesceDelay is how long a list_changed notification waits for others of its kind.
const coalesceDelay = 100 * time.Millisecond

// listChanges names the list_changed notifications, with their keys in the filter of subscriptions/listen.
var listChanges = [...]struct{ method, filterKey, capability string }{
	{toolsChanged, "toolsListChanged", "tools"},
	{promptsChanged, "promptsListChanged", "prompts"},
	{resourcesChanged, "resourcesListChanged", "resources"},
}

// A changeSet has one bit for each element of listChanges.
type changeSet = uint32

const allChanges changeSet = 1<<len(listChanges) - 1

// findChange returns the bit for a list_changed method, or 0.
func findChange(method string) changeSet {
	for i, change := range listChanges {
		if change.method == method {
			return 1 << i
		}
	}
	return 0
}

// A subscriber is a client's open stream: the GET of a session, or a subscriptions/listen.
type subscriber struct {
	*exchange
	subscriptionID []byte              // nil for a GET
	changes        changeSet           // the changes that the client has asked for
	uris           map[string][]string // by server id, the URIs subscribed to in its session
	closeStream    context.CancelFunc

	pendingChanges atomic.Uint32
	wakeUp         chan struct{}
}

// A streamTable holds a session's subscribers and the streams that feed them. session.mu guards it.
type streamTable struct {
	subscribers  []*subscriber
	stopRecovery context.CancelFunc
	// missedChanges holds the changes of a client session that no subscriber has received.
	missedChanges changeSet
	// resourceStreams holds, by qualified URI, a client session's subscriptions on members without sessions.
	resourceStreams map[string]context.CancelFunc
}

func (t *streamTable) closeStreams() {
	for _, sub := range t.subscribers {
		sub.closeStream()
	}
	for _, cancel := range t.resourceStreams {
		cancel()
	}
}

// closeSubscribersOf ends the streams that have a resource subscription in a session with serverID.
func (t *streamTable) closeSubscribersOf(serverID string) {
	for _, sub := range t.subscribers {
		if sub.uris[serverID] != nil {
			sub.closeStream()
		}
	}
}

// NotifyListsChanged sends list_changed for every list on every open stream, as a reload requires.
func (a *Aggregator) NotifyListsChanged() {
	for _, s := range a.clientSessions.listSessions() {
		s.notifyChanges(allChanges)
	}
	for sub := range a.subscribers.Range { // their sessions may have been evicted
		sub.(*subscriber).addChanges(allChanges)
	}
}

func (sub *subscriber) addChanges(changes changeSet) {
	if changes&sub.changes == 0 {
		return
	}
	sub.pendingChanges.Or(changes & sub.changes)
	select {
	case sub.wakeUp <- struct{}{}:
	default:
	}
}

func (s *session) notifyChanges(changes changeSet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.streams.subscribers) == 0 && s.key.id != "" {
		s.streams.missedChanges |= changes
	}
	for _, sub := range s.streams.subscribers {
		sub.addChanges(changes)
	}
}

// serveSessionStream serves the GET stream of a client with sessions.
func (x *exchange) serveSessionStream(ctx context.Context) {
	x.Responder.ServeStream(ctx, func(ctx context.Context) {
		ctx, sub := x.newSubscriber(ctx)
		sub.changes = allChanges
		defer sub.registerWithSessions()()
		x.Responder.BeginStream()
		sub.sendChanges(ctx)
	})
}

func (x *exchange) newSubscriber(ctx context.Context) (context.Context, *subscriber) {
	sub := &subscriber{exchange: x, wakeUp: make(chan struct{}, 1), uris: map[string][]string{}}
	ctx, sub.closeStream = context.WithCancel(ctx)
	return ctx, sub
}

// registerWithSessions adds sub to its client session and its listing session, and returns the function that removes it.
func (sub *subscriber) registerWithSessions() (unregister func()) {
	sub.aggregator.subscribers.Store(sub, nil)
	sub.session.addSubscriber(sub)
	sub.session.listing.addSubscriber(sub)
	return func() {
		sub.closeStream()
		sub.aggregator.subscribers.Delete(sub)
		sub.session.removeSubscriber(sub)
		sub.session.listing.removeSubscriber(sub)
	}
}

func (s *session) addSubscriber(sub *subscriber) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams.subscribers = append(slices.Clip(s.streams.subscribers), sub)
	sub.addChanges(s.streams.missedChanges)
	s.streams.missedChanges = 0
	for _, known := range s.members {
		if known.current.isOpen() {
			s.startWatcher(known.current)
		}
		if known.missingList != nil {
			s.startRecovery()
		}
	}
}

// removeSubscriber removes sub. With the last subscriber it stops the streams from the members.
func (s *session) removeSubscriber(sub *subscriber) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.streams
	t.subscribers = slices.DeleteFunc(slices.Clone(t.subscribers), func(other *subscriber) bool { return other == sub })
	if len(t.subscribers) > 0 {
		return
	}
	for _, known := range s.members {
		if ms := known.current; ms != nil && ms.stopWatching != nil {
			ms.stopWatching()
			ms.stopWatching = nil
		}
	}
	if t.stopRecovery != nil {
		t.stopRecovery()
		t.stopRecovery = nil
	}
}

// listSubscribers returns the subscribers of s. The slice is never modified.
func (s *session) listSubscribers() []*subscriber {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams.subscribers
}

// sendChanges sends the coalesced list_changed notifications until ctx ends.
func (sub *subscriber) sendChanges(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-sub.wakeUp:
		}
		if !sleepUnlessDone(ctx, coalesceDelay) {
			return
		}
		pending := sub.pendingChanges.Swap(0)
		for i, change := range listChanges {
			if pending&(1<<i) != 0 {
				sub.sendEvent(jsonrpc.NewRequest(nil, change.method, []byte("{}")))
			}
		}
	}
}

// sendEvent sends msg with the subscription id of sub, and ends the stream if the client does not read it.
func (sub *subscriber) sendEvent(msg *jsonrpc.Message) {
	if sub.subscriptionID != nil {
		// Other subscribers may receive msg too, so the id is added to a copy.
		msg, _ = jsonrpc.Parse(bytes.Clone(msg.Bytes()), rawjson.Limits{}) // edits keep it valid
		setMeta(msg.Params, []metaEntry{{mcp.MetaSubscription, sub.subscriptionID}})
	}
	if sub.Responder.SendEvent(msg) != nil {
		sub.closeStream()
	}
}

// sleepUnlessDone returns false if ctx ends within delay.
func sleepUnlessDone(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
