package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/connector"
)

const (
	maxTokenInput = 1 << 20
	// tokenInputTimeout bounds the read of standard input without --token: ssh and CI runners leave it open without
	// writing to it.
	tokenInputTimeout = 2 * time.Second
)

// tokenWrapping matches the text to strip from a pasted token: the header name, "Bearer", quotes, whitespace and a
// BOM.
var tokenWrapping = regexp.MustCompile(`(?i)^[\s"\x{FEFF}]*(authorization:\s*)?bearer\s|[\s"\x{FEFF}]`)

// readToken returns the token on standard input, or "" if there is none and none is required.
func (e *commandEnv) readToken(required bool) (string, error) {
	var timeout <-chan time.Time
	if file, ok := e.stdin.(*os.File); ok && !required {
		if info, err := file.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 {
			return "", nil
		}
		timeout = time.After(tokenInputTimeout)
	}
	var input []byte
	done := make(chan error, 1)
	go func() {
		var err error
		input, err = io.ReadAll(io.LimitReader(e.stdin, maxTokenInput))
		done <- err
	}()
	select {
	case <-timeout:
		fmt.Fprintln(e.stderr, "No token came on standard input. Use --token to wait for one.")
		return "", nil
	case err := <-done:
		token := tokenWrapping.ReplaceAllString(string(input), "")
		switch {
		case strings.ContainsRune(token, 0):
			return "", errors.New("the token on standard input is not UTF-8 text; save it as UTF-8")
		case token == "" && required:
			return "", cmp.Or(err, errors.New("--token needs an access token on standard input"))
		}
		return token, err
	}
}

// A tokenUser is the token's user in the output of check --json.
type tokenUser struct {
	ID       string    `json:"id"`
	Issuer   string    `json:"issuer"`
	Subject  string    `json:"subject"`
	ClientID string    `json:"clientId,omitempty"`
	Roles    []string  `json:"roles"`
	Scopes   []string  `json:"scopes"`
	Expires  time.Time `json:"expires"`
}

// checkToken verifies token for each enabled server, and returns the caller for each server that accepts it. A
// result is a failure if no server accepts the token or if the roles claim is missing.
func (c *configChecker) checkToken(ctx context.Context, token string) ([]checkResult, map[string]connector.Caller) {
	if len(c.cfg.Auth.OIDC) == 0 {
		return []checkResult{newCheckResult("token", "", "", errors.New("auth.oidc is not configured, so tokens are ignored and every caller is anonymous"))}, nil
	}
	verifier, err := auth.New(c.cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return []checkResult{newCheckResult("token", "", "", err)}, nil
	}
	defer verifier.Close()

	user, gatewayRejection := verifier.VerifyToken(ctx, token, nil)
	callers := map[string]connector.Caller{}
	var refusals []checkResult
	for _, id := range c.cfg.ServerIDs() {
		if !c.cfg.Servers[id].Enabled {
			continue
		}
		serverUser, rejected := verifier.VerifyToken(ctx, token, c.cfg.Servers[id])
		if user = cmp.Or(user, serverUser); rejected == nil {
			callers[id] = connector.Caller{User: serverUser, Header: http.Header{"Authorization": {"Bearer " + token}}}
		} else if gatewayRejection == nil || rejected.Reason != gatewayRejection.Reason || len(c.cfg.Servers[id].Audience) > 0 {
			refusals = append(refusals, newTokenRejectionResult(checkWarning, "for "+id, rejected))
		}
	}

	result := checkResult{Status: checkOK, Part: "token", Message: "accepted"}
	switch {
	case len(callers) > 0:
	case gatewayRejection != nil:
		result = newTokenRejectionResult(checkFailed, "", gatewayRejection)
	case len(refusals) > 0:
		result.Status, result.Message = checkFailed, "the token is valid, but no server accepts it"
	}
	if user != nil {
		result.setUser(user)
		if rejected := verifier.CheckRolesClaim(user); rejected != nil {
			refusals = append(refusals, newTokenRejectionResult(checkFailed, "roles", rejected))
		}
	}
	return append([]checkResult{result}, refusals...), callers
}

func newTokenRejectionResult(status checkStatus, name string, rejected *auth.Rejection) checkResult {
	return checkResult{Status: status, Part: "token", Name: name, Message: strings.TrimSuffix(rejected.Reason+"; "+rejected.Detail, "; ")}
}

func (r *checkResult) setUser(user *chain.User) {
	r.User = &tokenUser{
		ID: user.ID, Issuer: user.Issuer, Subject: user.Subject, ClientID: user.ClientID,
		Roles: append([]string{}, user.Roles...), Scopes: append([]string{}, user.Scopes...), Expires: user.Expires.UTC(),
	}
	r.Details = []string{
		fmt.Sprintf("user:    %s (subject %s of %s)", user.ID, user.Subject, user.Issuer),
		"roles:   " + cmp.Or(strings.Join(user.Roles, ", "), "none; if it should have some, see roles-claim"),
		"scopes:  " + cmp.Or(strings.Join(user.Scopes, ", "), "none"),
		fmt.Sprintf("expires: in %v", time.Until(user.Expires).Round(time.Second)),
	}
}
