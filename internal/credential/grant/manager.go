// Package grant keeps each user's own OAuth grants for upstream servers: it runs the consent flow, stores the tokens
// encrypted, refreshes them once across replicas, and revokes them.
//
// Errors are a *ConsentError, a *chain.Refusal or the cause of the caller's context. None contains a token.
package grant

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
)

const (
	// cacheTTL is how long a call may use a grant that another replica has revoked.
	cacheTTL        = 2 * time.Second
	maxCachedGrants = 10_000
	// signalCount is the number of change signals, among which the grants are distributed.
	signalCount = 256
	// maxUpdateAttempts bounds the compare-and-swap operations of one update.
	maxUpdateAttempts = 16
)

var (
	grantKind        = state.RecordKind{Name: "grants", Version: 1, Capacity: state.Capacity{Total: 200_000, PerOwner: 500}}
	registrationKind = state.RecordKind{Name: "grant-clients", Version: 1, Capacity: state.Capacity{Total: 10_000, PerOwner: 100}}
	flowKind         = state.RecordKind{Name: "grant-flows", Version: 1, Capacity: state.Capacity{Total: 10_000, PerOwner: 50}}
	leaseKind        = state.RecordKind{Name: "grant-leases", Version: 1, Capacity: grantKind.Capacity, IsVolatile: true}

	errStore = state.NewUnavailableError("your authorization for the server cannot be used")
)

// Options holds the dependencies of a Manager.
type Options struct {
	Records   state.Records
	Keys      seal.Keys
	PublicURL config.URL
	Log       *slog.Logger
	// RecordEvent writes an audit record.
	RecordEvent func(audit.Event) error
	// OnChange is called after a user has connected a server on this replica, or lost the grant for it.
	OnChange func(userKey, serverID string)
}

// A Manager holds the grants of all users and servers. It is safe for concurrent use.
type Manager struct {
	options       Options
	grants        *state.Table[Grant]
	registrations *state.Table[registration]
	flows         *state.Table[flow]
	leases        *state.Table[string]

	cache           *lru.Cache[grantKey, *cacheEntry]
	refreshFailures *lru.Cache[grantKey, refreshFailure]
	refreshes       singleflight.Group

	signalSeed maphash.Seed
	signalLock sync.Mutex
	signals    [signalCount]chan struct{} // each is closed when one of its grants changes on this replica

	background     context.Context // ends at Close
	stopBackground context.CancelFunc
	workLock       sync.RWMutex // read-locked by work that Close waits for
}

// A cacheEntry is a grant as it was read at loadedAt.
type cacheEntry struct {
	grant    *Grant
	loadedAt time.Time
	changed  <-chan struct{}
}

// NewManager returns a Manager. It reads nothing until it is used.
func NewManager(options Options) *Manager {
	m := &Manager{
		options:       options,
		grants:        state.NewTable[Grant](options.Records, options.Keys, grantKind),
		registrations: state.NewTable[registration](options.Records, options.Keys, registrationKind),
		flows:         state.NewTable[flow](options.Records, options.Keys, flowKind),
		leases:        state.NewTable[string](options.Records, options.Keys, leaseKind),
		signalSeed:    maphash.MakeSeed(),
	}
	m.cache, _ = lru.New[grantKey, *cacheEntry](maxCachedGrants) // fails only for a size below 1
	m.refreshFailures, _ = lru.New[grantKey, refreshFailure](maxCachedGrants)
	m.background, m.stopBackground = context.WithCancel(context.Background())
	return m
}

// Close waits for running refreshes, whose new tokens would otherwise be lost.
func (m *Manager) Close() {
	m.stopBackground()
	m.workLock.Lock()
	defer m.workLock.Unlock()
}

// ResealGrants encrypts the stored grants under the active key, so that an earlier key can be removed.
func (m *Manager) ResealGrants(ctx context.Context) error {
	return errors.Join(m.grants.ResealRows(ctx), m.registrations.ResealRows(ctx))
}

// FormatConnectURL returns the page at which a user connects a server. It carries no credential.
func (m *Manager) FormatConnectURL(serverID string) string {
	return strings.TrimSuffix(string(m.options.PublicURL), "/") + "/connect?server=" + url.QueryEscape(serverID)
}

// getSignal returns a channel that is closed at the next change of key on this replica, or of a few other keys.
func (m *Manager) getSignal(key grantKey) <-chan struct{} {
	m.signalLock.Lock()
	defer m.signalLock.Unlock()
	signal := &m.signals[maphash.Comparable(m.signalSeed, key)%signalCount]
	if *signal == nil {
		*signal = make(chan struct{})
	}
	return *signal
}

func (m *Manager) signalChange(key grantKey) {
	m.cache.Remove(key)
	m.signalLock.Lock()
	defer m.signalLock.Unlock()
	if signal := &m.signals[maphash.Comparable(m.signalSeed, key)%signalCount]; *signal != nil {
		close(*signal)
		*signal = nil
	}
}

func (e *cacheEntry) isCurrent(now time.Time) bool {
	select {
	case <-e.changed:
		return false
	default:
		return now.Sub(e.loadedAt) < cacheTTL
	}
}

// readGrant returns the stored grant of key, or nil, and caches it if it has tokens. An absent grant is not cached,
// so that a connection on another replica takes effect at once.
func (m *Manager) readGrant(ctx context.Context, key grantKey) (*Grant, error) {
	entry := &cacheEntry{loadedAt: time.Now(), changed: m.getSignal(key)}
	row, err := m.grants.Get(ctx, key.formatRecordKey())
	switch {
	case errors.Is(err, state.ErrUnreadable), err == nil && row == nil:
		m.cache.Remove(key)
		return nil, nil
	case err != nil:
		return nil, errStore
	}
	if entry.grant = &row.Value; entry.grant.isUsable(entry.loadedAt) {
		m.cache.Add(key, entry)
	}
	return entry.grant, nil
}

// findGrant returns the usable grant of key for server, from the cache if possible.
func (m *Manager) findGrant(ctx context.Context, key grantKey, server *config.Server, now time.Time) (*Grant, error) {
	entry, isCached := m.cache.Get(key)
	if isCached && entry.isCurrent(now) && entry.grant.appliesTo(server) && entry.grant.isUsable(now) {
		return entry.grant, nil
	}
	return m.readUsableGrant(ctx, key, server)
}

func (m *Manager) readUsableGrant(ctx context.Context, key grantKey, server *config.Server) (*Grant, error) {
	grant, err := m.readGrant(ctx, key)
	switch {
	case err != nil:
		return nil, err
	case !grant.appliesTo(server):
		return nil, errNotConnected
	case !grant.isUsable(time.Now()):
		return nil, errExpired
	}
	return grant, nil
}

// FindGrant returns the grant of user for server. Its access token may have expired.
func (m *Manager) FindGrant(ctx context.Context, user *chain.User, server *config.Server) (*Grant, error) {
	return m.findGrant(ctx, grantKey{user.Key, server.ID}, server, time.Now())
}

// GetStatus describes the grant of user for server.
func (m *Manager) GetStatus(ctx context.Context, user *chain.User, server *config.Server) (Status, error) {
	grant, err := m.readGrant(ctx, grantKey{user.Key, server.ID})
	if !grant.appliesTo(server) {
		return Status{State: NotConnected}, err
	}
	return grant.buildStatus(), nil
}

// WaitForChange waits until the ID of user's usable grant for server is not grantID, where "" stands for none.
// It sees a change on this replica at once, and one on another within pollInterval. It returns false if ctx ends.
func (m *Manager) WaitForChange(
	ctx context.Context, user *chain.User, server *config.Server, grantID string, pollInterval time.Duration,
) bool {
	key := grantKey{user.Key, server.ID}
	for {
		changed := m.getSignal(key)
		grant, err := m.readUsableGrant(ctx, key, server)
		if _, isAbsent := errors.AsType[*ConsentError](err); isAbsent && grantID != "" || err == nil && grant.ID != grantID {
			return true
		}
		select {
		case <-changed:
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return false
		}
	}
}

// updateGrant applies change to the stored form of grant. It returns errNotConnected if grant was deleted or
// replaced. change may be called several times, and must not modify the elements of a slice.
func (m *Manager) updateGrant(ctx context.Context, grant *Grant, change func(*Grant)) (*Grant, error) {
	key := grant.getKey()
	for range maxUpdateAttempts {
		row, err := m.grants.Get(ctx, key.formatRecordKey())
		switch {
		case err != nil && !errors.Is(err, state.ErrUnreadable):
			return nil, errStore
		case row == nil || row.Value.ID != grant.ID:
			return nil, errNotConnected
		}
		next := row.Value
		change(&next)
		_, err = m.grants.Replace(ctx, row, next, 0)
		if err == nil {
			m.signalChange(key)
			return &next, nil
		} else if !errors.Is(err, state.ErrConflict) {
			break
		}
	}
	return nil, errStore
}

// recordEvent audits an action on grant.
func (m *Manager) recordEvent(grant *Grant, action string, outcome chain.Outcome, detail string) error {
	return m.options.RecordEvent(audit.Event{
		Kind: audit.KindGrant, Action: action, User: grant.buildUser(), Server: grant.ServerID, Outcome: outcome, Detail: detail,
	})
}
