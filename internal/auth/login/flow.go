package login

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/state"
)

const (
	// MaxPayloadSize bounds a flow's payload, so that the flow fits in a cookie.
	MaxPayloadSize = 2560
	// flowTTL is the time that a user has to sign in at the issuer.
	flowTTL = 15 * time.Minute
	// maxFlowCookieBytes bounds the cookies of one browser's unfinished flows. Proxies limit a header to 8 KiB.
	maxFlowCookieBytes = 6 << 10
	// maxFlowsPerUser bounds the flows that one user completes within flowTTL.
	maxFlowsPerUser = 200
	// maxRecords bounds the completed flows, and the sessions, of all users.
	maxRecords = 100_000

	flowCookiePrefix = "flow-"
)

// A flow is an unfinished sign-in. It is kept encrypted in a cookie that is named after its state parameter. That
// binds it to the browser, lets any replica finish it, and stores nothing for an unauthenticated request.
type flow struct {
	Consumer string   `json:"c"`
	Verifier string   `json:"v"` // of PKCE
	Scopes   []string `json:"s"`
	Expires  int64    `json:"e"` // Unix seconds
	payload  []byte
}

func (f *flow) getNonce() string { return oauth2.S256ChallengeFromVerifier("nonce " + f.Verifier) }

var errUnknownFlow = &Error{
	Status: http.StatusBadRequest,
	Message: "This sign-in has expired, has already been used, or was started in another browser. " +
		"Start it again, with cookies enabled.",
}

// StartFlow redirects the browser to the issuer, or responds with an error page. The consumer that is registered
// under the name consumer gets the result with payload. extraScopes are requested besides the configured ones.
func (s *Service) StartFlow(w http.ResponseWriter, r *http.Request, consumer string, payload []byte, extraScopes ...string) {
	metadata, err := s.provider.getMetadata(r.Context())
	if err != nil {
		s.newProviderError(err).Render(w)
		return
	}
	stateID := rand.Text()
	f := &flow{
		Consumer: consumer, Verifier: oauth2.GenerateVerifier(), Scopes: s.provider.listScopes(metadata, extraScopes),
		Expires: time.Now().Add(flowTTL).Unix(), payload: payload,
	}
	cookie := s.cookies.buildCookie(flowCookiePrefix+stateID, s.sealFlow(stateID, f), flowTTL)
	size := len(cookie.Name) + len(cookie.Value)
	if len(payload) > MaxPayloadSize || size > maxCookieBytes {
		(&Error{Status: http.StatusBadRequest, Message: "The sign-in request, with its scopes, is too long for a cookie."}).Render(w)
		return
	}
	s.pruneFlowCookies(w, r, maxFlowCookieBytes-size)
	http.SetCookie(w, cookie)
	page.Redirect(w, s.provider.buildAuthorizationURL(metadata, stateID, f))
}

// pruneFlowCookies deletes the oldest flow cookies of r until the rest fit in budget bytes. Browsers list cookies in
// the order of their creation.
func (s *Service) pruneFlowCookies(w http.ResponseWriter, r *http.Request, budget int) {
	for _, cookie := range slices.Backward(r.Cookies()) {
		name, isOwn := strings.CutPrefix(cookie.Name, s.cookies.prefix)
		if !isOwn || !strings.HasPrefix(name, flowCookiePrefix) {
			continue
		}
		if budget -= len(cookie.Name) + len(cookie.Value); budget < 0 {
			s.cookies.deleteCookie(w, name)
		}
	}
}

// sealFlow encrypts the JSON of f, a line feed and the payload. In JSON the payload would grow by a third.
func (s *Service) sealFlow(stateID string, f *flow) string {
	header, _ := json.Marshal(f) // strings and an integer always encode
	return base64.RawURLEncoding.EncodeToString(s.box.Seal(slices.Concat(header, []byte("\n"), f.payload), "flow", stateID))
}

// openFlow returns the unexpired flow of stateID from the cookies of r, or nil.
func (s *Service) openFlow(r *http.Request, stateID string) *flow {
	sealed, err := base64.RawURLEncoding.DecodeString(s.cookies.getValue(r, flowCookiePrefix+stateID))
	if err != nil {
		return nil
	}
	plaintext, isAuthentic := s.box.Open(sealed, "flow", stateID)
	header, payload, _ := bytes.Cut(plaintext, []byte("\n"))
	f := &flow{payload: payload}
	if !isAuthentic || json.Unmarshal(header, f) != nil || time.Now().Unix() >= f.Expires {
		return nil
	}
	return f
}

func (s *Service) handleCallback(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	stateID := query.Get("state")
	f := s.openFlow(r, stateID)
	if f == nil || s.consumers[f.Consumer] == nil {
		errUnknownFlow.Render(w)
		return
	}
	s.cookies.deleteCookie(w, flowCookiePrefix+stateID)
	result := Result{Payload: f.payload}
	result.Identity, result.Err = s.completeFlow(r, query, f)
	if result.Err == errUnknownFlow {
		errUnknownFlow.Render(w)
		return
	}
	s.consumers[f.Consumer](w, r, result)
}

// completeFlow records the state as used only after the issuer has authenticated the user, so that each record has
// an owner. It also looks the state up first, because an issuer revokes the tokens of a code that is sent twice.
func (s *Service) completeFlow(r *http.Request, query url.Values, f *flow) (Identity, *Error) {
	key := state.HashKey(query.Get("state"))
	switch used, err := s.usedStates.Get(r.Context(), key); {
	case used != nil:
		return Identity{}, errUnknownFlow
	case err != nil:
		return Identity{}, s.newStoreError(err)
	case query.Has("error"):
		return Identity{}, s.newAuthorizationError(query)
	}
	identity, err := s.provider.redeemCode(r.Context(), query, f)
	if auth.IsAccountRefusal(err) {
		return Identity{}, &Error{Status: http.StatusForbidden, IsDenied: true, Message: "The gateway refuses this account: " + err.Error() + "."}
	}
	if err != nil {
		return Identity{}, s.newProviderError(err)
	}
	_, err = s.usedStates.Create(r.Context(), key, identity.User.Key, struct{}{}, flowTTL)
	switch {
	case errors.Is(err, state.ErrConflict):
		return Identity{}, errUnknownFlow
	case err != nil:
		return Identity{}, s.newStoreError(err)
	}
	return identity, nil
}

// newAuthorizationError describes the issuer's error response query.
func (s *Service) newAuthorizationError(query url.Values) *Error {
	reason := fmt.Sprintf("%.*q", maxQuotedLength, strings.TrimSuffix(query.Get("error")+": "+query.Get("error_description"), ": "))
	if query.Get("error") == "access_denied" {
		return &Error{Status: http.StatusForbidden, IsDenied: true, Message: "The sign-in was declined at the identity provider: " + reason + "."}
	}
	return s.newProviderError(errors.New("it answers with the error " + reason))
}
