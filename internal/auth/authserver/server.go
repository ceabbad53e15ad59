// Package authserver is the gateway's OAuth 2.1 authorization server for MCP clients. It asks the user for consent,
// signs them in at the provider through package login, and issues tokens that package auth verifies.
//
// A flow passes authorize.go and token.go. Nothing is stored before the provider has authenticated a user.
package authserver

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/authserver/client"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
)

const (
	metadataPath  = "/.well-known/oauth-authorization-server"
	authorizePath = "/oauth/authorize"
	tokenPath     = "/oauth/token"
	registerPath  = "/oauth/register"
	revokePath    = "/oauth/revoke"

	loginConsumer = "authorize"
	// maxBodySize bounds the body of a token, registration or revocation request.
	maxBodySize = 64 << 10
)

// Options holds the dependencies of a Server.
type Options struct {
	Config *config.Config // the configuration at startup
	// GetActiveConfig returns the configuration after the last reload, for its servers and their scopes.
	GetActiveConfig  func() *config.Config
	Keys             seal.Keys
	Records          state.Records
	Tokens           *auth.GatewayTokens
	Login            *login.Service
	RecordEvent      func(audit.Event) error
	GetClientAddress func(*http.Request) string
	Log              *slog.Logger
	// CancelRevokedOperations is called at each poll while any family is revoked, because an operation may begin
	// after the revocation of a token that was verified before it.
	CancelRevokedOperations func()
}

// A Server is the authorization server.
type Server struct {
	options     Options
	settings    *config.AuthorizationServer
	issuer      string // public-url without a final slash
	clients     *client.Registry
	handleBox   *seal.Box
	families    *state.Table[family]
	revocations *state.Table[time.Time] // by family ID: the expiry of its last access token

	refreshLimiters *lru.Cache[string, *rate.Limiter] // by user key

	noRefreshTokenWarning sync.Once
	stop                  context.CancelFunc
	workers               sync.WaitGroup
}

// New returns a server, and registers it with options.Login. It reads revocations in the background until Close.
func New(options Options) (*Server, error) {
	settings := &options.Config.Auth.AuthorizationServer
	clients, err := client.NewRegistry(settings, options.Log)
	if err != nil {
		return nil, err
	}
	s := &Server{
		options: options, settings: settings, clients: clients,
		issuer:      strings.TrimSuffix(options.Config.PublicURL.Redacted(), "/"),
		handleBox:   options.Keys.NewBox("token family handle"),
		families:    state.NewTable[family](options.Records, options.Keys, getFamilyKind()),
		revocations: state.NewTable[time.Time](options.Records, options.Keys, getRevocationKind()),
	}
	s.refreshLimiters, _ = lru.New[string, *rate.Limiter](maxRefreshLimiters) // fails only for a size below 1
	options.Login.RegisterConsumer(loginConsumer, s.completeAuthorization)

	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	err = s.loadRevocations(ctx)
	s.workers.Go(func() { s.watchRevocations(ctx, err) })
	return s, nil
}

// Close stops the background work.
func (s *Server) Close() {
	s.stop()
	s.workers.Wait()
}

// AddRoutes adds the server's endpoints to mux, which gets paths without the path of public-url.
func (s *Server) AddRoutes(mux *http.ServeMux) {
	mux.HandleFunc("GET "+metadataPath, s.serveMetadata)
	if prefix := strings.TrimSuffix(s.options.Config.PublicURL.Parsed().EscapedPath(), "/"); prefix != "" {
		mux.HandleFunc("GET "+metadataPath+prefix, s.serveMetadata) // RFC 8414, section 3.1
	}
	mux.HandleFunc("GET "+authorizePath, s.serveConsentPage)
	mux.HandleFunc("POST "+authorizePath, s.handleConsent)
	mux.HandleFunc("POST "+tokenPath, s.handleToken)
	mux.HandleFunc("POST "+revokePath, s.handleRevocation)
	if s.settings.DynamicRegistration {
		mux.HandleFunc("POST "+registerPath, s.handleRegistration)
	}
}

// serverMetadata is the document of RFC 8414.
type serverMetadata struct {
	Issuer                    string   `json:"issuer"`
	AuthorizationEndpoint     string   `json:"authorization_endpoint"`
	TokenEndpoint             string   `json:"token_endpoint"`
	RevocationEndpoint        string   `json:"revocation_endpoint"`
	RegistrationEndpoint      string   `json:"registration_endpoint,omitempty"`
	ResponseTypes             []string `json:"response_types_supported"`
	ResponseModes             []string `json:"response_modes_supported"`
	GrantTypes                []string `json:"grant_types_supported"`
	ChallengeMethods          []string `json:"code_challenge_methods_supported"`
	TokenAuthMethods          []string `json:"token_endpoint_auth_methods_supported"`
	RevocationAuthMethods     []string `json:"revocation_endpoint_auth_methods_supported"`
	SupportsIssuerParameter   bool     `json:"authorization_response_iss_parameter_supported"`
	SupportsMetadataDocuments bool     `json:"client_id_metadata_document_supported"`
}

func (s *Server) serveMetadata(w http.ResponseWriter, _ *http.Request) {
	authMethods := []string{"none", "client_secret_basic", "client_secret_post"}
	document := serverMetadata{
		Issuer:                    s.issuer,
		AuthorizationEndpoint:     s.issuer + authorizePath,
		TokenEndpoint:             s.issuer + tokenPath,
		RevocationEndpoint:        s.issuer + revokePath,
		ResponseTypes:             []string{"code"},
		ResponseModes:             []string{"query"},
		GrantTypes:                []string{"authorization_code", "refresh_token"},
		ChallengeMethods:          []string{"S256"},
		TokenAuthMethods:          authMethods,
		RevocationAuthMethods:     authMethods,
		SupportsIssuerParameter:   true,
		SupportsMetadataDocuments: s.settings.MetadataDocuments.Enabled,
	}
	if s.settings.DynamicRegistration {
		document.RegistrationEndpoint = s.issuer + registerPath
	}
	writeJSON(w, http.StatusOK, document)
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has disconnected
}
