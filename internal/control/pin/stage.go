package pin

import (
	"context"
	"encoding/hex"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	maxCacheEntries = 10_000 // per cache and server
	maxDriftedTools = 64     // tool names per audit record
	listTimeout     = 30 * time.Second
)

// Options holds the dependencies of the stage.
type Options struct {
	// NewRequester returns a RequestFunc for the server of call that uses the credential of listingUser.
	NewRequester func(call *chain.Call, listingUser *chain.User) RequestFunc
	// HidesTool reports whether policy denies tool in the state pin to the user of call for all arguments.
	HidesTool func(ctx context.Context, call *chain.Call, tool string, pin chain.PinState) bool
	// IsBanned reports whether policy denies the user of call everything on its server.
	IsBanned func(ctx context.Context, call *chain.Call) bool
	Log      *slog.Logger
}

// Stage sets the pin state of a called tool for the policy, and removes from tool lists the new and changed tools
// that the policy denies.
type Stage struct {
	chain.NopInterceptor
	Options
	recheckInterval time.Duration
	servers         map[string]*pinnedServer
}

// A pinnedServer is the state of a server in the lock file.
type pinnedServer struct {
	locked Tools
	// listingUser is the identity for the gateway's tools/list requests. It is nil if the server receives per-user
	// credentials or identity headers; the caller's identity is then used.
	listingUser    *chain.User
	warningLimiter rate.Sometimes

	mu       sync.Mutex
	listings *lru.Cache[string, *toolListing] // by User.Key of the listing identity
	// changedForUser holds the locked tools that were changed in the last list sent to a user. A server can return
	// different definitions to the gateway and to a client.
	changedForUser *lru.Cache[userToolKey, struct{}]
}

type userToolKey struct{ user, tool string }

// A toolListing is the result of a gateway-initiated tools/list. It is immutable once done is closed.
type toolListing struct {
	done       chan struct{}
	finishedAt time.Time
	changed    map[string]bool // nil if the request failed
}

// New returns the stage, or nil if the lock has none of the enabled servers.
func New(cfg *config.Config, lock *Lock, options Options) *Stage {
	s := &Stage{Options: options, recheckInterval: cfg.Pins.Recheck, servers: map[string]*pinnedServer{}}
	for id, tools := range lock.Servers {
		c := cfg.Servers[id]
		if c == nil {
			s.Log.Warn("the lock file has a server that is not configured; if it was renamed, lock it again", "server", id)
		}
		if c == nil || !c.Enabled {
			continue
		}
		srv := &pinnedServer{locked: tools, warningLimiter: rate.Sometimes{Interval: time.Minute}}
		srv.listings, _ = lru.New[string, *toolListing](maxCacheEntries) // fails only for a size below 1
		srv.changedForUser, _ = lru.New[userToolKey, struct{}](maxCacheEntries)
		if !c.IdentityHeaders && !c.Credential.IsPerUser() {
			// The key includes the digest, so a new lock file gets a new upstream session and server process.
			srv.listingUser = &chain.User{Key: "pins " + hex.EncodeToString(tools.computeDigest()), ID: "mcp-guardian"}
		}
		s.servers[id] = srv
	}
	if len(s.servers) == 0 {
		return nil
	}
	return s
}

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "pins" }

// Begin implements chain.Interceptor.
func (s *Stage) Begin(call *chain.Call) { call.Facts.Pinned = s.servers[call.Server] != nil }

// Request sets call.Facts.Pin for tools/call. The gateway lists the tools itself, because a client may call a tool
// without listing it, or long after.
func (s *Stage) Request(ctx context.Context, call *chain.Call) error {
	if srv := s.servers[call.Server]; srv != nil && call.Method == mcp.CallTool {
		call.Facts.Pin = s.getPinState(ctx, srv, call)
		if call.Facts.Pin == chain.PinChanged {
			s.logDrift(srv, call)
		}
	}
	return nil
}

func (s *Stage) getPinState(ctx context.Context, srv *pinnedServer, call *chain.Call) chain.PinState {
	if srv.locked[call.Tool] == nil {
		return chain.PinNew
	} else if srv.changedForUser.Contains(userToolKey{call.User.Key, call.Tool}) {
		return chain.PinChanged
	}
	if srv.listingUser == nil && s.IsBanned(ctx, call) {
		return chain.PinUnverified // the listing would use this user's credential
	}
	l := s.getOrStartListing(srv, call)
	select {
	case <-ctx.Done():
		return chain.PinUnverified
	case <-l.done:
	}
	switch {
	case l.changed == nil:
		return chain.PinUnverified
	case l.changed[call.Tool]:
		return chain.PinChanged
	}
	return chain.PinLocked
}

func (srv *pinnedServer) selectListingUser(user *chain.User) *chain.User {
	if srv.listingUser != nil {
		return srv.listingUser
	}
	return user
}

// getOrStartListing returns a listing that is in progress or succeeded within pins.recheck, or starts a new one.
func (s *Stage) getOrStartListing(srv *pinnedServer, call *chain.Call) *toolListing {
	listingUser := srv.selectListingUser(call.User)
	srv.mu.Lock()
	defer srv.mu.Unlock()
	l, ok := srv.listings.Get(listingUser.Key)
	if ok && (l.finishedAt.IsZero() || l.changed != nil && time.Since(l.finishedAt) < s.recheckInterval) {
		return l
	}
	l, sendRequest, id := &toolListing{done: make(chan struct{})}, s.NewRequester(call, listingUser), call.Server
	srv.listings.Add(listingUser.Key, l)
	go func() { // shared with other calls, so it does not use the context of this one
		defer close(l.done)
		changed, err := srv.listChangedTools(sendRequest)
		if err != nil {
			srv.warningLimiter.Do(func() { s.Log.Warn("a pinned server's tools cannot be listed", "server", id, "error", err) })
		}
		srv.mu.Lock()
		defer srv.mu.Unlock()
		l.changed, l.finishedAt = changed, time.Now()
	}()
	return l
}

func (srv *pinnedServer) listChangedTools(sendRequest RequestFunc) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	changed := map[string]bool{}
	err := ForEachItem(ctx, sendRequest, mcp.ListTools, func(name string, definition []byte) error {
		if srv.locked.compareDefinition(name, definition) == chain.PinChanged {
			changed[name] = true
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return changed, nil
}

// Reply implements chain.Interceptor. It detects a tool list by the key "tools", because the request method is
// unknown for a result on a resumed stream.
func (s *Stage) Reply(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) error {
	srv := s.servers[call.Server]
	if srv == nil {
		return nil
	}
	if msg.Method == "notifications/tools/list_changed" {
		srv.listings.Remove(srv.selectListingUser(call.User).Key)
	}
	for key, result := range msg.Root.Members() {
		if !strings.EqualFold(key.Str(), "result") {
			continue
		}
		for key, tools := range result.Members() {
			// Some clients match keys case-insensitively, so every case variant and duplicate of the key is
			// checked.
			if strings.EqualFold(key.Str(), "tools") && s.filterTools(ctx, srv, call, tools) {
				result.Get("cacheScope").Replace([]byte(`"private"`))
			}
		}
	}
	return nil
}

func (s *Stage) filterTools(ctx context.Context, srv *pinnedServer, call *chain.Call, tools rawjson.Value) (removed bool) {
	changed := map[string]bool{}
	for tool := range tools.Elements() {
		name := tool.Get("name").Str()
		pin := srv.locked.compareDefinition(name, tool.Raw())
		if pin != chain.PinNew {
			changed[name] = changed[name] || pin == chain.PinChanged
		}
		if pin == chain.PinLocked {
			continue
		}
		if drifted := &call.Facts.DriftedTools; len(*drifted) < maxDriftedTools && !slices.Contains(*drifted, name) {
			*drifted = append(*drifted, name)
		}
		s.logDrift(srv, call)
		if s.HidesTool(ctx, call, name, pin) {
			tool.Remove()
			removed = true
		}
	}
	for name, differs := range changed {
		if key := (userToolKey{call.User.Key, name}); differs {
			srv.changedForUser.Add(key, struct{}{})
		} else {
			srv.changedForUser.Remove(key)
		}
	}
	return removed
}

func (s *Stage) logDrift(srv *pinnedServer, call *chain.Call) {
	srv.warningLimiter.Do(func() {
		s.Log.Warn(`a server's tools differ from the lock file; see how with "mcp-guardian tools diff"`, "server", call.Server)
	})
}
