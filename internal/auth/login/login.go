// Package login signs a browser's user in at the first issuer, with the authorization code flow and PKCE. The
// console, /connect and the authorization server are its consumers. It also keeps browser sessions and CSRF tokens.
package login

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
)

// CallbackPath is the path, under public-url, of the redirect URI that is registered at the issuer.
const CallbackPath = "/oauth/callback"

// failureLogInterval is the minimum interval between two logged failures.
const failureLogInterval = 10 * time.Second

// Options holds the parameters of New.
type Options struct {
	Config   *config.Config // its Auth.GetLoginIssuer must not be nil
	Verifier *auth.Verifier
	Keys     seal.Keys
	Store    state.Store
	Log      *slog.Logger

	RecordEvent      func(audit.Event) error
	GetClientAddress func(*http.Request) string
}

// A Service runs sign-in flows and keeps browser sessions.
type Service struct {
	publicURL   string // without a trailing slash
	provider    *provider
	cookies     cookieSettings
	box         *seal.Box
	log         *slog.Logger
	logThrottle rate.Sometimes // unauthenticated requests can cause failures
	consumers   map[string]Consumer
	consoleURLs atomic.Pointer[[]string] // nil until the admin listener has an address

	usedStates      *state.Table[struct{}]
	sessions        *state.Table[session]
	sessionSettings config.BrowserSession

	recordEvent      func(audit.Event) error
	getClientAddress func(*http.Request) string
}

// An Identity is a user whom the issuer has authenticated.
type Identity struct {
	// User has the claims of the access token if that is a JWT of the issuer, else those of the ID token and the
	// UserInfo endpoint. Its Expires is that of the access token.
	User *chain.User
	// RefreshToken is the issuer's refresh token, or "".
	RefreshToken string
	// AccessToken is the issuer's access token. A session does not store it.
	AccessToken string `json:"-"`
}

// A Result is the outcome of a flow that this browser started.
type Result struct {
	Identity
	Payload []byte // as passed to StartFlow
	Err     *Error // if not nil, Identity is empty
}

// A Consumer responds to the callback request of a flow.
type Consumer func(w http.ResponseWriter, r *http.Request, result Result)

// An Error is a failure that is shown to the user. Its message contains no token.
type Error struct {
	Status   int
	Message  string
	IsDenied bool // the user, the issuer or the gateway declined the sign-in
}

func (e *Error) Error() string { return e.Message }

// Render responds with the error page.
func (e *Error) Render(w http.ResponseWriter) {
	page.RenderError(w, e.Status, "Sign-in failed", e.Message)
}

// ErrRevoked reports that the issuer no longer confirms an identity, so the user must sign in again.
var ErrRevoked = errors.New("the identity provider requires a new sign-in")

// New returns a service, and adds its handlers to routes. It makes no request.
func New(options Options, routes *http.ServeMux) (*Service, error) {
	cfg := options.Config
	s := &Service{
		publicURL:        strings.TrimSuffix(cfg.PublicURL.Redacted(), "/"),
		cookies:          newCookieSettings(cfg.PublicURL),
		box:              options.Keys.NewBox("login"),
		log:              options.Log,
		logThrottle:      rate.Sometimes{Interval: failureLogInterval},
		recordEvent:      options.RecordEvent,
		getClientAddress: options.GetClientAddress,
		consumers:        map[string]Consumer{},
		sessionSettings:  cfg.Auth.BrowserSession,
		usedStates: state.NewTable[struct{}](options.Store, options.Keys, state.RecordKind{
			Name: "login-states", Version: 1, IsVolatile: true,
			Capacity: state.Capacity{Total: maxRecords, PerOwner: maxFlowsPerUser},
		}),
		sessions: state.NewTable[session](options.Store, options.Keys, state.RecordKind{
			Name: "browser-sessions", Version: 1, IsVolatile: true,
			Capacity: state.Capacity{Total: maxRecords, PerOwner: maxSessionsPerUser},
		}),
	}
	var err error
	if s.provider, err = newProvider(cfg.Auth.GetLoginIssuer(), options.Verifier, s.BuildURL(CallbackPath)); err != nil {
		return nil, err
	}
	s.RegisterConsumer(pageSessionKind, s.finishPageSignIn)
	s.RegisterConsumer(consoleSessionKind, s.finishConsoleSignIn)
	routes.HandleFunc("GET "+ConsolePath, s.startConsoleSignIn)
	routes.HandleFunc("GET "+CallbackPath, s.handleCallback)
	return s, nil
}

// RegisterConsumer makes consumer receive the results of the flows that are started with name. It must be called
// before the gateway serves.
func (s *Service) RegisterConsumer(name string, consumer Consumer) { s.consumers[name] = consumer }

// BuildURL returns public-url followed by path.
func (s *Service) BuildURL(path string) string { return s.publicURL + path }

// newProviderError logs err, a failure of the issuer, and returns it for the user.
func (s *Service) newProviderError(err error) *Error {
	s.logThrottle.Do(func() { s.log.Warn("browser sign-in failed at the identity provider", "error", err) })
	return &Error{
		Status:  http.StatusBadGateway,
		Message: "The identity provider did not confirm who you are: " + err.Error() + ". Try again, or tell the gateway's operator.",
	}
}

// newStoreError logs err, a failure of the state store, and returns an error for the user.
func (s *Service) newStoreError(err error) *Error {
	if errors.Is(err, state.ErrFull) {
		return &Error{Status: http.StatusTooManyRequests, Message: "There have been too many sign-ins. Try again in a few minutes."}
	}
	s.logThrottle.Do(func() { s.log.Warn("browser sign-in cannot use the state store", "error", err) })
	return &Error{Status: http.StatusServiceUnavailable, Message: "The gateway's state store is unavailable. Try again shortly."}
}
