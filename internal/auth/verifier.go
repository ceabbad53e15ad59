// Package auth implements the gateway's OAuth resource server. It verifies a caller's access token, maps its
// claims to a user, and serves the challenges and metadata that direct clients to the issuer. Outbound credentials
// are in package credential.
package auth

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// A Verifier authenticates requests against the configured issuers.
type Verifier struct {
	issuers    []*issuer
	publicURL  string   // without a trailing slash
	prefix     string   // the path of publicURL
	publicURLs []string // the forms of publicURL accepted as an audience
	anonymous  *chain.User
	verified   *bearer.Cache[*verifiedToken]

	gatewayTokens *GatewayTokens // nil unless the authorization server runs

	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// New returns a verifier for the configured issuers. It fetches their keys in
// the background until Close.
func New(cfg *config.Config, log *slog.Logger) (*Verifier, error) {
	v := &Verifier{
		publicURL:  strings.TrimSuffix(cfg.PublicURL.Redacted(), "/"),
		prefix:     strings.TrimSuffix(cfg.PublicURL.Parsed().Path, "/"),
		publicURLs: listPublicURLs(cfg.PublicURL),
		anonymous:  chain.NewAnonymousUser(),
		verified:   bearer.NewCache[*verifiedToken](),
	}
	for _, settings := range cfg.Auth.OIDC {
		issuer, err := newIssuer(settings, log)
		if err != nil {
			return nil, err
		}
		v.issuers = append(v.issuers, issuer)
	}
	ctx, stop := context.WithCancel(context.Background())
	v.stop = stop
	for _, issuer := range v.issuers {
		v.watchers.Go(func() { issuer.watchKeys(ctx) })
	}
	return v, nil
}

// Close stops fetching keys.
func (v *Verifier) Close() {
	v.stop()
	v.watchers.Wait()
}

// Enabled reports whether an issuer is configured, in which case every request needs a token.
func (v *Verifier) Enabled() bool { return len(v.issuers) > 0 }

// IdentifyUser returns the user who sent r, or a refusal with the HTTP status and challenge for the response.
// server is nil if r targets no configured server.
func (v *Verifier) IdentifyUser(r *http.Request, server *config.Server) (*chain.User, *chain.Refusal) {
	user, refusal := v.AuthenticateRequest(r, server)
	if refusal != nil {
		return nil, refusal
	}
	return user, nil
}

// errRestartRequired is returned for a server that requires authentication when a reload has added the first
// issuer, which takes effect only after a restart.
var errRestartRequired = &chain.Refusal{
	Outcome: chain.Unauthenticated, Code: chain.CodeUnavailable, Status: http.StatusServiceUnavailable,
	Message: "This server needs sign-in, which is not in force until the gateway is restarted.",
}

// AuthenticateRequest is like IdentifyUser, but if a valid token only lacks a scope, it returns the user with the
// refusal, for the audit record.
func (v *Verifier) AuthenticateRequest(r *http.Request, server *config.Server) (*chain.User, *chain.Refusal) {
	if !v.Enabled() {
		if server != nil && server.NeedsSignIn() {
			return nil, errRestartRequired
		}
		return v.anonymous, nil
	}
	raw, rejected := extractToken(r)
	if rejected != nil {
		return nil, v.buildRefusal(r, server, rejected)
	}
	if isGatewayToken(raw) && !strings.HasPrefix(r.URL.Path, "/mcp/") {
		return nil, v.buildRefusal(r, server, newInvalidTokenRejection("the token is valid only on MCP routes", ""))
	}
	user, rejected := v.VerifyToken(r.Context(), raw, server)
	if rejected != nil {
		return user, v.buildRefusal(r, server, rejected)
	}
	return user, nil
}

// extractToken returns the Bearer token in the Authorization header of r. No other location is accepted.
func extractToken(r *http.Request) (string, *Rejection) {
	raw := bearer.GetToken(r.Header)
	switch {
	case len(r.Header["Authorization"]) > 1:
		return "", newInvalidTokenRejection("the request has more than one Authorization header", "")
	case raw != "":
		return raw, nil
	case r.URL.Query().Has("access_token"):
		return "", &Rejection{kind: missingToken, Reason: "a token in the URL is not accepted; send it in the Authorization header"}
	}
	return "", &Rejection{kind: missingToken, Reason: noTokenReason}
}

// VerifyToken verifies the access token raw for server, which may be nil. If the token only lacks a scope, it
// returns both the user and the rejection.
func (v *Verifier) VerifyToken(ctx context.Context, raw string, server *config.Server) (*chain.User, *Rejection) {
	t, rejected := v.getVerifiedToken(ctx, raw)
	if rejected != nil {
		return nil, rejected
	}
	rejected = v.checkAudienceAndScopes(t.issuer, t.user, server)
	if rejected != nil && rejected.kind != missingScope {
		return nil, rejected
	}
	return t.user, rejected
}

// getVerifiedToken verifies everything about raw except its audience and scopes, or finds it in the cache.
func (v *Verifier) getVerifiedToken(ctx context.Context, raw string) (*verifiedToken, *Rejection) {
	if t, ok := v.verified.Get(raw); ok && t.isValidAt(time.Now()) && !v.IsRevoked(t.user) {
		return t, nil
	}
	var t *verifiedToken
	var rejected *Rejection
	if isGatewayToken(raw) {
		t, rejected = v.openGatewayToken(raw)
	} else {
		t, rejected = v.parseAndVerify(ctx, raw)
	}
	if rejected == nil {
		v.verified.Put(raw, t, len(t.user.Claims)+len(t.user.SubjectToken))
	}
	return t, rejected
}

// IsAuthorizedForServer reports whether a user whose token was accepted earlier still meets a server's audience and scopes.
func (v *Verifier) IsAuthorizedForServer(user *chain.User, server *config.Server) bool {
	if i := v.findIssuer(user.Issuer); i != nil {
		return v.checkAudienceAndScopes(i, user, server) == nil
	}
	return !v.Enabled() && (server == nil || !server.NeedsSignIn())
}

// findIssuer returns the configured issuer whose URL equals name, or nil.
func (v *Verifier) findIssuer(name string) *issuer {
	for _, i := range v.issuers {
		if string(i.Issuer) == name {
			return i
		}
	}
	return nil
}

// checkAudienceAndScopes checks the audience and scopes of user against i and server, which may be nil.
func (v *Verifier) checkAudienceAndScopes(i *issuer, user *chain.User, server *config.Server) *Rejection {
	if rejected := v.checkAudience(i, user, server); rejected != nil {
		return rejected
	}
	return checkScopes(i, user, server)
}

// checkScopes checks the scopes of user against i and server, which may be nil.
func checkScopes(i *issuer, user *chain.User, server *config.Server) *Rejection {
	var serverScopes []string
	if server != nil {
		serverScopes = server.RequiredScopes
	}
	for _, required := range [][]string{i.RequiredScopes, serverScopes} {
		for _, scope := range required {
			if !slices.Contains(user.Scopes, scope) {
				return &Rejection{
					kind:   missingScope,
					issuer: i,
					Reason: "the token lacks the scope " + scope,
					Detail: fmt.Sprintf("its scopes are %q", user.Scopes),
				}
			}
		}
	}
	return nil
}
