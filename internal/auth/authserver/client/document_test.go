package client

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"mcp-guardian/internal/config"
)

// A documentHost is a loopback HTTPS server with a registry that trusts its certificate.
type documentHost struct {
	*httptest.Server
	registry        *Registry
	connectionCount atomic.Int32
}

func formatDocument(r *http.Request, members string) string {
	return fmt.Sprintf(`{"client_id":"https://%s%s","redirect_uris":["http://localhost/callback"]%s}`, r.Host, r.URL.Path, members)
}

func startDocumentHost(t *testing.T, settings config.MetadataDocuments) *documentHost {
	members := map[string]string{
		"/large":     `,"client_name":"` + strings.Repeat("n", maxDocumentSize) + `"`,
		"/other-id":  `,"client_id":"https://app.example.com/client.json"`,
		"/secret":    `,"client_secret":"s"`,
		"/symmetric": `,"token_endpoint_auth_method":"client_secret_basic"`,
		"/either":    `,"token_endpoint_auth_method":"private_key_jwt","token_endpoint_auth_methods_supported":["none"]`,
		"/script":    `,"redirect_uris":["javascript:alert(1)"]`,
		"/truncated": `,"`,
	}
	host := &documentHost{}
	host.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/redirect":
			http.Redirect(w, r, "/target", http.StatusFound)
		case "/target":
			t.Error("the redirect was followed")
		case "/stalled":
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			// A return would complete the response, which a TLS client can still read while it closes.
			panic(http.ErrAbortHandler)
		default:
			_, _ = io.WriteString(w, formatDocument(r, members[r.URL.Path]))
		}
	}))
	host.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			host.connectionCount.Add(1)
		}
	}
	host.StartTLS()
	t.Cleanup(host.Close)
	settings.Enabled = true
	host.registry = newTestRegistry(t, config.AuthorizationServer{MetadataDocuments: settings})
	authorities := host.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	host.registry.documents.client.Transport.(*http.Transport).TLSClientConfig.RootCAs = authorities
	return host
}

func allowLoopback() config.MetadataDocuments {
	return config.MetadataDocuments{PrivateNetworks: []config.Network{{Prefix: netip.MustParsePrefix("127.0.0.1/32")}}}
}

func TestTheFetchRefusesLoopbackAfterResolution(t *testing.T) {
	host := startDocumentHost(t, config.MetadataDocuments{})
	for _, name := range []string{"127.0.0.1", "localhost", "[::ffff:127.0.0.1]"} {
		_, err := host.registry.ResolveClient(t.Context(), strings.Replace(host.URL, "127.0.0.1", name, 1)+"/client.json", false)
		if !errors.Is(err, ErrUnavailable) || strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("%s: got %v, expected an error without the address", name, err)
		}
	}
	if count := host.connectionCount.Load(); count != 0 {
		t.Errorf("the server got %d connections", count)
	}
	if host.registry.documents.client.Transport.(*http.Transport).Proxy != nil {
		t.Error("a proxy would bypass the address check")
	}
}

func TestInvalidDocumentsAreRefused(t *testing.T) {
	host := startDocumentHost(t, allowLoopback())
	for path, expected := range map[string]string{
		"/client.json": "<nil>", "/either": "<nil>",
		"/large": "cannot be fetched", "/redirect": "cannot be fetched",
		"/other-id": "must equal its URL", "/secret": "client_secret", "/symmetric": "must be none",
		"/script": "invalid redirect URI", "/truncated": "expected a JSON object",
		"": "must have a path", "/a/../client.json": "dot segments", "/a/%2e": "dot segments", "/client.json#": "fragment",
		"/" + strings.Repeat("a", maxDocumentURLSize): "longer than",
	} {
		if _, err := host.registry.ResolveClient(t.Context(), host.URL+path, false); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: got %v, expected %s", path, err, expected)
		}
	}
	host.registry.documents.client.Timeout /= 100
	if _, err := host.registry.ResolveClient(t.Context(), host.URL+"/stalled", false); !errors.Is(err, ErrUnavailable) {
		t.Errorf("a stalled response: %v", err)
	}
}

func TestFetchesAreCachedAndRateLimited(t *testing.T) {
	host := startDocumentHost(t, allowLoopback())
	host.registry.documents.limiter = rate.NewLimiter(0, 1)
	for _, test := range []struct {
		path                   string
		isSignedIn, isResolved bool
		connectionCount        int32
	}{{"/a", false, true, 1}, {"/a", false, true, 1}, {"/b", false, false, 1}, {"/b", true, true, 2}} {
		_, err := host.registry.ResolveClient(t.Context(), host.URL+test.path, test.isSignedIn)
		if count := host.connectionCount.Load(); (err == nil) != test.isResolved || count != test.connectionCount {
			t.Errorf("%+v: got %v after %d connections", test, err, count)
		}
	}
	for header, expected := range map[string]time.Duration{
		"": minDocumentTTL, "no-store": minDocumentTTL, "max-age=-1": minDocumentTTL,
		"public, Max-Age=600": 10 * time.Minute, "max-age=99999999999999999999": maxDocumentTTL,
	} {
		if got := getDocumentTTL(http.Header{"Cache-Control": {header}}); got != expected {
			t.Errorf("Cache-Control %q: got %v, expected %v", header, got, expected)
		}
	}
}

func TestOnlyListedHostsAreFetched(t *testing.T) {
	settings := allowLoopback()
	settings.Hosts = []string{"127.0.0.1"}
	host := startDocumentHost(t, settings)
	_, err := host.registry.ResolveClient(t.Context(), strings.Replace(host.URL, "127.0.0.1", "localhost", 1)+"/client.json", false)
	if err == nil || host.connectionCount.Load() != 0 {
		t.Errorf("a host that is not listed: %v", err)
	}
	if _, err := host.registry.ResolveClient(t.Context(), host.URL+"/client.json", false); err != nil {
		t.Error(err)
	}
}
