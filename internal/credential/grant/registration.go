package grant

import (
	"context"
	"errors"
	"net/http"
	"time"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/oauthclient"
	"mcp-guardian/internal/state"
)

const (
	// registrationTTL is how long a dynamic client is used for new grants. Each grant keeps its own copy.
	registrationTTL = 90 * 24 * time.Hour
	// minRegistrationAge bounds how often unfinished flows make the gateway register again.
	minRegistrationAge = time.Hour
)

// A registration is the gateway's client at one issuer, for one server.
type registration struct {
	Client    oauthclient.Client `json:"client"`
	Issuer    string             `json:"issuer"`
	CreatedAt time.Time          `json:"createdAt"`
}

func (m *Manager) formatRegistrationKey(serverID, issuer string) string {
	return state.HashKey("dynamic", m.formatRedirectURL(serverID), issuer)
}

// resolveClient returns the client for a new flow. isRetry says that the user's previous flow did not finish, which
// is the only sign that a provider has deleted a dynamic client: it shows its own error page and does not redirect.
func (m *Manager) resolveClient(
	ctx context.Context, server *config.Server, discovery *oauthclient.Discovery, isRetry bool,
) (oauthclient.Client, error) {
	document := NewClientDocument(m.options.PublicURL, server.ID)
	client, err := discovery.SelectClient(ctx, server.Credential, document.ClientID)
	switch {
	case err != nil || client.Source == oauthclient.MetadataDocument:
		return client, err
	case client.Source == oauthclient.Configured:
		return client, m.checkClientIssuer(ctx, server, discovery.Issuer)
	}
	key := m.formatRegistrationKey(server.ID, discovery.Issuer)
	row, err := m.registrations.Get(ctx, key)
	if err != nil && row == nil {
		return client, errStore
	}
	if row != nil && err == nil && row.Value.isReusable(isRetry) {
		return row.Value.Client, nil
	}
	if client, err = discovery.RegisterClient(ctx, server, document); err != nil {
		return client, err
	}
	// If it cannot be stored, this flow still works and the next one registers again.
	next := registration{client, discovery.Issuer, time.Now()}
	if row != nil {
		_, _ = m.registrations.Replace(ctx, row, next, registrationTTL)
	} else {
		_, _ = m.registrations.Create(ctx, key, server.ID, next, registrationTTL)
	}
	return client, nil
}

func (r *registration) isReusable(isRetry bool) bool {
	expiry := r.Client.ExpiresAt
	isPastHalfLife := !expiry.IsZero() && time.Until(expiry) < time.Since(r.CreatedAt)
	return !isPastHalfLife && (!isRetry || time.Since(r.CreatedAt) < minRegistrationAge)
}

// checkClientIssuer binds a configured client to the first issuer that the server names, unless the configuration
// names one. The server could otherwise direct the client's secret to a provider of its choice.
func (m *Manager) checkClientIssuer(ctx context.Context, server *config.Server, issuer string) error {
	if server.Credential.Issuer != "" {
		return nil
	}
	key := state.HashKey("configured", server.ID, string(server.URL), server.Credential.ClientID)
	row, err := m.registrations.Create(ctx, key, "configured "+server.ID, registration{Issuer: issuer, CreatedAt: time.Now()}, 0)
	if errors.Is(err, state.ErrConflict) {
		row, _ = m.registrations.Get(ctx, key) // an unreadable row has no issuer
	}
	switch {
	case row == nil:
		return errStore
	case row.Value.Issuer != issuer:
		return newConsentRefusal(http.StatusBadGateway, "The server names another provider than the one at which the "+
			"gateway's credential.client-id was first used. If that is intended, set credential.issuer.")
	}
	return nil
}

// deleteRegistration forgets a dynamic client that its provider no longer accepts.
func (m *Manager) deleteRegistration(ctx context.Context, serverID string, authorization *oauthclient.Authorization) {
	row, _ := m.registrations.Get(ctx, m.formatRegistrationKey(serverID, authorization.Provider.Issuer))
	if row != nil && row.Value.Client.ID == authorization.Client.ID {
		_ = m.registrations.Delete(ctx, row) // the next refusal tries again
	}
}
