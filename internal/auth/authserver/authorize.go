package authserver

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"mcp-guardian/internal/auth/authserver/client"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// maxQuerySize bounds the query of an authorization request.
const maxQuerySize = 16 << 10

var (
	//go:embed consent.html
	consentText     string
	consentTemplate = page.NewTemplate(consentText)
)

// An authorization is what a user consents to. It is stored in the token family.
type authorization struct {
	ClientID     string   `json:"client"` // client.Client.ID
	RedirectURI  string   `json:"redirect"`
	Challenge    string   `json:"challenge"`
	ResourcePath string   `json:"resource,omitempty"`
	Scopes       []string `json:"scopes,omitempty"` // the upper bound of a token's scopes
}

// An authorizationRequest is a validated request. Its JSON is the payload of the login flow.
type authorizationRequest struct {
	authorization
	State      string `json:"state,omitempty"`
	ClientName string `json:"name"`

	client         *client.Client
	providerScopes []string
}

func (a *authorizationRequest) marshalPayload() []byte {
	var payload strings.Builder
	encoder := json.NewEncoder(&payload)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(a) // strings always encode
	return []byte(payload.String())
}

type consentData struct {
	Client                                            *client.Client
	IsConfigured, IsLocal                             bool
	DocumentHost, RedirectTarget, Resource, CSRFToken string
	Scopes                                            []string
}

// serveConsentPage asks for consent on every request. The provider remembers consent for the gateway's one client,
// so without this page any registered client could get a signed-in user's code unnoticed.
func (s *Server) serveConsentPage(w http.ResponseWriter, r *http.Request) {
	request := s.readAuthorizationRequest(w, r)
	if request == nil {
		return
	}
	redirect := config.URL(request.RedirectURI).Parsed()
	data := consentData{
		Client:         request.client,
		IsConfigured:   request.client.Source == client.Configured,
		IsLocal:        redirect.Scheme != "https" || config.IsLoopbackHost(redirect.Host),
		RedirectTarget: redirect.Scheme + "://" + redirect.Host,
		Resource:       s.issuer + request.ResourcePath,
		Scopes:         request.Scopes,
		CSRFToken:      s.options.Login.IssueCSRFToken(w, r, loginConsumer, string(request.marshalPayload())),
	}
	if request.client.Source == client.Document {
		data.DocumentHost = config.URL(request.ClientID).Parsed().Host
	}
	consentTemplate.Render(w, http.StatusOK, "Allow access?", data)
}

// handleConsent receives the consent form, which posts to the URL of its page. The CSRF token is bound to the
// browser and to the request that the page showed.
func (s *Server) handleConsent(w http.ResponseWriter, r *http.Request) {
	request := s.readAuthorizationRequest(w, r)
	if request == nil {
		return
	}
	payload := request.marshalPayload()
	if !s.options.Login.CheckCSRFToken(w, r, loginConsumer, string(payload)) {
		return
	}
	if r.PostFormValue("decision") != "allow" {
		s.redirectError(w, request, newError(codeAccessDenied, "the user denied the request"))
		return
	}
	s.options.Login.StartFlow(w, r, loginConsumer, payload, request.providerScopes...)
}

// readAuthorizationRequest returns the request in the query of r. If it returns nil, it has responded.
func (s *Server) readAuthorizationRequest(w http.ResponseWriter, r *http.Request) *authorizationRequest {
	request, err := s.parseAuthorizationRequest(r)
	switch {
	case err == nil:
		return request
	// Anybody can register a URI, so redirecting to others without a click would make an open redirector.
	case request != nil && (request.client.Source == client.Configured || client.IsLoopbackURI(request.RedirectURI)):
		s.redirectError(w, request, s.convertError(err))
	case errors.Is(err, client.ErrUnavailable):
		page.RenderError(w, http.StatusServiceUnavailable, "The application cannot be identified", formatSentence(err))
	default:
		page.RenderError(w, http.StatusBadRequest, "The application sent an invalid request", formatSentence(err))
	}
	return nil
}

func formatSentence(err error) string { return "Access was not granted: " + err.Error() + "." }

// parseAuthorizationRequest validates the query of r. With an error, it returns a request only if the client and
// its redirect URI are valid.
func (s *Server) parseAuthorizationRequest(r *http.Request) (*authorizationRequest, error) {
	if len(r.URL.RawQuery) > maxQuerySize {
		return nil, fmt.Errorf("the query is longer than %d bytes", maxQuerySize)
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, errors.New("the query is not URL-encoded")
	}
	if err := checkSingleValues(query); err != nil {
		return nil, err
	}
	c, err := s.clients.ResolveClient(r.Context(), query.Get("client_id"), false)
	if err != nil {
		return nil, err
	}
	request := &authorizationRequest{client: c, ClientName: c.Name, State: query.Get("state")}
	request.ClientID, request.RedirectURI = c.ID, query.Get("redirect_uri")
	if request.RedirectURI == "" && len(c.RedirectURIs) == 1 {
		request.RedirectURI = c.RedirectURIs[0]
	}
	if !c.HasRedirectURI(request.RedirectURI) {
		if err := config.CheckRedirectURI(request.RedirectURI, s.settings.RedirectSchemes); err != nil {
			return nil, err
		}
		return nil, errors.New("redirect_uri is not one of the client's redirect URIs")
	}
	return request, s.parseGrantParameters(query, request)
}

// parseGrantParameters sets the challenge, resource and scopes of request from query.
func (s *Server) parseGrantParameters(query url.Values, request *authorizationRequest) (err error) {
	request.Challenge = query.Get("code_challenge")
	digest, err := base64.RawURLEncoding.Strict().DecodeString(request.Challenge)
	switch {
	case query.Get("response_type") != "code":
		return newError(codeUnsupportedType, "response_type must be code")
	case query.Get("code_challenge_method") != "S256" || err != nil || len(digest) != sha256.Size:
		return newError(codeInvalidRequest, "PKCE is required: send code_challenge with code_challenge_method S256")
	case !utf8.ValidString(request.State):
		return newError(codeInvalidRequest, "state is not valid UTF-8")
	}
	if request.ResourcePath, err = s.parseResource(query.Get("resource")); err != nil {
		return err
	}
	settings := s.listScopeSettings(request.ResourcePath)
	request.providerScopes = settings.selectAdvertised(query.Get("scope"))
	request.Scopes = settings.addRequired(request.providerScopes)
	if len(request.marshalPayload()) > login.MaxPayloadSize {
		return newError(codeInvalidRequest, "state, redirect_uri and scope exceed %d bytes together", login.MaxPayloadSize)
	}
	return nil
}

// completeAuthorization receives the result of the login flow, and redirects to the client with a code or an error.
func (s *Server) completeAuthorization(w http.ResponseWriter, r *http.Request, result login.Result) {
	var request authorizationRequest
	_ = json.Unmarshal(result.Payload, &request) // login has authenticated the output of marshalPayload
	switch {
	case result.Err != nil && result.Err.IsDenied:
		s.redirectError(w, &request, newError(codeAccessDenied, "the identity provider did not sign the user in"))
		return
	case result.Err != nil:
		result.Err.Render(w) // the cause is for the user and the operator
		return
	}
	f := s.newFamily(request.authorization, result.Identity)
	code, err := s.createFamily(r, f)
	if err == nil {
		detail := fmt.Sprintf("client name %q, redirect URI %s, resource %s",
			request.ClientName, request.RedirectURI, s.issuer+request.ResourcePath)
		err = s.recordEvent(r, "authorize", chain.Succeeded, &f, detail)
	}
	if err != nil {
		s.redirectError(w, &request, s.convertError(err))
		return
	}
	s.redirectToClient(w, &request, url.Values{"code": {code}})
}

func (s *Server) redirectError(w http.ResponseWriter, request *authorizationRequest, err *oauthError) {
	s.redirectToClient(w, request, url.Values{"error": {err.Code}, "error_description": {err.Description}})
}

// redirectToClient appends parameters, state and iss (RFC 9207) to the redirect URI, whose own query is unchanged.
func (s *Server) redirectToClient(w http.ResponseWriter, request *authorizationRequest, parameters url.Values) {
	parameters.Set("iss", s.issuer)
	if request.State != "" {
		parameters.Set("state", request.State)
	}
	separator := "?"
	if strings.Contains(request.RedirectURI, "?") {
		separator = "&"
	}
	page.Redirect(w, request.RedirectURI+separator+parameters.Encode())
}
