package grant

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/oauthclient"
	"mcp-guardian/internal/state"
)

// flowTTL is how long the user has to consent.
const flowTTL = 15 * time.Minute

// A flow is a consent that has begun. It is stored under the key of its user and server, so another user's browser
// cannot complete it, and a new flow replaces the previous one.
type flow struct {
	oauthclient.Authorization
	Binding        binding  `json:"binding"`
	State          string   `json:"state"`
	Verifier       string   `json:"verifier"`
	Scopes         []string `json:"scopes"`
	RequiresIssuer bool     `json:"requiresIssuer"` // the provider declares the iss parameter of RFC 9207
}

var errUnknownFlow = newConsentRefusal(http.StatusBadRequest,
	"This response does not belong to a connection that you started, or it was used or has expired. Connect again.")

func newConsentRefusal(status int, format string, args ...any) *chain.Refusal {
	return &chain.Refusal{Outcome: chain.Failed, Code: chain.CodeUpstream, Status: status, Message: fmt.Sprintf(format, args...)}
}

// convertProviderError logs err and returns it as a refusal, if it is the failure of a server or provider.
func (m *Manager) convertProviderError(server *config.Server, err error) error {
	failure, isFailure := errors.AsType[*oauthclient.Error](err)
	if !isFailure {
		return err
	}
	m.options.Log.Warn("a server cannot be connected", "server", server.ID, "error", failure)
	if failure.IsClientInvalid() {
		return newConsentRefusal(http.StatusBadGateway, "The provider refused the gateway's own client, not your account: %v.", failure)
	}
	return newConsentRefusal(http.StatusBadGateway, "The server cannot be connected: %v.", failure)
}

// NewClientDocument returns the gateway's client metadata for a server. Each server has its own redirect URL, so
// that one provider's response cannot be taken for another's (RFC 9700, section 4.4.2).
func NewClientDocument(publicURL config.URL, serverID string) *oauthclient.ClientDocument {
	base := strings.TrimSuffix(string(publicURL), "/") + "/connect/" + serverID
	return oauthclient.NewClientDocument(base+"/client.json", base+"/callback")
}

func (m *Manager) formatRedirectURL(serverID string) string {
	return NewClientDocument(m.options.PublicURL, serverID).RedirectURIs[0]
}

// ServeClientMetadata writes the Client ID Metadata Document for server.
func (m *Manager) ServeClientMetadata(w http.ResponseWriter, server *config.Server) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "max-age=3600")
	_ = json.NewEncoder(w).Encode(NewClientDocument(m.options.PublicURL, server.ID)) // fails only if the client has left
}

func listConfiguredScopes(server *config.Server) []string {
	return strings.Fields(strings.Join(server.Credential.Scopes, " "))
}

// BeginConnection starts the consent of user for server, and returns the provider's URL for the user's browser.
func (m *Manager) BeginConnection(ctx context.Context, user *chain.User, server *config.Server) (string, error) {
	key := grantKey{user.Key, server.ID}
	previous, err := m.readGrant(ctx, key)
	if err != nil {
		return "", err
	}
	unfinished, err := m.flows.Get(ctx, key.formatRecordKey())
	if err != nil && unfinished == nil {
		return "", errStore
	}
	discovery, err := oauthclient.DiscoverProvider(ctx, server)
	if err != nil {
		return "", m.convertProviderError(server, err)
	}
	client, err := m.resolveClient(ctx, server, discovery, unfinished != nil)
	if err != nil {
		return "", m.convertProviderError(server, err)
	}

	scopes := discovery.Scopes
	if server.Credential.Has("scopes") {
		scopes = listConfiguredScopes(server)
	} else if previous.appliesTo(server) && previous.Provider.Issuer == discovery.Issuer {
		scopes = oauthclient.MergeScopes(scopes, previous.RequestedScopes, previous.MissingScopes)
	}
	next := flow{
		Provider: discovery.Provider, Client: client,
		Binding: newBinding(server), State: rand.Text(), Verifier: oauth2.GenerateVerifier(),
		Scopes:         discovery.AddOfflineAccess(scopes),
		RequiresIssuer: discovery.Metadata.AuthorizationResponseIssParameterSupported,
	}
	if err := putRow(ctx, m.flows, key, next, flowTTL); err != nil {
		return "", err
	}
	return discovery.BuildAuthorizationURL(oauthclient.AuthorizationRequest{
		ClientID: client.ID, RedirectURL: m.formatRedirectURL(server.ID), State: next.State, Verifier: next.Verifier,
		Scopes: next.Scopes,
	}), nil
}

// putRow stores value under key, whether or not it exists.
func putRow[T any](ctx context.Context, table *state.Table[T], key grantKey, value T, ttl time.Duration) error {
	for range maxUpdateAttempts {
		row, err := table.Get(ctx, key.formatRecordKey())
		if row != nil {
			_, err = table.Replace(ctx, row, value, ttl)
		} else if err == nil {
			_, err = table.Create(ctx, key.formatRecordKey(), key.userKey, value, ttl)
		}
		switch {
		case err == nil:
			return nil
		case errors.Is(err, state.ErrFull):
			return newConsentRefusal(http.StatusTooManyRequests, "The gateway holds too many connections, in total or of yours.")
		case !errors.Is(err, state.ErrConflict):
			return errStore
		}
	}
	return errStore
}

// takeFlow deletes and returns the flow of key if its state is the one in query.
func (m *Manager) takeFlow(ctx context.Context, key grantKey, query url.Values) (*flow, error) {
	row, err := m.flows.Get(ctx, key.formatRecordKey())
	switch {
	case err != nil && row == nil:
		return nil, errStore
	case err != nil || row == nil || subtle.ConstantTimeCompare([]byte(row.Value.State), []byte(query.Get("state"))) != 1:
		return nil, errUnknownFlow
	}
	err = m.flows.Delete(ctx, row)
	if errors.Is(err, state.ErrConflict) {
		return nil, errUnknownFlow
	} else if err != nil {
		return nil, errStore
	}
	return &row.Value, nil
}

// checkResponse returns an error unless query is a successful authorization response from the provider of f.
func (f *flow) checkResponse(server *config.Server, query url.Values) error {
	switch {
	case f.Binding != newBinding(server):
		return errUnknownFlow
	case (f.RequiresIssuer || query.Has("iss")) && query.Get("iss") != f.Provider.Issuer:
		return newConsentRefusal(http.StatusBadRequest, "The response does not come from the server's provider: its iss is wrong or missing.")
	case query.Get("error") == "access_denied":
		return newConsentRefusal(http.StatusForbidden, "You or the server's provider declined the connection.")
	case query.Has("error") || query.Get("code") == "":
		code := cmp.Or(oauthclient.SanitizeErrorCode(query.Get("error")), "no code")
		return newConsentRefusal(http.StatusBadGateway, "The server's provider did not authorize the connection (%s).", code)
	}
	return nil
}

// CompleteConnection handles the provider's redirect, whose parameters are query, and stores the grant.
// user is the one who is signed in in the browser that delivered the redirect.
func (m *Manager) CompleteConnection(ctx context.Context, user *chain.User, server *config.Server, query url.Values) error {
	ctx = context.WithoutCancel(ctx) // the code is single-use
	key := grantKey{user.Key, server.ID}
	f, err := m.takeFlow(ctx, key, query)
	if err != nil {
		return err
	}
	grant := &Grant{
		ID: rand.Text(), UserKey: user.Key, UserID: user.ID, UserIssuer: user.Issuer, UserSubject: user.Subject,
		ServerID: server.ID, Binding: f.Binding, ConnectedAt: time.Now().UTC(),
		Authorization: f.Authorization, RequestedScopes: f.Scopes,
	}
	if err := m.createGrant(ctx, server, grant, f, query); err != nil {
		_ = m.recordEvent(grant, "connect", chain.Failed, err.Error()) // on error the record stays buffered
		return err
	}
	m.signalChange(key)
	m.options.OnChange(user.Key, server.ID)
	return nil
}

// createGrant fills in the tokens of grant and stores it. It audits first, so that no grant exists without a record.
func (m *Manager) createGrant(ctx context.Context, server *config.Server, grant *Grant, f *flow, query url.Values) (err error) {
	if err := f.checkResponse(server, query); err != nil {
		return err
	}
	grant.Tokens, err = f.ExchangeCode(ctx, server, query.Get("code"), f.Verifier, m.formatRedirectURL(server.ID))
	if failure, isFailure := errors.AsType[*oauthclient.Error](err); isFailure {
		if failure.IsClientInvalid() {
			m.deleteRegistration(ctx, server.ID, &f.Authorization)
		}
		return m.convertProviderError(server, failure)
	}
	detail := fmt.Sprintf("issuer %s, scopes %q", f.Provider.Issuer, grant.buildStatus().Scopes)
	if m.recordEvent(grant, "connect", chain.Succeeded, detail) != nil {
		return newConsentRefusal(http.StatusServiceUnavailable, "The gateway's audit log cannot be written, so nothing was connected.")
	}
	return putRow(ctx, m.grants, grant.getKey(), *grant, 0)
}
