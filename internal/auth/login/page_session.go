package login

import (
	"net/http"
	"net/url"

	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/chain"
)

// pageSessionKind names the sessions of the pages on the MCP listener, their consumer and their cookie.
const pageSessionKind = "session"

// RequireUser returns the user of the browser's session. If it returns false, it has responded: with an error page,
// or with a sign-in that returns to the URL of r, with GET, and also requests extraScopes.
func (s *Service) RequireUser(w http.ResponseWriter, r *http.Request, extraScopes ...string) (*chain.User, bool) {
	user, failure := s.getSessionUser(r.Context(), pageSessionKind, s.cookies.getValue(r, pageSessionKind))
	switch {
	case failure == ErrNoSession:
		target := url.URL{Path: r.URL.Path, RawQuery: r.URL.RawQuery}
		s.StartFlow(w, r, pageSessionKind, []byte(target.RequestURI()), extraScopes...)
	case failure != nil:
		failure.Render(w)
	}
	return user, failure == nil
}

// finishPageSignIn sets the session cookie. The payload is a path that RequireUser took from a routed request, and
// it is appended to public-url, so the redirect cannot leave the gateway.
func (s *Service) finishPageSignIn(w http.ResponseWriter, r *http.Request, result Result) {
	token, failure := "", result.Err
	if failure == nil {
		token, failure = s.createSession(r.Context(), pageSessionKind, result.Identity)
	}
	if failure != nil {
		failure.Render(w)
		return
	}
	s.recordSessionEvent(r, "sign-in", pageSessionKind, result.User)
	http.SetCookie(w, s.cookies.buildCookie(pageSessionKind, token, 0))
	page.Redirect(w, s.BuildURL(string(result.Payload)))
}

// SignOut ends the browser's session, and reports whether it succeeded. If not, it has responded.
func (s *Service) SignOut(w http.ResponseWriter, r *http.Request) bool {
	if failure := s.deleteSession(r, pageSessionKind, s.cookies.getValue(r, pageSessionKind)); failure != nil {
		page.RenderError(w, failure.Status, "Sign-out failed", failure.Message)
		return false
	}
	s.cookies.deleteCookie(w, pageSessionKind)
	return true
}
