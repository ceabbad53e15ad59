package credential

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"mcp-guardian/internal/auth/bearer"
	"mcp-guardian/internal/auth/idp"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
)

const (
	// maxTokenTTL limits how long a revoked token, or one without an expiry, stays cached.
	maxTokenTTL = 15 * time.Minute
	// expiryMargin is how long before its expiry a token is renewed, so that it does not expire in transit.
	expiryMargin = 30 * time.Second
	// failureTTL is how long a failed token request is cached.
	failureTTL = 2 * time.Second

	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
)

// A tokenSource requests one server's tokens from a provider and caches them by subject token (the caller's access
// token). Two tokens of one user may have different permissions, so they never share an entry.
type tokenSource struct {
	settings     *config.Credential
	client       *http.Client
	cache        *bearer.Cache[*tokenResult]
	requestGroup singleflight.Group
}

// A tokenResult is the cached result of a token request: either token or err is set.
type tokenResult struct {
	token     string
	err       error
	expiresAt time.Time
}

func newTokenSource(settings *config.Credential) (*tokenSource, error) {
	client, err := idp.NewClient(settings.TLS, settings.InsecureHTTP)
	if err != nil {
		return nil, err
	}
	// Following a redirect would send the client secret and the subject token to another URL.
	client.CheckRedirect = httptransport.RefuseRedirect
	return &tokenSource{settings: settings, client: client, cache: bearer.NewCache[*tokenResult]()}, nil
}

// getToken returns the upstream token for the subject token, or the gateway's own token if subject is empty.
// key is the caller's access token, which equals subject unless the gateway issued it.
func (s *tokenSource) getToken(ctx context.Context, key, subject string) (string, error) {
	result := s.getCachedToken(key)
	if result == nil {
		// Concurrent callers share the request, so it is not cancelled with ctx.
		results := s.requestGroup.DoChan(key, func() (any, error) {
			if result := s.getCachedToken(key); result != nil {
				return result, nil
			}
			result := s.requestToken(context.WithoutCancel(ctx), subject)
			s.cache.Put(key, result, len(result.token))
			return result, nil
		})
		select {
		case shared := <-results:
			result = shared.Val.(*tokenResult)
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	return result.token, result.err
}

// shortenTokenTTL makes the cached token for subject expire within failureTTL. Evicting it immediately would cause
// one token request per call to a server that rejects every token.
func (s *tokenSource) shortenTokenTTL(subject string) {
	if result := s.getCachedToken(subject); result != nil && time.Until(result.expiresAt) > failureTTL {
		s.cache.Put(subject, &tokenResult{token: result.token, expiresAt: time.Now().Add(failureTTL)}, len(result.token))
	}
}

func (s *tokenSource) getCachedToken(subject string) *tokenResult {
	if result, ok := s.cache.Get(subject); ok && time.Now().Before(result.expiresAt) {
		return result
	}
	return nil
}

func (s *tokenSource) requestToken(ctx context.Context, subject string) *tokenResult {
	settings := s.settings
	request := clientcredentials.Config{
		TokenURL: string(settings.TokenURL), ClientID: settings.ClientID, ClientSecret: string(settings.ClientSecret),
		Scopes: settings.Scopes, EndpointParams: buildGrantParams(settings, subject),
	}
	if settings.Type == config.OnBehalfOf {
		request.AuthStyle = oauth2.AuthStyleInParams
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, s.client), idp.RequestTimeout)
	defer cancel()
	token, err := fetchToken(ctx, request)
	if providerErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return newProviderErrorResult(providerErr)
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return newFailedResult("cannot be reached", idp.WrapRequestError(settings.TokenURL, err))
	}
	switch {
	case err != nil || !httpguts.ValidHeaderFieldValue(token.AccessToken):
		return newFailedResult("answered without a usable token", nil)
	case token.AccessToken == subject:
		return newFailedResult("returned the caller's own token, which never goes to a server", nil)
	}
	ttl := maxTokenTTL
	if !token.Expiry.IsZero() {
		remaining := time.Until(token.Expiry)
		ttl = min(ttl, max(remaining-expiryMargin, remaining/2))
	}
	return &tokenResult{token: token.AccessToken, expiresAt: time.Now().Add(ttl)}
}

func buildGrantParams(settings *config.Credential, subject string) url.Values {
	params := url.Values{}
	switch settings.Type {
	case config.TokenExchange:
		params.Set("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")
		params.Set("subject_token", subject)
		params.Set("subject_token_type", accessTokenType)
		params.Set("requested_token_type", accessTokenType)
	case config.OnBehalfOf:
		params.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
		params.Set("assertion", subject)
		params.Set("requested_token_use", "on_behalf_of")
	}
	for name, value := range map[string]string{"audience": settings.Audience, "resource": settings.Resource} {
		if value != "" {
			params.Set(name, value)
		}
	}
	return params
}

// newFailedResult returns a result whose error is a refusal that states reason. cause may be nil. It can contain
// internal addresses, so it is wrapped beside the refusal and not sent to the client.
func newFailedResult(reason string, cause error) *tokenResult {
	var err error = &chain.Refusal{
		Outcome: chain.Failed, Code: chain.CodeUpstream, Status: http.StatusBadGateway,
		Message: "The gateway could not get a token for the server: the provider " + reason + ".",
	}
	if cause != nil {
		err = fmt.Errorf("%w (%w)", err, cause)
	}
	return &tokenResult{err: err, expiresAt: time.Now().Add(failureTTL)}
}

var (
	oauthErrorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)
	entraErrorCode = regexp.MustCompile(`^AADSTS\d{1,10}`)
)

// newProviderErrorResult reports only the status and error codes of providerErr, because its description may quote
// a token.
func newProviderErrorResult(providerErr *oauth2.RetrieveError) *tokenResult {
	codes := []string{
		strconv.Itoa(providerErr.Response.StatusCode),
		oauthErrorCode.FindString(providerErr.ErrorCode),
		entraErrorCode.FindString(providerErr.ErrorDescription),
	}
	codes = slices.DeleteFunc(codes, func(code string) bool { return code == "" })
	return newFailedResult("answered with HTTP "+strings.Join(codes, ", "), nil)
}
