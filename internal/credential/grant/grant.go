package grant

import (
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/oauthclient"
	"mcp-guardian/internal/state"
)

const (
	// maxRefreshMargin is how long before its expiry a token is refreshed in the background.
	maxRefreshMargin = time.Minute
	// maxTransitMargin is how long before its expiry a token is no longer sent.
	maxTransitMargin = 5 * time.Second
)

// A Grant is one user's authorization for one server, in version 1 of its stored format. The Manager shares it
// between calls, so it is read-only.
type Grant struct {
	ID          string    `json:"id"` // changes with each consent, and not with a refresh
	UserKey     string    `json:"userKey"`
	UserID      string    `json:"userId"`
	UserIssuer  string    `json:"userIssuer"`
	UserSubject string    `json:"userSubject"`
	ServerID    string    `json:"serverId"`
	Binding     binding   `json:"binding"`
	ConnectedAt time.Time `json:"connectedAt"`

	oauthclient.Authorization
	Tokens          oauthclient.Tokens `json:"tokens"` // zero after the provider has ended the grant
	RequestedScopes []string           `json:"requestedScopes,omitempty"`

	// The server's objections. They ask for a new consent, but the tokens stay in use.
	MissingScopes []string `json:"missingScopes,omitempty"`
	IsRejected    bool     `json:"isRejected,omitempty"`
}

// A binding holds the settings under which a grant was made. It is not used under any others.
type binding struct {
	URL      config.URL `json:"url,omitempty"`
	Issuer   config.URL `json:"issuer,omitempty"`
	ClientID string     `json:"clientId,omitempty"`
	Resource string     `json:"resource,omitempty"`
}

func newBinding(server *config.Server) binding {
	settings := server.Credential
	return binding{server.URL, settings.Issuer, settings.ClientID, settings.Resource}
}

// A grantKey identifies a grant.
type grantKey struct{ userKey, serverID string }

func (k grantKey) formatRecordKey() string { return state.HashKey(k.userKey, k.serverID) }

func (g *Grant) getKey() grantKey { return grantKey{g.UserKey, g.ServerID} }

func (g *Grant) buildUser() *chain.User {
	return &chain.User{Key: g.UserKey, ID: g.UserID, Issuer: g.UserIssuer, Subject: g.UserSubject}
}

// appliesTo reports whether g, which may be nil, was made under the active settings of server.
func (g *Grant) appliesTo(server *config.Server) bool {
	return g != nil && server != nil && server.Credential.IsOAuth() && g.Binding == newBinding(server)
}

// isUsable reports whether g has an unexpired access token, or a way to get one.
func (g *Grant) isUsable(now time.Time) bool {
	return g.Tokens.Refresh != "" || g.Tokens.Access != "" && !g.expiresWithin(0, now)
}

// expiresWithin reports whether the access token expires within margin, or within a quarter of its lifetime if
// that is less.
func (g *Grant) expiresWithin(margin time.Duration, now time.Time) bool {
	expiry := g.Tokens.ExpiresAt
	return !expiry.IsZero() && expiry.Sub(now) <= max(0, min(margin, expiry.Sub(g.Tokens.IssuedAt)/4))
}

// CheckConsent returns a *ConsentError if the user should connect again.
func (g *Grant) CheckConsent() error {
	switch {
	case !g.isUsable(time.Now()):
		return errExpired
	case g.IsRejected:
		return errRejected
	case len(g.MissingScopes) > 0:
		return ErrMissingScopes
	}
	return nil
}

// A State is the condition of a user's grant for a server.
type State string

// The states of a grant.
const (
	NotConnected State = "not-connected"
	Connected    State = "connected"
	Expired      State = "expired" // the user must connect again
)

// A Status describes a grant without its tokens.
type Status struct {
	State       State     `json:"state"`
	ConnectedAt time.Time `json:"connectedAt,omitzero"`
	Issuer      string    `json:"issuer,omitempty"`
	Scopes      []string  `json:"scopes,omitempty"`
}

func (g *Grant) buildStatus() Status {
	status := Status{State: Connected, ConnectedAt: g.ConnectedAt, Issuer: g.Provider.Issuer, Scopes: g.Tokens.Scopes}
	if status.Scopes == nil {
		status.Scopes = g.RequestedScopes
	}
	if g.CheckConsent() != nil {
		status.State = Expired
	}
	return status
}

// A ConsentError means that the user must connect the server. Its text is a sentence that says why.
type ConsentError struct{ reason string }

func (e *ConsentError) Error() string { return e.reason }

// ErrMissingScopes is the ConsentError for a grant that suffices for only some requests.
var ErrMissingScopes = &ConsentError{"The server needs more permissions on your account."}

var (
	errNotConnected = &ConsentError{"You have not connected your account on this server."}
	errExpired      = &ConsentError{"Your authorization for this server has expired or was revoked by its provider."}
	errRejected     = &ConsentError{"The server no longer accepts the authorization of your account."}
)
