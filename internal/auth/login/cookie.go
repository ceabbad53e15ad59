package login

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/config"
)

const (
	// maxCookieBytes is the limit of browsers on a cookie's name and value.
	maxCookieBytes = 4096
	// maxFormBytes bounds the body of a form that CheckCSRFToken parses.
	maxFormBytes = 32 << 10

	csrfCookie = "csrf"
	csrfField  = "csrf"
)

// cookieSettings names and scopes the gateway's cookies.
type cookieSettings struct {
	// prefix has a digest of public-url, because gateways on one host share their cookies. Under HTTPS it starts with
	// __Host-, so that a sibling domain cannot set them.
	prefix   string
	isSecure bool
}

func newCookieSettings(publicURL config.URL) cookieSettings {
	digest := sha256.Sum256([]byte(publicURL))
	settings := cookieSettings{prefix: fmt.Sprintf("guardian-%x-", digest[:3]), isSecure: publicURL.Parsed().Scheme == "https"}
	if settings.isSecure {
		settings.prefix = "__Host-" + settings.prefix
	}
	return settings
}

// buildCookie returns a cookie that lasts for ttl or, if that is 0, until the browser closes. It is SameSite=Lax,
// because the redirect from a provider must carry it.
func (c cookieSettings) buildCookie(name, value string, ttl time.Duration) *http.Cookie {
	return &http.Cookie{
		Name: c.prefix + name, Value: value, Path: "/", MaxAge: int(ttl.Seconds()),
		Secure: c.isSecure, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}
}

func (c cookieSettings) deleteCookie(w http.ResponseWriter, name string) {
	http.SetCookie(w, c.buildCookie(name, "", -time.Second))
}

// getValue returns the value of the cookie name in r, or "".
func (c cookieSettings) getValue(r *http.Request, name string) string {
	cookie, err := r.Cookie(c.prefix + name)
	if err != nil {
		return ""
	}
	return cookie.Value
}

// IssueCSRFToken returns the value of a form's hidden field "csrf". It is valid for this browser and context. It may
// set a cookie, so it must be called before the response is written.
func (s *Service) IssueCSRFToken(w http.ResponseWriter, r *http.Request, context ...string) string {
	browserID := s.cookies.getValue(r, csrfCookie)
	if browserID == "" {
		browserID = rand.Text()
		cookie := s.cookies.buildCookie(csrfCookie, browserID, 0)
		http.SetCookie(w, cookie)
		r.AddCookie(cookie) // for the next call with r
	}
	return base64.RawURLEncoding.EncodeToString(s.box.Seal([]byte(browserID), append([]string{"csrf"}, context...)...))
}

// CheckCSRFToken parses the form of r, and reports whether its field "csrf" was issued to this browser for context.
// If not, it responds with 403.
func (s *Service) CheckCSRFToken(w http.ResponseWriter, r *http.Request, context ...string) bool {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if r.ParseForm() == nil {
		sealed, _ := base64.RawURLEncoding.DecodeString(r.PostForm.Get(csrfField)) // Open refuses a partial result
		browserID, isAuthentic := s.box.Open(sealed, append([]string{"csrf"}, context...)...)
		if isAuthentic && subtle.ConstantTimeCompare(browserID, []byte(s.cookies.getValue(r, csrfCookie))) == 1 {
			return true
		}
	}
	page.RenderError(w, http.StatusForbidden, "Form not accepted",
		"This form has expired or was not sent from the gateway's own page. Go back, reload the page and try again, with cookies enabled.")
	return false
}
