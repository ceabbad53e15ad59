// Package idp provides the HTTP client for requests to an identity provider.
package idp

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
)

// RequestTimeout limits the duration of a request to an identity provider.
const RequestTimeout = 5 * time.Second

// NewClient returns an HTTP client with the given TLS settings. Unless insecureHTTP is set,
// the client rejects plain HTTP to a host that is not loopback.
func NewClient(settings *config.ClientTLS, insecureHTTP bool) (*http.Client, error) {
	tlsConfig, err := settings.LoadConfig()
	if err != nil {
		return nil, err
	}
	transport := httptransport.New(httptransport.Options{TLS: tlsConfig})
	client := &http.Client{Transport: transport, Timeout: RequestTimeout}
	if !insecureHTTP {
		client.Transport = secureOnlyTransport{transport}
	}
	return client, nil
}

// secureOnlyTransport rejects plain HTTP to a host that is not loopback. It checks every request,
// including those to the target of a redirect or to a URL from a discovery document.
type secureOnlyTransport struct{ *http.Transport }

func (t secureOnlyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if !config.URL(r.URL.String()).IsSecureTransport() {
		return nil, errors.New("plain HTTP to a host that is not loopback requires insecure-http: true")
	}
	return t.Transport.RoundTrip(r)
}

// WrapRequestError describes the failure err of a request to address. It omits the URL's query,
// which may contain a secret.
func WrapRequestError(address config.URL, err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		if urlErr.Timeout() {
			return fmt.Errorf("%s did not answer within %v", address.Redacted(), RequestTimeout)
		}
		err = urlErr.Err
	}
	return fmt.Errorf("cannot reach %s: %w", address.Redacted(), err)
}
