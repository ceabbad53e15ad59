package oauthclient

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/config"
)

// The addresses are only classified. Nothing connects to them.
func TestEachAddressHasItsZone(t *testing.T) {
	for expected, addresses := range map[Zone]string{
		PublicZone:   "1.1.1.1 2600::1",
		PrivateZone:  "10.0.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:172.16.0.1",
		LoopbackZone: "127.0.0.1 ::1 ::ffff:127.0.0.2",
		reservedZone: "169.254.169.254 fe80::1 0.0.0.0 :: 224.0.0.1 64:ff9b::a00:1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if zone := classifyAddress(netip.MustParseAddr(address)); zone != expected {
				t.Errorf("%s has zone %d, expected %d", address, zone, expected)
			}
		}
	}
}

func TestPlainHTTPNeedsLoopbackOrInsecureHTTP(t *testing.T) {
	for address, isAllowed := range map[config.URL]bool{
		"https://provider.example": true, "http://localhost:1": true, "http://provider.example": false,
		"https://user@provider.example": false, "file:///etc/hosts": false, "": false,
	} {
		if err := checkURL(address.Parsed(), &config.Credential{}); (err == nil) != isAllowed {
			t.Errorf("checkURL(%q) = %v", address, err)
		}
	}
	if err := checkURL(config.URL("http://provider.example").Parsed(), &config.Credential{InsecureHTTP: true}); err != nil {
		t.Error(err)
	}
}

func TestAServerCannotNameAnAddressBeyondItsZone(t *testing.T) {
	var requestCount atomic.Int32
	internal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		_, _ = w.Write([]byte("{}"))
	}))
	defer internal.Close()
	redirecting := httptest.NewServer(http.RedirectHandler(internal.URL, http.StatusTemporaryRedirect))
	defer redirecting.Close()
	server := &config.Server{URL: config.URL(redirecting.URL), Credential: &config.Credential{}}

	for _, zone := range []Zone{PublicZone, PrivateZone} {
		for _, address := range []string{internal.URL, strings.Replace(internal.URL, "127.0.0.1", "localhost", 1), redirecting.URL} {
			_, err := fetchDocument[struct{}](t.Context(), newHTTPClient(server, zone), address)
			if err == nil || !strings.Contains(err.Error(), "its address is not public") {
				t.Errorf("zone %d, %s: %v", zone, address, err)
			}
		}
	}
	authorization := Authorization{Provider: Provider{TokenURL: redirecting.URL, Zone: LoopbackZone}}
	if _, err := authorization.RefreshTokens(t.Context(), server, Tokens{Refresh: "secret"}); err == nil || requestCount.Load() != 0 {
		t.Errorf("the refresh returned %v, and the other server got %d requests", err, requestCount.Load())
	}
	if _, err := fetchDocument[struct{}](t.Context(), newHTTPClient(server, LoopbackZone), redirecting.URL); err != nil {
		t.Errorf("a loopback server cannot name a loopback address: %v", err)
	}
}
