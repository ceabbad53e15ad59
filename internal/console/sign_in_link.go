package console

import (
	"crypto/rand"
	"crypto/subtle"
	"sync"
	"time"
)

// signInLinkTTL is the lifetime of an unused sign-in link.
const signInLinkTTL = time.Hour

// A SignInLink issues and redeems the single-use code that serve prints. The link does not contain the admin token,
// because terminal scrollback and browser history would retain it. The zero value accepts no code.
type SignInLink struct {
	mu      sync.Mutex
	code    string
	expires time.Time
}

// IssueLink returns a new link to the console at address, and invalidates the previous one. The code is in the URL
// fragment, which browsers omit from requests and from Referer.
func (l *SignInLink) IssueLink(address string, now time.Time) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.code, l.expires = rand.Text(), now.Add(signInLinkTTL).Round(0) // wall clock: the monotonic one stops during suspend
	return address + "/#code=" + l.code
}

// redeemCode reports whether code is valid at now, and if so invalidates it.
func (l *SignInLink) redeemCode(code string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	isValid := now.Before(l.expires) && subtle.ConstantTimeCompare([]byte(code), []byte(l.code)) == 1
	if isValid {
		l.expires = time.Time{}
	}
	return isValid
}
