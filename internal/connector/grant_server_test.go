package connector_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/connector"
	"mcp-guardian/internal/credential/grant"
	"mcp-guardian/internal/credential/oauthclient"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/upstream"
	"mcp-guardian/test/harness"
)

var (
	alice     = &chain.User{Key: "alice"}
	errOutage = errors.New("the store is down")
)

// An unreliableStore fails every operation while isDown is set.
type unreliableStore struct {
	state.Records
	isDown       atomic.Bool
	failureCount atomic.Int32
	// afterGrantWrite, if set, runs once after a grant was stored. That write then reports an error.
	afterGrantWrite atomic.Pointer[func()]
}

func (s *unreliableStore) checkAvailable() error {
	if !s.isDown.Load() {
		return nil
	}
	s.failureCount.Add(1)
	return errOutage
}

func (s *unreliableStore) GetRecord(ctx context.Context, kind state.RecordKind, key string) ([]byte, error) {
	if err := s.checkAvailable(); err != nil {
		return nil, err
	}
	return s.Records.GetRecord(ctx, kind, key)
}

func (s *unreliableStore) CompareAndSwapRecord(ctx context.Context, kind state.RecordKind, old []byte, next state.Record) error {
	if err := s.checkAvailable(); err != nil {
		return err
	}
	if err := s.Records.CompareAndSwapRecord(ctx, kind, old, next); err != nil || kind.Name != "grants" {
		return err
	}
	if callback := s.afterGrantWrite.Swap(nil); callback != nil {
		(*callback)()
		return errOutage
	}
	return nil
}

// A fixture is a GrantServer for which alice has a grant with an expired access token.
type fixture struct {
	t         *testing.T
	server    *connector.GrantServer
	store     *unreliableStore
	grants    *state.Table[grant.Grant] // bypasses the outages of store
	onRefresh func()

	refreshTokens chan string      // that the provider got
	headers       chan http.Header // that the server got
}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, onRefresh: func() {}, refreshTokens: make(chan string, 10), headers: make(chan http.Header, 10)}
	mock := httptest.NewServer(f)
	t.Cleanup(mock.Close)
	cfg := mustSucceed(config.Parse("guardian.yaml", fmt.Appendf(nil, `guardian: {data-dir: %q, public-url: "http://127.0.0.1:1",
  auth: {oidc: {issuer: "http://127.0.0.1:1", audience: a, client-id: web}},
  servers: {tracker: {url: "%s/mcp", transport: streamable-http, credential: {type: oauth}}}}`, t.TempDir(), mock.URL)))
	log, keys := slog.New(slog.DiscardHandler), seal.Keys{strings.Repeat("k", seal.MinKeyLength)}
	store := mustSucceed(state.Open(cfg, log))
	t.Cleanup(func() { store.Close() })
	f.store = &unreliableStore{Records: store}
	f.grants = state.NewTable[grant.Grant](store, keys,
		state.RecordKind{Name: "grants", Version: 1, Capacity: state.Capacity{Total: 1, PerOwner: 1}})

	expired := grant.Grant{ID: "id", UserKey: alice.Key, ServerID: "tracker", Tokens: oauthclient.Tokens{
		Access: "access-0", Refresh: "refresh-0", IssuedAt: time.Now().Add(-time.Hour), ExpiresAt: time.Now().Add(-time.Minute),
	}}
	expired.Binding.URL = cfg.Servers["tracker"].URL
	expired.Provider = oauthclient.Provider{TokenURL: mock.URL + "/token", Zone: oauthclient.LoopbackZone}
	mustSucceed(f.grants.Create(t.Context(), state.HashKey(alice.Key, "tracker"), alice.Key, expired, 0))

	manager := grant.NewManager(grant.Options{Records: f.store, Keys: keys, Log: log})
	t.Cleanup(manager.Close)
	target := mustSucceed(connector.New(cfg.Servers["tracker"], upstream.NewResources(cfg.Limits, "test", log), nil))
	t.Cleanup(target.Server.Close)
	target.UseGrants(manager, f.store, keys)
	f.server = target.GrantServer
	return f
}

// ServeHTTP is the provider's token endpoint and the server.
func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/token" {
		f.headers <- r.Header
		w.WriteHeader(http.StatusAccepted)
		return
	}
	f.refreshTokens <- r.FormValue("refresh_token")
	f.onRefresh()
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"access_token":"access-1","refresh_token":"refresh-1","token_type":"Bearer","expires_in":3600}`)
}

func newNotification(header http.Header) *upstream.Request {
	return &upstream.Request{User: alice, Header: header, Message: upstream.NewCancellation([]byte("1"))}
}

func (f *fixture) sendNotification(ctx context.Context) error {
	resp, err := f.server.SendMessage(ctx, newNotification(http.Header{}))
	if err == nil {
		resp.Close()
	}
	return err
}

func (f *fixture) readGrant() *state.Row[grant.Grant] {
	return mustSucceed(f.grants.Get(f.t.Context(), state.HashKey(alice.Key, "tracker")))
}

// expectTokens fails unless the provider got one refresh, and the tokens with suffix are stored and sent.
func (f *fixture) expectTokens(suffix string) {
	f.t.Helper()
	if err := f.sendNotification(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
	sent, stored := (<-f.headers).Get("Authorization"), f.readGrant().Value.Tokens.Refresh
	if sent != "Bearer access-"+suffix || stored != "refresh-"+suffix || len(f.refreshTokens) != 1 {
		f.t.Errorf("sent %q and stored %q after %d refreshes", sent, stored, len(f.refreshTokens))
	}
}

func TestBestEffortMessagesDropTheHeadersOfAnEarlierMessage(t *testing.T) {
	f := newFixture(t)
	for name, send := range map[string]func(*upstream.Request){
		"a notification": f.server.SendBestEffort,
		"the end of a session": func(req *upstream.Request) {
			req.Message = nil
			f.server.EndSessionBestEffort(req)
		},
	} {
		req := newNotification(http.Header{mcp.HeaderMethod: {mcp.CallTool}, mcp.HeaderName: {"write"}})
		req.Session = "session-1"
		send(req)
		header := harness.ReceiveValue(t, f.headers)
		if header.Get(mcp.HeaderMethod)+header.Get(mcp.HeaderName) != "" || header.Get("Authorization") != "Bearer access-1" {
			t.Errorf("%s has the headers %v", name, header)
		}
	}
}

func TestNoRefreshStartsDuringAStoreOutage(t *testing.T) {
	f := newFixture(t)
	f.store.isDown.Store(true)
	refusal, isRefusal := errors.AsType[*chain.Refusal](f.sendNotification(t.Context()))
	if !isRefusal || refusal.Code != chain.CodeUnavailable || len(f.refreshTokens)+len(f.headers) != 0 {
		t.Fatalf("got %v after %d refreshes and %d messages", refusal, len(f.refreshTokens), len(f.headers))
	}
	f.store.isDown.Store(false)
	f.expectTokens("1")
}

func TestAStoreOutageDuringARefreshSendsNothingAndLosesNoToken(t *testing.T) {
	f := newFixture(t)
	f.onRefresh = func() { f.store.isDown.Store(true) }
	ctx, cancel := context.WithCancel(t.Context())
	results := make(chan error, 1)
	go func() { results <- f.sendNotification(ctx) }()
	harness.WaitUntil(t, "three attempts to store the tokens", func() bool { return f.store.failureCount.Load() >= 3 })
	cancel()
	if err := harness.ReceiveValue(t, results); err == nil || len(f.headers) != 0 {
		t.Fatalf("got %v after %d messages with a token that is not stored", err, len(f.headers))
	}
	f.store.isDown.Store(false)
	f.expectTokens("1")
}

func TestARepeatedWriteKeepsTheTokensOfALaterRefresh(t *testing.T) {
	f := newFixture(t)
	refreshOnAnotherReplica := func() {
		row := f.readGrant()
		next := row.Value
		next.Tokens.Access, next.Tokens.Refresh = "access-2", "refresh-2"
		mustSucceed(f.grants.Replace(t.Context(), row, next, 0))
	}
	f.store.afterGrantWrite.Store(&refreshOnAnotherReplica)
	f.expectTokens("2")
}
