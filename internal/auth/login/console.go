package login

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/state"
)

// The console is on another origin than the callback, so it gets no cookie. Its page keeps a PKCE verifier and opens
// ConsolePath with the challenge. After the sign-in, the browser returns to the console with a single-use code in
// the fragment. The page redeems code and verifier for a session token, which only the admin API accepts.
const (
	// ConsolePath is the path, under public-url, that starts the console's sign-in.
	ConsolePath = "/oauth/console"
	// ConsoleTokenPrefix distinguishes a console session's token from other bearer tokens.
	ConsoleTokenPrefix = "console_"

	consoleSessionKind = "console"
	consoleCodeKind    = "console-code"
	consoleCodeTTL     = time.Minute
	challengeLength    = 43 // SHA-256 in base64url
)

// SetConsoleURL sets the address to which the console's sign-in may return. If it is on loopback, the same port of
// localhost is allowed too.
func (s *Service) SetConsoleURL(address config.URL) {
	parsed := address.Parsed()
	path := strings.TrimSuffix(parsed.EscapedPath(), "/") + "/"
	allowed := []string{config.FormatOrigin(parsed) + path}
	if config.IsLoopbackHost(parsed.Host) {
		parsed.Host = strings.TrimSuffix("localhost:"+parsed.Port(), ":")
		allowed = append(allowed, config.FormatOrigin(parsed)+path)
	}
	s.consoleURLs.Store(&allowed)
}

func (s *Service) startConsoleSignIn(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	allowed := s.consoleURLs.Load()
	switch {
	case allowed == nil || !slices.Contains(*allowed, query.Get("console")):
		(&Error{
			Status: http.StatusBadRequest,
			Message: "The gateway does not know the console under the address that this sign-in came from. " +
				"Its operator can set admin.public-url to that address.",
		}).Render(w)
	case len(query.Get("challenge")) != challengeLength:
		(&Error{Status: http.StatusBadRequest, Message: "The challenge is malformed. Start again from the console."}).Render(w)
	default:
		s.StartFlow(w, r, consoleSessionKind, []byte(query.Get("challenge")+query.Get("console")))
	}
}

func (s *Service) finishConsoleSignIn(w http.ResponseWriter, r *http.Request, result Result) {
	challenge, consoleURL := string(result.Payload[:challengeLength]), string(result.Payload[challengeLength:])
	code, failure := rand.Text(), result.Err
	if failure == nil {
		failure = s.storeSession(r.Context(), state.HashKey(consoleCodeKind, code, challenge), result.Identity, consoleCodeTTL)
	}
	if failure != nil {
		failure.Render(w)
		return
	}
	s.recordSessionEvent(r, "sign-in", consoleSessionKind, result.User)
	page.Redirect(w, consoleURL+"#"+url.Values{"login": {code}}.Encode())
}

// RedeemConsoleCode returns the token of a new console session. It accepts a code once, and only with the verifier
// of its challenge.
func (s *Service) RedeemConsoleCode(ctx context.Context, code, verifier string) (string, *Error) {
	// A page that started no sign-in has no verifier. Somebody could send it a link with their own code for that one.
	if verifier == "" {
		return "", errUnknownFlow
	}
	row, failure := s.loadSession(ctx, state.HashKey(consoleCodeKind, code, oauth2.S256ChallengeFromVerifier(verifier)))
	if failure == nil {
		if err := s.sessions.Delete(ctx, row); errors.Is(err, state.ErrConflict) {
			failure = ErrNoSession
		} else if err != nil {
			failure = s.newStoreError(err)
		}
	}
	if failure == ErrNoSession {
		return "", errUnknownFlow
	}
	if failure != nil {
		return "", failure
	}
	token, failure := s.createSession(ctx, consoleSessionKind, row.Value.Identity)
	return ConsoleTokenPrefix + token, failure
}

// GetConsoleUser returns the user of a token from RedeemConsoleCode.
func (s *Service) GetConsoleUser(ctx context.Context, token string) (*chain.User, *Error) {
	return s.getSessionUser(ctx, consoleSessionKind, strings.TrimPrefix(token, ConsoleTokenPrefix))
}

// EndConsoleSession invalidates a token from RedeemConsoleCode, at the request r.
func (s *Service) EndConsoleSession(r *http.Request, token string) *Error {
	return s.deleteSession(r, consoleSessionKind, strings.TrimPrefix(token, ConsoleTokenPrefix))
}
