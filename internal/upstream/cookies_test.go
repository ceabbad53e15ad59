package upstream

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"

	"mcp-guardian/internal/chain"
)

func TestApplySetCookie(t *testing.T) {
	for field, expected := range map[string]string{
		"c=3; Path=/; Secure": "a=1; ab=2; c=3",
		`a="quoted"`:          `ab=2; a="quoted"`,
		"a=; Max-Age=0":       "ab=2",
		"no pair":             "a=1; ab=2",

		"a=x; Expires=Thu, 01 Jan 1970 00:00:01 GMT":             "ab=2",
		"a=x; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:01 GMT": "ab=2; a=x",
		"c=" + strings.Repeat("x", maxCookieBytes):               "a=1; ab=2",
	} {
		if actual := applySetCookie("a=1; ab=2", http.Header{"Set-Cookie": {field}}); actual != expected {
			t.Errorf("%.40q: got %q, expected %q", field, actual, expected)
		}
	}
}

func TestCookiesTooLargeForASessionIDAreKeptInMemory(t *testing.T) {
	store, cookie := newSessionCookies(1), "a="+strings.Repeat("x", maxSealedCookieBytes)
	req := &Request{User: chain.NewAnonymousUser()}
	req.Session = store.updateCookies(req, http.Header{"Set-Cookie": {cookie}}, "id")
	if id, cookies := store.loadCookies(req); req.Session != "id" || id != "id" || cookies != cookie {
		t.Errorf("session %.20q has the id %q and the cookies %.20q", req.Session, id, cookies)
	}
}

func FuzzApplySetCookie(f *testing.F) {
	f.Add("a=1; Path=/", `b="2"`)
	f.Add("a=1\r\nX: y", " a = 2")
	f.Fuzz(func(t *testing.T, first, second string) {
		cookies := applySetCookie("", http.Header{"Set-Cookie": {first, second}})
		if len(cookies) > maxCookieBytes || !httpguts.ValidHeaderFieldValue(cookies) {
			t.Errorf("invalid Cookie header %q", cookies)
		}
	})
}

func TestParseKeepAliveTimeout(t *testing.T) {
	const absent = -1
	for field, expected := range map[string]time.Duration{
		"timeout=5": 5 * time.Second, `max=100, Timeout="2"`: 2 * time.Second, "timeout=0": 0,
		"max=100": absent, "timeout=-1": absent, "timeout=99999999999": absent,
	} {
		actual, found := parseKeepAliveTimeout([]string{field})
		if found != (expected != absent) || found && actual != expected {
			t.Errorf("%q: got %v, %v, expected %v", field, actual, found, expected)
		}
	}
}
