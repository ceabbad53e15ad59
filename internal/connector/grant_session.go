package connector

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/upstream"
)

const (
	// sessionSeparator starts and separates the fields of a session id.
	sessionSeparator = upstream.GrantSessionPrefix
	// deferredSessionTTL is the lifetime of a session that began before its user had connected.
	deferredSessionTTL = 30 * 24 * time.Hour
	maxCachedSessions  = 10_000
)

var openedSessionKind = state.RecordKind{
	Name: "grant-sessions", Version: 1, Capacity: state.Capacity{Total: 200_000, PerOwner: 1_000},
}

// A session is a client's session with a GrantServer. The gateway encrypts its id like any other.
//
// If the user had no grant at initialize, the session is deferred: it holds the handshake, which is sent to the
// server once there is a grant. The client therefore need not reconnect.
type session struct {
	acceptsURLs bool   // the client declared URL elicitation
	grantID     string // under which the server's session was opened
	upstreamID  string

	handshake string // from upstream.EncodeHandshake; set only if the session is deferred
	startedAt int64  // in Unix seconds; set only if the session is deferred
}

func (s session) isDeferred() bool { return s.handshake != "" }

func (s session) encodeID() string {
	fields := []string{"", strconv.FormatBool(s.acceptsURLs), s.grantID, s.upstreamID}
	if s.isDeferred() {
		fields = []string{"", strconv.FormatBool(s.acceptsURLs), "", strconv.FormatInt(s.startedAt, 10), s.handshake}
	}
	return strings.Join(fields, sessionSeparator)
}

// decodeSession reverses encodeID. Any other id is the server's own.
func decodeSession(id string) session {
	if !strings.HasPrefix(id, sessionSeparator) {
		return session{upstreamID: id}
	}
	flag, rest, _ := strings.Cut(id[1:], sessionSeparator)
	s := session{acceptsURLs: flag == "true"}
	if s.grantID, rest, _ = strings.Cut(rest, sessionSeparator); s.grantID != "" {
		s.upstreamID = rest
		return s
	}
	rest, s.handshake, _ = strings.Cut(rest, sessionSeparator)
	s.startedAt, _ = strconv.ParseInt(rest, 10, 64) // without it, the session has expired
	return s
}

// An openedSession is the server's session for a deferred one.
type openedSession struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	GrantID string `json:"grantId"`
}

// A sessionOpener opens the server's session for each deferred session once, across replicas and restarts.
type sessionOpener struct {
	server   *upstream.Server
	table    *state.Table[openedSession]
	cache    *lru.Cache[string, openedSession] // by handshake
	openings singleflight.Group
}

func newSessionOpener(server *upstream.Server, records state.Records, keys seal.Keys) *sessionOpener {
	cache, _ := lru.New[string, openedSession](maxCachedSessions) // fails only for a size below 1
	return &sessionOpener{server: server, table: state.NewTable[openedSession](records, keys, openedSessionKind), cache: cache}
}

// resolveSession sets the upstreamID and grantID of the deferred session s, and the protocol version of req.
func (o *sessionOpener) resolveSession(ctx context.Context, s *session, req *upstream.Request) error {
	if time.Since(time.Unix(s.startedAt, 0)) >= deferredSessionTTL {
		return upstream.ErrSessionGone
	}
	opened, isCached := o.cache.Get(s.handshake)
	if !isCached {
		// Concurrent requests share the handshake, so it does not use their context or header.
		handshake := s.handshake
		own := &upstream.Request{User: req.User, Grant: req.Grant, Header: req.Header.Clone(), IsForEndpoint: req.IsForEndpoint}
		select {
		case result := <-o.openings.DoChan(handshake, func() (any, error) { return o.loadOrOpenSession(own, handshake) }):
			if result.Err != nil {
				return result.Err
			}
			opened = result.Val.(openedSession)
			o.cache.Add(handshake, opened)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	s.upstreamID, s.grantID = opened.ID, opened.GrantID
	req.Header.Set(mcp.HeaderVersion, opened.Version)
	return nil
}

func (o *sessionOpener) loadOrOpenSession(req *upstream.Request, handshake string) (opened openedSession, err error) {
	timeout := o.server.Limits.SilenceTimeout
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout,
		upstream.NewFailure("The server did not answer initialize within %v (limits.silence-timeout).", timeout))
	defer cancel()
	key := state.HashKey(handshake)
	row, err := o.table.Get(ctx, key)
	if row == nil && err == nil {
		opened.GrantID = req.Grant.ID
		if opened.ID, opened.Version, err = o.server.OpenSession(ctx, req, handshake); err != nil {
			return opened, err
		}
		if row, err = o.table.Create(ctx, key, req.User.Key, opened, deferredSessionTTL); err != nil {
			req.Session = opened.ID
			o.server.EndSessionBestEffort(req)
		}
		if errors.Is(err, state.ErrConflict) { // another replica was first
			row, err = o.table.Get(ctx, key)
		}
	}
	switch {
	case err == nil && row != nil:
		return row.Value, nil
	case err == nil || errors.Is(err, state.ErrFull) || errors.Is(err, state.ErrUnreadable):
		return opened, upstream.ErrSessionGone // a new session is not deferred, and needs no record
	}
	return opened, state.NewUnavailableError("the session with the server cannot be opened")
}
