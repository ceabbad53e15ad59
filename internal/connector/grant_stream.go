package connector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/upstream"
)

var errGrantChanged = errors.New("the user's grant for the server has changed")

// OpenStream opens a session's stream of server-initiated messages, or resumes a stream.
func (s *GrantServer) OpenStream(ctx context.Context, req *upstream.Request) (*upstream.Response, error) {
	return s.newCall(req).openStream(ctx, s.server.OpenStream)
}

// openStream opens a GET stream or a subscriptions/listen. Without a grant, the stream is silent. When the user
// connects or disconnects, it announces that the lists have changed and ends, so that the client opens another.
func (c *grantCall) openStream(ctx context.Context, send sendFunc) (*upstream.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	resp, err := c.sendWithGrant(ctx, send)
	stream := &grantStream{ctx: ctx, cancel: cancel}
	opening, closing := c.buildStreamEvents()
	switch {
	case isConsentError(err) && c.req.Message == nil && c.req.Session == "":
		cancel(nil)
		return upstream.NewLocalResponse(http.StatusMethodNotAllowed, nil), nil
	case isConsentError(err):
		resp, stream.queued = &upstream.Response{Status: http.StatusOK, Streamed: true}, opening
	case err != nil:
		cancel(nil)
		return nil, err
	}
	stream.source, stream.closing = resp.Stream, closing
	resp.Stream = stream
	go func() {
		if c.grants.WaitForChange(ctx, c.req.User, c.cfg, c.getGrantID(), watchInterval) {
			cancel(errGrantChanged)
		}
	}()
	return resp, nil
}

// buildStreamEvents returns the first events of a stream without a grant, and the last events of any stream.
func (c *grantCall) buildStreamEvents() (opening, closing []upstream.Event) {
	request, meta := c.req.Message, ""
	if request != nil {
		meta = fmt.Sprintf(`"_meta":{%q:%s}`, mcp.MetaSubscription, request.ID.Raw())
	} else if c.session.acceptsURLs && c.grant == nil {
		closing = append(closing, newNotification("notifications/elicitation/complete",
			fmt.Sprintf(`"elicitationId":%s`, c.formatElicitationID())))
	}
	var accepted []string
	for _, list := range []string{"tools", "prompts", "resources"} {
		if request == nil || string(request.Params.Get("notifications", list+"ListChanged").Raw()) == "true" {
			accepted = append(accepted, `"`+list+`ListChanged":true`)
			closing = append(closing, newNotification("notifications/"+list+"/list_changed", meta))
		}
	}
	if request == nil {
		return nil, closing
	}
	acknowledgement := newNotification("notifications/subscriptions/acknowledged",
		fmt.Sprintf(`%s,"notifications":{%s}`, meta, strings.Join(accepted, ",")))
	result := upstream.Event{HasData: true, Message: newResult(request, meta), Final: true, IsLocal: true}
	return []upstream.Event{acknowledgement}, append(closing, result)
}

func newNotification(method, members string) upstream.Event {
	return upstream.Event{HasData: true, Message: jsonrpc.NewRequest(nil, method, []byte("{"+members+"}"))}
}

// A grantStream yields the events of source until the grant changes, and then its closing events.
type grantStream struct {
	ctx    context.Context // of source; its cause is errGrantChanged after a change
	cancel context.CancelCauseFunc
	source upstream.Stream // nil without a grant

	queued, closing []upstream.Event
	hasEnded        bool
}

func (s *grantStream) Next() (upstream.Event, error) {
	if len(s.queued) == 0 && !s.hasEnded {
		ev, err := s.readSource()
		if err == nil || !errors.Is(context.Cause(s.ctx), errGrantChanged) {
			return ev, err
		}
		s.queued, s.hasEnded = s.closing, true
	}
	if len(s.queued) == 0 {
		return upstream.Event{}, io.EOF
	}
	ev := s.queued[0]
	s.queued = s.queued[1:]
	return ev, nil
}

func (s *grantStream) readSource() (upstream.Event, error) {
	if s.source != nil {
		return s.source.Next()
	}
	<-s.ctx.Done()
	return upstream.Event{}, context.Cause(s.ctx)
}

func (s *grantStream) Close() {
	s.cancel(nil)
	if s.source != nil {
		s.source.Close()
	}
}
