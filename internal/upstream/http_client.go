package upstream

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"strings"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
	"mcp-guardian/internal/protocol/sse"
)

const (
	maxIdleConnections     = 256
	maxRedirects           = 3
	maxResponseHeaderBytes = 64 << 10
)

// An httpClient makes the HTTP requests to one server.
type httpClient struct {
	*Resources
	transport  *connectionPool
	headers    http.Header
	cookies    *sessionCookies
	credential *config.Credential // may be nil
}

func newHTTPClient(cfg *config.Server, resources *Resources) (*httpClient, error) {
	tlsConfig, err := cfg.TLS.LoadConfig()
	if err != nil {
		return nil, err
	}
	c := &httpClient{
		Resources:  resources,
		credential: cfg.Credential,
		transport: newConnectionPool(httptransport.New(httptransport.Options{
			TLS:                       tlsConfig,
			ConnectTimeout:            resources.Limits.ConnectTimeout,
			IdleTimeout:               cfg.ConnectionIdleTimeout,
			MaxIdleConnectionsPerHost: maxIdleConnections,
			MaxResponseHeaderBytes:    maxResponseHeaderBytes,
			DisableCompression:        true, // a compressing proxy buffers events
			DisableHTTP2:              true,
		})),
		cookies: newSessionCookies(resources.Limits.Sessions),
		headers: http.Header{"User-Agent": {"mcp-guardian/" + resources.Version}},
	}
	if user := cfg.URL.Parsed().User; user != nil {
		password, _ := user.Password()
		c.headers.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for name, value := range cfg.Headers {
		c.headers.Set(name, string(value))
	}
	return c, nil
}

// sendRequest makes one request. It follows up to maxRedirects redirects within the origin, and only those that
// preserve the method, which imply that the request has not run.
func (c *httpClient) sendRequest(
	ctx context.Context, method string, target *url.URL, header http.Header, body []byte,
) (*http.Response, error) {
	for name, values := range c.headers {
		if header[name] == nil {
			header[name] = values
		}
	}
	for range maxRedirects + 1 {
		req := &http.Request{Method: method, URL: target, Header: header, Host: header.Get("Host")}
		if body != nil {
			// net/http sends a POST again only if none of it was written.
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
			req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		resp, err := roundTripTracked(ctx, c.transport, req)
		if err != nil {
			return nil, c.translateNetworkError(ctx, err)
		}
		if resp.StatusCode/100 != 3 {
			return c.checkAndDecompressResponse(resp)
		}
		resp.Body.Close()
		next, err := resp.Location()
		keepsMethod := method == http.MethodGet ||
			resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect
		if err != nil || !keepsMethod || !isSameOrigin(next, target) {
			break
		}
		target = next
	}
	return nil, NewFailure("The server sent a redirect that the gateway does not follow. Set its url to the final URL.")
}

// checkAndDecompressResponse returns resp with a decompressed body. For status 401 or 403, or an unsupported
// Content-Encoding, it closes the body and returns an error.
func (c *httpClient) checkAndDecompressResponse(resp *http.Response) (*http.Response, error) {
	var err error
	switch encoding := strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ",")); {
	case resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden:
		// Relaying this status would make the client authenticate again, which cannot fix the gateway's credential.
		err = &RejectionError{resp.StatusCode, resp.Header.Values("WWW-Authenticate")}
	case resp.ContentLength == 0:
	case encoding == "gzip" || encoding == "x-gzip":
		var decompressed io.Reader
		if decompressed, err = gzip.NewReader(resp.Body); err != nil {
			err = c.newUnreadableMessageError(err)
			break
		}
		resp.ContentLength, resp.Body = -1, struct {
			io.Reader
			io.Closer
		}{decompressed, resp.Body}
	case encoding != "" && encoding != "identity":
		err = NewFailure("The server's response has a Content-Encoding other than gzip, so it cannot be inspected.")
	}
	if err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

func isSameOrigin(a, b *url.URL) bool { return config.FormatOrigin(a) == config.FormatOrigin(b) }

func isEventStream(resp *http.Response) bool {
	mediaType, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), sse.ContentType)
}
