// Package bearer parses Bearer tokens (RFC 6750) from HTTP headers and caches values by token.
package bearer

import (
	"net/http"
	"strings"
)

// MaxTokenSize is the maximum length of a token in bytes. It is more than twice the size of an
// Entra ID token with the maximum number of groups.
const MaxTokenSize = 32 << 10

// GetToken returns the Bearer token in the Authorization header, or "" if there is none.
func GetToken(header http.Header) string {
	token, _ := CutScheme(header.Get("Authorization"))
	return token
}

// CutScheme returns the token that follows the scheme "Bearer" in value, and whether value has that scheme.
func CutScheme(value string) (token string, found bool) {
	if scheme, rest, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(rest), true
	}
	return "", false
}
