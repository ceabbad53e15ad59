package upstream

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// maxCookieBytes bounds the Cookie header of one session. A cookie that does not fit is dropped.
	maxCookieBytes = 8 << 10
	// maxSealedCookieBytes bounds the cookies inside a session id, which proxies must accept as a header.
	maxSealedCookieBytes = 2 << 10
	// cookieSeparator precedes the cookies in a session id. The server's own id is a header value, so it
	// cannot contain this, and an id without cookies is unchanged.
	cookieSeparator = "\n"
)

// applySetCookie returns the Cookie header value cookies, updated with the Set-Cookie fields of header.
// Domain, Path and Secure are ignored: a session's requests all go to one origin.
func applySetCookie(cookies string, header http.Header) string {
	for _, field := range header["Set-Cookie"] {
		parsed, err := http.ParseSetCookie(field)
		if err != nil {
			continue
		}
		pairs := removeCookie(cookies, parsed.Name)
		isExpired := parsed.MaxAge < 0 || parsed.MaxAge == 0 && !parsed.Expires.IsZero() &&
			parsed.Expires.Before(time.Now())
		if !isExpired {
			value := parsed.Value
			if parsed.Quoted {
				value = `"` + value + `"`
			}
			pairs = append(pairs, parsed.Name+"="+value)
		}
		if updated := strings.Join(pairs, "; "); len(updated) <= maxCookieBytes {
			cookies = updated
		}
	}
	return cookies
}

// removeCookie returns the name=value pairs of the Cookie header value cookies, except those called name.
func removeCookie(cookies, name string) []string {
	return slices.DeleteFunc(strings.Split(cookies, "; "), func(pair string) bool {
		pairName, _, _ := strings.Cut(pair, "=")
		return pair == "" || pairName == name
	})
}

// addCookies returns a copy of header with cookies after any configured ones, or header itself for no cookies.
// The original must stay unchanged, because callers reuse it for other sessions.
func (c *httpClient) addCookies(header http.Header, cookies string) http.Header {
	if cookies == "" {
		return header
	}
	configured := header.Get("Cookie")
	if configured == "" {
		configured = c.headers.Get("Cookie")
	}
	for pair := range strings.SplitSeq(cookies, "; ") {
		name, _, _ := strings.Cut(pair, "=")
		configured = strings.Join(append(removeCookie(configured, name), pair), "; ")
	}
	header = header.Clone()
	header.Set("Cookie", configured)
	return header
}

// sessionCookies holds the cookies of Streamable HTTP sessions. Those of the response that opens a session
// are part of its id, so they survive a restart and reach every replica. Later changes are kept in memory.
type sessionCookies struct {
	changed    *lru.Cache[sessionCookieKey, string]
	hasChanges atomic.Bool // avoids the cache's lock for servers that set no cookies
}

type sessionCookieKey struct{ user, session string }

func newSessionCookies(maxSessions int) *sessionCookies {
	changed, _ := lru.New[sessionCookieKey, string](maxSessions) // fails only for a size below 1
	return &sessionCookies{changed: changed}
}

// loadCookies returns the server's own id and the current cookies of the session of req.
func (c *sessionCookies) loadCookies(req *Request) (serverSessionID, cookies string) {
	serverSessionID, cookies, _ = strings.Cut(req.Session, cookieSeparator)
	if req.Session != "" && c.hasChanges.Load() {
		if changed, found := c.changed.Get(sessionCookieKey{req.User.Key, req.Session}); found {
			cookies = changed
		}
	}
	return serverSessionID, cookies
}

// updateCookies stores the cookies that header, of the response to req, sets.
// It returns the session that header names, or "" if it names none.
func (c *sessionCookies) updateCookies(req *Request, header http.Header, namedID string) string {
	if header["Set-Cookie"] == nil && !strings.Contains(req.Session, cookieSeparator) {
		return namedID
	}
	serverSessionID, previous := c.loadCookies(req)
	session, cookies := req.Session, applySetCookie(previous, header)
	if namedID != "" && namedID != serverSessionID { // a new session
		session, previous = namedID, ""
		if cookies != "" && len(cookies) <= maxSealedCookieBytes {
			session, previous = namedID+cookieSeparator+cookies, cookies
		}
	}
	if session != "" && cookies != previous {
		c.hasChanges.Store(true)
		c.changed.Add(sessionCookieKey{req.User.Key, session}, cookies)
	}
	if namedID == "" {
		return ""
	}
	return session
}
