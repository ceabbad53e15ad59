package grant

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/state"
)

// maxConcurrentRevocations bounds the requests to providers for one user.
const maxConcurrentRevocations = 32

// A Summary describes a stored grant to an administrator.
type Summary struct {
	UserKey  string `json:"userKey"`
	UserID   string `json:"userId"`
	ServerID string `json:"serverId"`
	Status
	// RevocationError says why the provider did not confirm a revocation. The gateway has deleted its tokens anyway.
	RevocationError string `json:"revocationError,omitempty"`
}

func (g *Grant) buildSummary(server *config.Server) Summary {
	summary := Summary{UserKey: g.UserKey, UserID: g.UserID, ServerID: g.ServerID, Status: g.buildStatus()}
	if !g.appliesTo(server) {
		summary.State = Expired
	}
	return summary
}

// ListGrants returns all grants, by user and server. servers holds the active settings.
func (m *Manager) ListGrants(ctx context.Context, servers map[string]*config.Server) ([]Summary, error) {
	rows, err := m.grants.List(ctx, "")
	if err != nil {
		return nil, errStore
	}
	summaries := make([]Summary, len(rows))
	for index, row := range rows {
		summaries[index] = row.Value.buildSummary(servers[row.Value.ServerID])
	}
	sortSummaries(summaries)
	return summaries, nil
}

func sortSummaries(summaries []Summary) {
	slices.SortFunc(summaries, func(a, b Summary) int {
		return cmp.Or(cmp.Compare(a.UserID, b.UserID), cmp.Compare(a.UserKey, b.UserKey), cmp.Compare(a.ServerID, b.ServerID))
	})
}

// Disconnect ends the grant of user for server, if there is one, at the user's request.
func (m *Manager) Disconnect(ctx context.Context, user *chain.User, server *config.Server) error {
	grants, err := m.deleteGrants(ctx, user.Key, server.ID)
	for _, grant := range grants {
		m.finishRevocation(ctx, grant, server, "disconnect")
	}
	return err
}

// RevokeGrants ends the grant of a user for serverID, or for all servers if that is "". It returns the grants that
// it ended, also together with an error.
func (m *Manager) RevokeGrants(ctx context.Context, userKey, serverID string, servers map[string]*config.Server) ([]Summary, error) {
	grants, err := m.deleteGrants(ctx, userKey, serverID)
	summaries := make([]Summary, len(grants))
	var workers errgroup.Group
	workers.SetLimit(maxConcurrentRevocations)
	for index, grant := range grants {
		workers.Go(func() error {
			summaries[index] = m.finishRevocation(ctx, grant, servers[grant.ServerID], "revoke")
			return nil
		})
	}
	_ = workers.Wait() // errors are in summaries
	sortSummaries(summaries)
	return summaries, err
}

// deleteGrants deletes the grant of a user for serverID, or all their grants and unfinished flows.
func (m *Manager) deleteGrants(ctx context.Context, userKey, serverID string) (grants []*Grant, err error) {
	var rows []*state.Row[Grant]
	if serverID == "" {
		if _, err = m.flows.DeleteByOwner(ctx, userKey); err == nil {
			rows, err = m.grants.DeleteByOwner(ctx, userKey)
		}
	} else {
		rows, err = m.deleteGrant(ctx, grantKey{userKey, serverID})
	}
	for _, row := range rows {
		grants = append(grants, &row.Value)
		m.signalChange(row.Value.getKey())
		m.options.OnChange(userKey, row.Value.ServerID)
	}
	if err != nil {
		return grants, state.NewUnavailableError("a grant could not be deleted")
	}
	return grants, nil
}

// deleteGrant deletes the row of key, and returns it if it was readable.
func (m *Manager) deleteGrant(ctx context.Context, key grantKey) ([]*state.Row[Grant], error) {
	for range maxUpdateAttempts {
		row, readErr := m.grants.Get(ctx, key.formatRecordKey())
		if row == nil {
			return nil, readErr
		}
		err := m.grants.Delete(ctx, row)
		if err == nil && readErr == nil {
			return []*state.Row[Grant]{row}, nil
		} else if !errors.Is(err, state.ErrConflict) {
			return nil, err
		}
	}
	return nil, state.ErrConflict
}

// finishRevocation revokes the tokens of a deleted grant at its provider, and audits action. server may be nil.
func (m *Manager) finishRevocation(ctx context.Context, grant *Grant, server *config.Server, action string) Summary {
	summary := grant.buildSummary(server)
	if !grant.appliesTo(server) {
		server = &config.Server{Credential: &config.Credential{}}
	}
	detail := "the tokens were deleted, and the provider has revoked them"
	if grant.Tokens.Access != "" {
		if err := grant.RevokeTokens(context.WithoutCancel(ctx), server, grant.Tokens); err != nil {
			summary.RevocationError = err.Error()
			detail = "the tokens were deleted, but the provider did not revoke them: " + err.Error()
		}
	}
	_ = m.recordEvent(grant, action, chain.Succeeded, detail) // on error the record stays buffered
	return summary
}
