package auth

import (
	"context"
	"errors"
)

var errNoKeys = errors.New("no issuer's signing keys are available, so every token is refused; the log has the cause")

// CheckReady returns an error if sign-in is configured and no issuer has a usable key.
// It waits for an issuer's first fetch, and never causes one.
func (v *Verifier) CheckReady(ctx context.Context) error {
	if !v.Enabled() {
		return nil
	}
	for _, i := range v.issuers {
		current := i.keys.Load()
		if current.fetchedAt.IsZero() { // the first fetch is in progress
			current = i.waitForNewerKeys(ctx, current)
		}
		if len(current.keys) > 0 {
			return nil
		}
	}
	return errNoKeys
}
