package idp

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
)

func TestPlainHTTPToRemoteHostIsRejected(t *testing.T) {
	// If the check fails, the request reaches only this loopback proxy.
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the request was sent")
	}))
	defer proxy.Close()
	transport := secureOnlyTransport{&http.Transport{Proxy: http.ProxyURL(config.URL(proxy.URL).Parsed())}}
	response, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, "http://keys.invalid/jwks", nil))
	if err == nil {
		response.Body.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "insecure-http") {
		t.Errorf("got %v, expected an error that names insecure-http", err)
	}
}
