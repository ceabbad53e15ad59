package client

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mcp-guardian/internal/config"
)

// HasRedirectURI reports whether uri equals one of c.RedirectURIs. The port of a loopback HTTP URI is ignored
// (RFC 8252, section 7.3).
func (c *Client) HasRedirectURI(uri string) bool {
	withoutPort := removeLoopbackPort(uri)
	return slices.ContainsFunc(c.RedirectURIs, func(registered string) bool {
		return removeLoopbackPort(registered) == withoutPort
	})
}

// IsLoopbackURI reports whether uri is an HTTP URI on a loopback host.
func IsLoopbackURI(uri string) bool {
	parsed, err := url.Parse(uri)
	return err == nil && parsed.Scheme == "http" && parsed.User == nil && config.IsLoopbackHost(parsed.Host)
}

// removeLoopbackPort returns uri without its port if it is a loopback HTTP URI with a valid one. It changes no
// other byte, so that the comparison stays exact.
func removeLoopbackPort(uri string) string {
	if !IsLoopbackURI(uri) {
		return uri
	}
	parsed, _ := url.Parse(uri) // IsLoopbackURI has parsed it
	rest, found := strings.CutPrefix(uri, "http://"+parsed.Host)
	if _, err := strconv.ParseUint(parsed.Port(), 10, 16); err != nil || !found || len(parsed.Port()) > len("65535") {
		return uri
	}
	return "http://" + strings.TrimSuffix(parsed.Host, ":"+parsed.Port()) + rest
}
