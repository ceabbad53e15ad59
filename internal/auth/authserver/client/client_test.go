package client

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	whatwg "github.com/nlnwa/whatwg-url/url"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/visible"
)

func newTestRegistry(t testing.TB, settings config.AuthorizationServer) *Registry {
	t.Helper()
	registry, err := NewRegistry(&settings, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return registry
}

func TestRedirectURIsMatchExactlyExceptForLoopbackPorts(t *testing.T) {
	c := &Client{RedirectURIs: []string{
		"https://app.example.com/callback", "https://localhost:8443/tls", "cursor://editor/callback",
		"http://localhost:3000/callback", "http://127.0.0.1/callback?window=1", "http://[::1]:80/",
	}}
	for expected, uris := range map[bool][]string{
		true: append([]string{
			"http://localhost/callback", "http://localhost:65535/callback", "http://127.0.0.1:9/callback?window=1", "http://[::1]:9/",
		}, c.RedirectURIs...),
		false: {
			"", "https://app.example.com:443/callback", "https://app.example.com:8443/callback", "https://APP.example.com/callback",
			"https://app.example.com/callback/", "https://app.example.com/callback?next=1", "https://app.example.com/callback#",
			"https://app.example.com/callback/../other", "https://app.example.com.other.example/callback",
			"http://app.example.com/callback", "https://localhost:9/tls", "cursor://editor:9/callback",
			"http://127.0.0.1:3000/callback", "http://127.0.0.1:9/callback", "http://localhost:9/callback/", "http://[::1]:9",
			"http://localhost:65536/callback", "http://localhost:/callback", "http://localhost:000009/callback",
			"http://localhost:9@other.example/callback", "http://user@localhost:9/callback", "http://localhost.other.example:9/callback",
			"HTTP://localhost:9/callback",
		},
	} {
		for _, uri := range uris {
			if got := c.HasRedirectURI(uri); got != expected {
				t.Errorf("HasRedirectURI(%q) = %v, expected %v", uri, got, expected)
			}
		}
	}
}

func TestRegistrationRefusesUnsafeRedirectURIs(t *testing.T) {
	registry := newTestRegistry(t, config.AuthorizationServer{DynamicRegistration: true, RedirectSchemes: []string{"cursor"}})
	for _, uri := range []string{
		"", "/callback", "javascript:alert(1)", "data:text/html,x", "vscode://editor/callback", "http://app.example.com/callback",
		"https:app.example.com", "https:///callback", "https://app.example.com/#fragment", "https://trusted.example@other.example/",
		`https://other.example\.trusted.example/`, "https://аpp.example.com/", "https://%D0%B0pp.example.com/",
		"https://app.example.com/a b", "https://app.example.com/" + strings.Repeat("a", 512),
	} {
		if _, err := registry.RegisterClient(&Metadata{RedirectURIs: []string{uri}}); !errors.Is(err, ErrRedirectURI) {
			t.Errorf("%q: got %v", uri, err)
		}
		// A caller can also encode a client_id without registering.
		id, _ := json.Marshal(dynamicID{RedirectURIs: []string{uri}})
		if _, err := registry.ResolveClient(t.Context(), dynamicIDPrefix+base64.RawURLEncoding.EncodeToString(id), false); err == nil {
			t.Errorf("%q is accepted in a client_id", uri)
		}
	}
	longURI := "https://app.example.com/" + strings.Repeat("a", 400)
	for description, metadata := range map[string]Metadata{
		"too many URIs": {RedirectURIs: slices.Repeat([]string{"cursor://a"}, maxRedirectCount+1)},
		"too long":      {RedirectURIs: slices.Repeat([]string{longURI}, 8)},
		"implicit":      {RedirectURIs: []string{longURI}, ResponseTypes: []string{"token"}},
		"machine":       {RedirectURIs: []string{longURI}, GrantTypes: []string{"client_credentials"}},
	} {
		if _, err := registry.RegisterClient(&metadata); err == nil {
			t.Errorf("%s: accepted", description)
		}
	}
}

func TestAnAlteredDynamicIDIsAnotherClient(t *testing.T) {
	registry := newTestRegistry(t, config.AuthorizationServer{DynamicRegistration: true})
	registration, err := registry.RegisterClient(&Metadata{RedirectURIs: []string{"http://localhost/"}, AuthMethod: "client_secret_basic"})
	if err != nil {
		t.Fatal(err)
	}
	original, _ := registry.ResolveClient(t.Context(), registration.ClientID, false)
	if original.CheckSecret("") || !original.CheckSecret(registration.Secret) {
		t.Error("the client is not authenticated by its secret alone")
	}
	var id dynamicID
	encoded, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(registration.ClientID, dynamicIDPrefix))
	_ = json.Unmarshal(encoded, &id)
	id.SecretHash = nil
	encoded, _ = json.Marshal(id)
	altered, err := registry.ResolveClient(t.Context(), dynamicIDPrefix+base64.RawURLEncoding.EncodeToString(encoded), false)
	if err != nil || altered.ID == original.ID {
		t.Errorf("without its secret the client is %+v, %v", altered, err)
	}
	if _, err := newTestRegistry(t, config.AuthorizationServer{}).ResolveClient(t.Context(), registration.ClientID, false); err == nil {
		t.Error("a dynamic client is accepted with dynamic-registration: false")
	}
}

// FuzzRedirectURI checks that a browser sends an accepted redirect to the host that the consent page shows.
func FuzzRedirectURI(f *testing.F) {
	f.Add("http://localhost/callback", "http://localhost:9/callback")
	f.Add("http://[::1]:1/?a", "http://[::1]:2/?a")
	f.Add("https://App.example.com/a", "https://App.example.com/a")
	f.Add(`https://a.example\@b.example/`, `https://a.example\@b.example/`)
	f.Fuzz(func(t *testing.T, registered, requested string) {
		c := &Client{RedirectURIs: []string{registered}}
		if config.CheckRedirectURI(registered, nil) != nil || !c.HasRedirectURI(requested) {
			return
		}
		inBrowser, err := whatwg.Parse(requested)
		registeredInBrowser, registeredErr := whatwg.Parse(registered)
		if err != nil || registeredErr != nil {
			return // a browser does not follow it
		}
		if inBrowser.Hostname() != registeredInBrowser.Hostname() || inBrowser.Pathname() != registeredInBrowser.Pathname() ||
			requested != registered && !config.IsLoopbackHost(inBrowser.Host()) {
			t.Errorf("%q matches %q", requested, registered)
		}
		shown, _ := url.Parse(requested)
		if !inBrowser.IsIPv4() && !inBrowser.IsIPv6() && !strings.EqualFold(shown.Hostname(), inBrowser.Hostname()) {
			t.Errorf("%q is shown as %q and leads to %q", requested, shown.Hostname(), inBrowser.Hostname())
		}
	})
}

// FuzzClientMetadata reads its input as a registration, a dynamic client_id and a metadata document.
func FuzzClientMetadata(f *testing.F) {
	const documentURL = "https://app.example.com/client.json"
	f.Add([]byte(`{"client_id":"` + documentURL + `","client_name":"a\u202eb","redirect_uris":["http://localhost/","x:y"]}`))
	f.Add([]byte(`{"n":"` + strings.Repeat("é", 200) + `","r":["https://app.example.com/"],"s":"AAAA"}`))
	registry := newTestRegistry(f, config.AuthorizationServer{DynamicRegistration: true})
	f.Fuzz(func(t *testing.T, input []byte) {
		fromDocument, _ := parseDocument(input, documentURL, nil)
		fromID, _ := decodeDynamicClient(dynamicIDPrefix+base64.RawURLEncoding.EncodeToString(input), nil)
		clients := []*Client{fromDocument, fromID}
		var metadata Metadata
		_ = json.Unmarshal(input, &metadata) // partial metadata is an input too
		if registration, err := registry.RegisterClient(&metadata); err == nil {
			c, err := registry.ResolveClient(t.Context(), registration.ClientID, false)
			if err != nil || c.Name != registration.Name || !slices.Equal(c.RedirectURIs, registration.RedirectURIs) {
				t.Fatalf("registered %+v, resolved %+v, %v", registration, c, err)
			}
			clients = append(clients, c)
		}
		isUnsafe := func(uri string) bool { return config.CheckRedirectURI(uri, nil) != nil }
		for _, c := range clients {
			if c != nil && (c.Name == "" || utf8.RuneCountInString(c.Name) > maxNameLength ||
				strings.ContainsFunc(c.Name, visible.IsHidden) || slices.ContainsFunc(c.RedirectURIs, isUnsafe)) {
				t.Errorf("accepted %+v", c)
			}
		}
	})
}
