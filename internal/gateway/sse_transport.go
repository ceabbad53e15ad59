package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"path"
	"sync"
	"time"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
	"mcp-guardian/internal/upstream"
)

// An sseSession is the stream of an HTTP+SSE client, which carries the responses to all of its messages.
type sseSession struct {
	ctx       context.Context
	callCtx   context.Context // of the calls: it ends with ctx, except that they may finish after the token expires
	idle      chan struct{}   // signalled when postCount reaches zero after the token has expired
	relay     *relay
	operation *operation
	writer    *responseWriter
	listening chan struct{} // closed after the first attempt to open the server's stream
	postLock  sync.RWMutex  // read-locked by each POST until its calls have ended

	mu            sync.Mutex
	latestClient  clientContext // of the newest request, with the server's session once there is one
	isInitialized bool
	postCount     int  // the POSTs whose calls have not ended
	isExpired     bool // the token has expired, so new requests are refused
}

// listenerOpenTimeout is how long notifications/initialized waits for the server's stream
// to open. A server may send its first request there immediately after that notification.
const listenerOpenTimeout = 500 * time.Millisecond

// handleSSEStream serves GET /mcp/{serverId}/sse.
func (rc *requestContext) handleSSEStream() {
	id := rand.Text() + rand.Text()
	rc.client.session = clientSession{scope: id, digest: id[:sessionDigestLength]}
	rc.serveStream(rc.checkRoute(), func(ctx context.Context, stream *eventStream) error {
		callCtx, cancelCalls := context.WithCancelCause(rc.request.Context())
		s := &sseSession{
			ctx: ctx, callCtx: callCtx, relay: rc.relay, operation: stream.operation, writer: rc.writer,
			latestClient: rc.client, listening: make(chan struct{}), idle: make(chan struct{}, 1),
		}
		rc.sseSessions.Store(id, s)
		defer rc.sseSessions.Delete(id)
		rc.writer.scheduleEventStream(true)
		endpoint := sse.NewSingleChunk([]byte(rc.formatMessageEndpoint(id)))
		err := rc.writer.writeEvent(sse.Event{Type: "endpoint", HasData: true}, endpoint)
		if err == nil {
			<-ctx.Done()
		}
		s.operation.cancel(nil)
		if errors.Is(context.Cause(ctx), errTokenExpired) {
			s.drainCalls()
		}
		cancelCalls(context.Cause(ctx))
		s.postLock.Lock() // waits until the cancelled calls have written their errors to the stream
		defer s.postLock.Unlock()
		p := s.resolvePipeline()
		p.route = p.client.authorizedRoute // the session's server, even if a reload has removed it
		p.runUpstreamAsync(Upstream.EndSessionBestEffort)
		return nil
	})
}

// formatMessageEndpoint returns the URL to which the client posts its messages. It has
// no host, so it resolves against the one by which the client reached the gateway.
func (rc *requestContext) formatMessageEndpoint(id string) string {
	prefix := cmp.Or(rc.pathPrefix, rc.request.Header.Get("X-Forwarded-Prefix"))
	endpoint := url.URL{Path: path.Join("/", prefix, "mcp", rc.client.serverID, "message"), RawQuery: "sessionId=" + id}
	return endpoint.String()
}

// resolvePipeline returns the active pipeline for the session's newest request.
func (s *sseSession) resolvePipeline() pipeline {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.relay.resolvePipeline(&s.latestClient)
}

// handleSSEMessage serves a POST in the session id. The response to a request, including
// a refusal, is written to the stream, because clients discard the POST's response body.
func (rc *requestContext) handleSSEMessage(id string) {
	value, _ := rc.sseSessions.Load(id)
	s, _ := value.(*sseSession)
	routeRefusal := rc.checkRoute()
	if routeRefusal != nil || s == nil || !s.belongsTo(&rc.client) {
		body := rc.readBody(cmp.Or(routeRefusal, upstream.ErrSessionGone))
		defer body.releaseMemory()
		rc.relayBatch(body, modeSessionless)
		return
	}
	s.attachClient(&rc.client)
	body, writer := rc.readBody(nil), s.writer
	first := body.messages[0]
	if !body.isBatch && first.id == nil {
		writer = rc.writer // a refusal without an id would match no request on the stream
	}
	if first.msg != nil && first.msg.Method == mcp.Initialized {
		select {
		case <-s.listening:
		case <-time.After(listenerOpenTimeout):
		}
	}
	s.beginPost(body)
	calls := rc.relay.startMessages(s.callCtx, &rc.client, body.messages, writer.newReplyTarget(modeMultiplexed))
	finishPost := func() {
		calls.Wait()
		body.releaseMemory()
		s.endPost()
	}
	if body.chargedBytes > 0 {
		go finishPost()
	} else {
		finishPost() // no limit counts these refusals, so a client that does not read them blocks here
	}
}

func (s *sseSession) belongsTo(client *clientContext) bool {
	return s.operation.serverID == client.serverID && s.operation.user.Load().Key == client.user.Key
}

// beginPost counts a POST until endPost. After the token has expired it refuses
// the requests in it, but not the responses and notifications that running calls need.
func (s *sseSession) beginPost(body *requestBody) {
	s.postLock.RLock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.postCount++
	for i, m := range body.messages {
		if s.isExpired && m.id != nil {
			body.messages[i].refusal = cmp.Or(m.refusal, errTokenExpired)
		}
	}
}

func (s *sseSession) endPost() {
	defer s.postLock.RUnlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.postCount--
	if s.postCount == 0 && s.isExpired {
		select {
		case s.idle <- struct{}{}:
		default:
		}
	}
}

// drainCalls refuses new requests and waits until the running ones have ended or
// the client has disconnected. Their results would otherwise be lost.
func (s *sseSession) drainCalls() {
	s.mu.Lock()
	s.isExpired = true
	isIdle := s.postCount == 0
	s.mu.Unlock()
	if isIdle {
		return
	}
	select {
	case <-s.idle:
	case <-s.callCtx.Done():
	}
}

// attachClient sets client.session, and stores client as the session's newest request.
func (s *sseSession) attachClient(client *clientContext) {
	s.mu.Lock()
	defer s.mu.Unlock()
	client.session = s.latestClient.session
	client.session.owner = s
	s.relay.operations.extendTokenExpiry(client.session.scope, client.user)
	s.latestClient = *client
}

// handleSessionLost closes the stream, which is the HTTP+SSE equivalent of a 404.
func (s *sseSession) handleSessionLost() { s.operation.cancel(nil) }

// handleInitialized stores the server's session, and opens the server's stream.
func (s *sseSession) handleInitialized(upstreamID, version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latestClient.session.version = version
	if !s.isInitialized {
		s.latestClient.session.upstreamID, s.isInitialized = upstreamID, true
		go s.runListener()
	}
}

// runListener relays the server's stream, and reconnects it until the client's stream ends.
func (s *sseSession) runListener() {
	var cursor upstream.ResumeCursor
	markListening := sync.OnceFunc(func() { close(s.listening) })
	defer markListening()
	for s.relayServerStream(&cursor, markListening) && cursor.WaitForRetry(s.ctx) {
		markListening()
	}
}

// relayServerStream opens the server's stream once and relays it. It reports whether to retry.
func (s *sseSession) relayServerStream(cursor *upstream.ResumeCursor, markListening func()) bool {
	p := s.resolvePipeline()
	if p.route == nil {
		return false
	}
	req, err := p.newUpstreamRequest(s.ctx)
	if err != nil {
		return true
	}
	if cursor.LastID != "" && req.Session != "" {
		req.Header.Set(mcp.HeaderLastEvent, cursor.LastID)
	}
	resp, err := p.route.Server.OpenStream(s.ctx, req)
	if err != nil {
		return !errors.Is(err, upstream.ErrSessionGone)
	}
	defer resp.Close()
	markListening()
	if !resp.Streamed {
		return resp.Status >= http.StatusInternalServerError || resp.Status == http.StatusConflict
	}
	stream := eventStream{relay: s.relay, pipeline: p, operation: s.operation, sink: s.writer, cursor: cursor}
	stream.relayEvents(s.ctx, resp)
	return true
}
