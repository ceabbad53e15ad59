package authserver

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/authserver/client"
	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/state"
)

var (
	errGrantEnded = newError(codeInvalidGrant, "the code or token is unknown, expired or revoked; sign in again")
	errContention = newError(codeUnavailable, "another request is using this code or token; retry later")

	// codeVerifier is the syntax of RFC 7636, section 4.1.
	codeVerifier = regexp.MustCompile(`^[A-Za-z0-9._~-]{43,128}$`)
)

type tokenResponse struct {
	AccessToken  string `json:"access_token"`
	TokenType    string `json:"token_type"`
	ExpiresIn    int64  `json:"expires_in"`
	RefreshToken string `json:"refresh_token,omitempty"`
	Scope        string `json:"scope,omitempty"`
}

func (s *Server) handleToken(w http.ResponseWriter, r *http.Request) {
	var response *tokenResponse
	row, err := s.exchangeGrant(w, r)
	if err == nil {
		response, err = s.buildTokenResponse(row, r.PostForm)
	}
	if err != nil {
		s.writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, response)
}

// exchangeGrant consumes the code or refresh token in r, and returns the family for which tokens are due.
func (s *Server) exchangeGrant(w http.ResponseWriter, r *http.Request) (*state.Row[family], error) {
	if err := parseForm(w, r); err != nil {
		return nil, err
	}
	var h handle
	var isAuthentic bool
	switch r.PostForm.Get("grant_type") {
	case "authorization_code":
		h, isAuthentic = s.openHandle(codePrefix, r.PostForm.Get("code"))
	case "refresh_token":
		h, isAuthentic = s.openHandle(refreshTokenPrefix, r.PostForm.Get("refresh_token"))
	default:
		return nil, newError(codeUnsupportedGrant, "grant_type must be authorization_code or refresh_token")
	}
	if !isAuthentic {
		return nil, errGrantEnded
	}
	row, err := s.getFamily(r.Context(), h.familyID)
	if err != nil {
		return nil, err
	}
	if err := s.authenticateClient(r, row.Value.ClientID); err != nil {
		return nil, err
	}
	if _, err := s.narrowResource(&row.Value, r.PostForm.Get("resource")); err != nil {
		return nil, err
	}
	if h.generation == 0 {
		return s.redeemCode(r, row)
	}
	return s.redeemRefreshToken(r, row, h.generation)
}

// parseForm parses the body of r into r.PostForm.
func parseForm(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxBodySize)
	if err := r.ParseForm(); err != nil || len(r.PostForm) == 0 {
		return newError(codeInvalidRequest,
			"expected a body of type application/x-www-form-urlencoded, of at most %d bytes", maxBodySize)
	}
	return checkSingleValues(r.PostForm)
}

// authenticateClient returns an error unless r comes from the client whose client.Client.ID is expectedID.
func (s *Server) authenticateClient(r *http.Request, expectedID string) error {
	clientID, secrets := r.PostForm.Get("client_id"), []string{r.PostForm.Get("client_secret")}
	if name, password, found := r.BasicAuth(); found {
		// RFC 6749, section 2.3.1, form-encodes both, which many clients omit.
		decodedName, _ := url.QueryUnescape(name)
		decodedPassword, _ := url.QueryUnescape(password)
		clientID, secrets = decodedName, []string{decodedPassword, password}
	}
	c, err := s.clients.ResolveClient(r.Context(), clientID, clientID == expectedID)
	switch {
	case errors.Is(err, client.ErrUnavailable):
		return newError(codeUnavailable, "%v", err)
	case err != nil:
		return newError(codeInvalidClient, "%v", err)
	case !c.CheckSecret(secrets[0]) && !c.CheckSecret(secrets[len(secrets)-1]):
		return newError(codeInvalidClient, "client_secret is missing or wrong")
	case c.ID != expectedID:
		return newError(codeInvalidGrant, "the code or token was issued to another client")
	}
	return nil
}

// narrowResource returns the resource path of an access token of f, given a token request's resource parameter.
func (s *Server) narrowResource(f *family, resource string) (string, error) {
	if resource == "" {
		return f.ResourcePath, nil
	}
	path, err := s.parseResource(resource)
	if err == nil && f.ResourcePath != "" && path != f.ResourcePath {
		err = newError(codeInvalidTarget, "the user authorized only the resource %s", s.issuer+f.ResourcePath)
	}
	return path, err
}

// redeemCode checks r against the authorization request, and advances row to its first refresh token.
func (s *Server) redeemCode(r *http.Request, row *state.Row[family]) (*state.Row[family], error) {
	verifier := r.PostForm.Get("code_verifier")
	challenge := oauth2.S256ChallengeFromVerifier(verifier)
	if !codeVerifier.MatchString(verifier) || subtle.ConstantTimeCompare([]byte(challenge), []byte(row.Value.Challenge)) != 1 {
		return nil, newError(codeInvalidGrant, "code_verifier does not match code_challenge")
	}
	if uri := r.PostForm.Get("redirect_uri"); uri != "" && uri != row.Value.RedirectURI {
		return nil, newError(codeInvalidGrant, "redirect_uri differs from that of the authorization request")
	}
	ttl := s.getFamilyTTL(&row.Value)
	redeemed, err := s.updateFamily(r.Context(), row.Key, ttl, func(f *family) error {
		if f.Generation > 0 {
			return errReused
		}
		now := time.Now()
		f.Generation, f.RotatedAt, f.ExpiresAt = 1, now, now.Add(ttl)
		return nil
	})
	if errors.Is(err, errReused) {
		return nil, s.rejectGrant(r, row, "its authorization code was used twice")
	}
	return redeemed, err
}

// getFamilyTTL returns how long f is stored after its code is redeemed.
func (s *Server) getFamilyTTL(f *family) time.Duration {
	if f.ProviderToken != "" {
		return s.settings.RefreshTokenLifetime
	}
	s.noRefreshTokenWarning.Do(func() {
		s.options.Log.Warn("the provider issued no refresh token, so clients get none and sign in again after " +
			"access-token-lifetime; allow offline_access for auth.oidc.client-id, or set login-parameters")
	})
	return s.settings.AccessTokenLifetime
}

// updateFamily applies update to the family with id and stores it for ttl, atomically. If update returns an
// error, nothing is stored.
func (s *Server) updateFamily(
	ctx context.Context, id string, ttl time.Duration, update func(*family) error,
) (*state.Row[family], error) {
	for range maxSwapAttempts {
		row, err := s.getFamily(ctx, id)
		if err != nil {
			return nil, err
		}
		next := row.Value
		if err := update(&next); err != nil {
			return row, err
		}
		next.MaxAccessLifetime = max(next.MaxAccessLifetime, s.settings.AccessTokenLifetime)
		if row, err = s.families.Replace(ctx, row, next, ttl); !errors.Is(err, state.ErrConflict) {
			return row, err
		}
	}
	return nil, errContention
}

// rejectGrant revokes row for reason, and returns the error for the client.
func (s *Server) rejectGrant(r *http.Request, row *state.Row[family], reason string) error {
	if err := s.revokeAndRecord(r, row, chain.Denied, reason); err != nil {
		return err
	}
	return newError(codeInvalidGrant, "the sign-in is revoked because %s; sign in again", reason)
}

// buildTokenResponse returns the tokens of the current generation of row. The parameters resource and scope in form
// narrow the access token.
func (s *Server) buildTokenResponse(row *state.Row[family], form url.Values) (*tokenResponse, error) {
	f, now := &row.Value, time.Now()
	resourcePath, err := s.narrowResource(f, form.Get("resource"))
	if err != nil {
		return nil, err
	}
	token := &auth.GatewayToken{
		FamilyID: row.Key, Issuer: f.User.Issuer, ClientID: f.ClientID, Resource: s.issuer + resourcePath,
		Scopes: f.listTokenScopes(), Claims: f.User.Claims, SubjectToken: f.SubjectToken, ExpiresAt: s.computeExpiry(f, now),
	}
	if requested := strings.Fields(form.Get("scope")); len(requested) > 0 && form.Get("grant_type") == "refresh_token" {
		token.Scopes = intersectScopes(token.Scopes, s.listScopeSettings(resourcePath).addRequired(requested))
	}
	accessToken, ok := s.options.Tokens.SealToken(token)
	if !ok {
		return nil, newError(codeInvalidGrant,
			"the user's claims exceed the token size of %d bytes; have the provider send fewer", bearer.MaxTokenSize)
	}
	response := &tokenResponse{
		AccessToken: accessToken, TokenType: "Bearer", Scope: strings.Join(token.Scopes, " "),
		ExpiresIn: max(1, int64(token.ExpiresAt.Sub(now).Round(time.Second).Seconds())),
	}
	if f.ProviderToken != "" { // without it, a refresh could not check the user again
		response.RefreshToken = s.sealHandle(refreshTokenPrefix, handle{row.Key, f.Generation})
	}
	return response, nil
}

// computeExpiry returns the expiry of an access token of f. The token outlives neither f, through which it is
// revoked, nor its subject token.
func (s *Server) computeExpiry(f *family, now time.Time) time.Time {
	// A repeated refresh does not ask the provider, so the lifetime counts from the rotation.
	lifetime := max(s.settings.AccessTokenLifetime-now.Sub(f.RotatedAt), min(s.settings.AccessTokenLifetime, reuseWindow))
	lifetime = min(lifetime, s.settings.AccessTokenLifetime, f.ExpiresAt.Sub(now))
	if f.SubjectToken != "" {
		lifetime = min(lifetime, f.SubjectExpiry.Sub(now))
	}
	return now.Add(lifetime)
}
