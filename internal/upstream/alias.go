package upstream

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

type sendFunc func(ctx context.Context, req *Request) (*Response, error)

// sendAliasedRequest sends req in a session that several clients share. It replaces the request id and the progress token
// with a random alias, because the clients' values could collide. The caller restores the id of the final response.
func sendAliasedRequest(ctx context.Context, req *Request, send sendFunc) (*Response, error) {
	m := req.Message
	switch {
	case m.Method == mcp.Cancelled || m.Method == mcp.Initialized:
		return newEmptyResponse(http.StatusAccepted), nil // it would also apply to the other clients
	case m.Kind != jsonrpc.Request:
		return send(ctx, req)
	}
	alias := rawjson.Quote(rand.Text())
	token := m.Params.Get("_meta", "progressToken")
	m.ID.Replace(alias)
	token.Replace(alias)
	aliased, err := jsonrpc.Parse(m.Bytes(), rawjson.Limits{})
	if err != nil {
		return nil, err
	}
	resp, err := send(ctx, req.cloneWithMessage(aliased))
	if err == nil {
		resp.Stream = &aliasStream{
			Stream: resp.Stream, send: send, req: req.cloneWithMessage(aliased),
			id: m.ID.Raw(), token: token.Raw(),
		}
	}
	return resp, err
}

// An aliasStream restores the client's progress token and subscription id in the events of an aliased request.
type aliasStream struct {
	Stream
	send        sendFunc
	req         *Request
	id, token   []byte // the client's original values
	hasResponse bool
}

func (s *aliasStream) Next() (Event, error) {
	ev, err := s.Stream.Next()
	s.hasResponse = s.hasResponse || ev.Final
	if m := ev.Message; m != nil {
		s.restoreAliasedValue(m.Params.Get("progressToken"), s.token)
		s.restoreAliasedValue(m.Params.Get("_meta", mcp.MetaSubscription), s.id)
		s.restoreAliasedValue(m.Result.Get("_meta", mcp.MetaSubscription), s.id)
	}
	return ev, err
}

func (s *aliasStream) restoreAliasedValue(v rawjson.Value, original []byte) {
	if original != nil && v.EqualsString(s.req.Message.ID.Str()) {
		v.Replace(original)
	}
}

// Close cancels the request upstream if it has no response yet.
func (s *aliasStream) Close() {
	s.Stream.Close()
	if !s.hasResponse {
		s.hasResponse = true
		go sendBestEffort(s.send, s.req.cloneWithMessage(NewCancellation(s.req.Message.ID.Raw())))
	}
}

// NewCancellation returns the notification that cancels the request with this id.
func NewCancellation(id []byte) *jsonrpc.Message {
	return jsonrpc.NewRequest(nil, mcp.Cancelled,
		fmt.Appendf(nil, `{"requestId":%s,"reason":"The caller disconnected."}`, id))
}

// notificationTimeout bounds one call of sendBestEffort.
const notificationTimeout = 5 * time.Second

func sendBestEffort(send sendFunc, req *Request) { SendAndDiscard(send, req, notificationTimeout) }

// SendAndDiscard sends req, which the gateway created, within timeout, and discards the response and any error.
func SendAndDiscard(send func(context.Context, *Request) (*Response, error), req *Request, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	req.Header.Del(mcp.HeaderName)
	req.Header.Del(mcp.HeaderMethod)
	if resp, err := send(ctx, req); err == nil {
		resp.Close()
	}
}
