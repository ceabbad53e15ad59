package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/sse"
)

// An sseConnection is one HTTP+SSE connection: the server's event stream, and the endpoint that it announced for
// POST requests.
type sseConnection struct {
	*httpClient
	stream   *bodyStream
	tokens   *tokenFilter
	endpoint *url.URL
	cancel   context.CancelCauseFunc

	cookieMutex sync.Mutex
	cookies     string // the Cookie header for its messages
}

func (client *httpClient) dialSSE(ctx context.Context, address *url.URL, req *Request) (connection, error) {
	// ctx and limits.connect-timeout apply only until the endpoint event. The stream then outlives ctx.
	streamCtx, cancel := context.WithCancelCause(context.Background())
	defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
	defer time.AfterFunc(client.Limits.ConnectTimeout, func() {
		cancel(NewFailure("The server's stream sent no endpoint event within %v (limits.connect-timeout).",
			client.Limits.ConnectTimeout))
	}).Stop()

	header := removeProtocolHeaders(req.Header)
	header.Set("Accept", sse.ContentType)
	resp, err := client.sendRequest(streamCtx, http.MethodGet, address, header, nil) //nolint:bodyclose // the stream closes it
	if err != nil {
		cancel(nil)
		return nil, err
	}
	buf := client.newReplyBuffer(req.User)
	buf.Pool, buf.tokens = nil, newTokenFilter(client.credential, header)
	c := &sseConnection{httpClient: client, stream: client.newBodyStream(streamCtx, resp, buf), tokens: buf.tokens, cancel: cancel}
	c.updateCookies(resp.Header)
	if c.endpoint, err = c.readEndpoint(); err != nil {
		c.stream.Close()
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *sseConnection) readEndpoint() (*url.URL, error) {
	resp := c.stream.resp
	for c.stream.events != nil {
		ev, err := c.stream.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if ev.Type != "endpoint" {
			continue
		}
		endpoint, err := resp.Request.URL.Parse(strings.TrimSpace(string(ev.Text)))
		if err != nil || !isSameOrigin(endpoint, resp.Request.URL) {
			return nil, NewFailure("The server names an endpoint at another origin than its url, which the gateway does not follow.")
		}
		return endpoint, nil
	}
	return nil, statusError{
		resp.StatusCode,
		NewFailure("The server did not open an HTTP+SSE stream (HTTP status %d).", resp.StatusCode),
	}
}

// removeProtocolHeaders drops the headers that only Streamable HTTP has.
func removeProtocolHeaders(h http.Header) http.Header {
	for name := range h {
		if strings.HasPrefix(name, "Mcp-") || name == mcp.HeaderLastEvent {
			delete(h, name)
		}
	}
	return h
}

func (c *sseConnection) writeMessage(ctx context.Context, req *Request) error {
	header := removeProtocolHeaders(req.Header.Clone())
	header.Set("Content-Type", "application/json")
	c.tokens.addToken(header)
	resp, err := c.sendRequest(ctx, http.MethodPost, c.endpoint, c.addCookies(header, c.getCookies()), req.Message.Bytes())
	if err != nil {
		return err
	}
	resp.Body.Close()
	c.updateCookies(resp.Header)
	if resp.StatusCode/100 == 2 {
		return nil
	}
	if resp.StatusCode == http.StatusNotFound {
		c.cancel(NewFailure("The server no longer has the session of its stream (HTTP status 404)."))
	}
	return statusError{
		resp.StatusCode,
		NewFailure("The server did not accept the message (HTTP status %d).", resp.StatusCode),
	}
}

func (c *sseConnection) getCookies() string {
	c.cookieMutex.Lock()
	defer c.cookieMutex.Unlock()
	return c.cookies
}

func (c *sseConnection) updateCookies(header http.Header) {
	c.cookieMutex.Lock()
	defer c.cookieMutex.Unlock()
	c.cookies = applySetCookie(c.cookies, header)
}

func (c *sseConnection) readEvents() ([]Event, error) {
	for {
		ev, err := c.stream.Next()
		if err != nil {
			c.stream.Close()
			if errors.Is(err, io.EOF) {
				err = NewFailure("The server closed its stream before it answered.")
			}
			return nil, err
		}
		if ev.Message != nil || ev.Dropped != nil {
			return []Event{{Message: ev.Message, Dropped: ev.Dropped, source: ev.source}}, nil
		}
	}
}

func (c *sseConnection) close() { c.cancel(errClosed) }
