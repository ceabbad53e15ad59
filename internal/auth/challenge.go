package auth

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// MetadataPath is the path of the gateway's RFC 9728 metadata. An endpoint's metadata is at MetadataPath followed
// by the endpoint's path.
const MetadataPath = "/.well-known/oauth-protected-resource"

// A Rejection is the reason that a token was not accepted.
type Rejection struct {
	// Reason is sent to the caller and the audit log. It contains no data from the token.
	Reason string
	// Detail is for an operator who has the token. It may quote claims and configuration.
	Detail string

	kind   rejectionKind
	issuer *issuer // set for missingScope
}

type rejectionKind int

const (
	invalidToken      rejectionKind = iota // 401 with invalid_token
	missingToken                           // 401 without an error code (RFC 6750, section 3.1)
	missingScope                           // 403 with insufficient_scope
	unusableClaims                         // 403: a new token would have the same claims
	issuerUnavailable                      // 503
)

func (r *Rejection) Error() string { return r.Reason }

func newInvalidTokenRejection(reason, detail string, args ...any) *Rejection {
	return &Rejection{Reason: reason, Detail: fmt.Sprintf(detail, args...)}
}

// buildRefusal maps rejected to the HTTP status and WWW-Authenticate challenge of the response to r.
func (v *Verifier) buildRefusal(r *http.Request, server *config.Server, rejected *Rejection) *chain.Refusal {
	refusal := &chain.Refusal{
		Outcome: chain.Unauthenticated, Code: chain.CodeUnauthenticated, Message: formatRejection(rejected.Reason),
		Status: http.StatusUnauthorized, Header: http.Header{},
	}
	issuer, code := v.issuers[0], ""
	switch rejected.kind {
	case invalidToken:
		code = "invalid_token"
	case missingScope:
		issuer, code, refusal.Status = rejected.issuer, "insufficient_scope", http.StatusForbidden
	case unusableClaims:
		refusal.Status = http.StatusForbidden
		return refusal
	case issuerUnavailable:
		refusal.Code, refusal.Status, refusal.RetryAfter = chain.CodeUnavailable, http.StatusServiceUnavailable, minFetchInterval
		refusal.Header.Set("Retry-After", strconv.Itoa(int(minFetchInterval.Seconds())))
		return refusal
	}

	challenge := fmt.Sprintf("Bearer resource_metadata=%q", v.getBaseURL(r)+MetadataPath+getEndpointPath(r))
	if scopes := issuer.listAdvertisedScopes(server); len(scopes) > 0 {
		challenge += fmt.Sprintf(", scope=%q", strings.Join(scopes, " "))
	}
	if code != "" {
		challenge += fmt.Sprintf(", error=%q, error_description=%q", code, rejected.Reason)
	}
	refusal.Header.Set("WWW-Authenticate", challenge)
	return refusal
}

// getEndpointPath returns the path of the MCP endpoint that the client of r is configured with, or "" outside
// /mcp.
func getEndpointPath(r *http.Request) string {
	rest, ok := strings.CutPrefix(r.URL.Path, "/mcp/")
	if !ok && r.URL.Path != "/mcp" {
		return ""
	}
	// An HTTP+SSE client posts to /message, but accepts metadata only for the URL of its stream.
	if id, ok := strings.CutSuffix(rest, "/message"); ok && r.URL.Query().Has("sessionId") {
		return formatResourcePath(r, "/mcp/"+id+"/sse")
	}
	return formatResourcePath(r, r.URL.Path)
}

// getDescribedPath returns the path of the endpoint whose metadata r requests.
func (v *Verifier) getDescribedPath(r *http.Request) string {
	path := strings.TrimPrefix(r.URL.Path, MetadataPath)
	if rest, ok := strings.CutPrefix(path, v.prefix); ok && (rest == "" || strings.HasPrefix(rest+"/", "/mcp/")) {
		path = rest
	}
	return formatResourcePath(r, path)
}

// formatResourcePath escapes path, and gives it a trailing slash only if the request URI of r has one. Some
// clients require the resource to equal their URL exactly.
func formatResourcePath(r *http.Request, path string) string {
	path = strings.TrimSuffix(path, "/")
	if requestedPath, _, _ := strings.Cut(r.RequestURI, "?"); strings.HasSuffix(requestedPath, "/") {
		path += "/"
	}
	return (&url.URL{Path: path}).EscapedPath()
}

// getBaseURL returns public-url or, if that is not set, the scheme and host of r.
func (v *Verifier) getBaseURL(r *http.Request) string {
	switch {
	case v.publicURL != "":
		return v.publicURL
	case r.TLS != nil:
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// listAdvertisedScopes returns the scopes that a client should request from i for server, which may be nil.
// Clients request exactly the advertised scopes, so a challenge lists all of them, not only the missing one.
func (i *issuer) listAdvertisedScopes(server *config.Server) []string {
	scopes := slices.Clone(i.AdvertisedScopes)
	if server != nil {
		scopes = append(scopes, server.AdvertisedScopes...)
	}
	return sortUniqueStrings(scopes)
}

type resourceMetadata struct {
	Resource string   `json:"resource"`
	Name     string   `json:"resource_name,omitempty"`
	Issuers  []string `json:"authorization_servers"`
	Scopes   []string `json:"scopes_supported,omitempty"`
	Methods  []string `json:"bearer_methods_supported"`
}

// ServeMetadata serves a request under MetadataPath. server is the server named by the rest of the path, or nil.
// It responds with 404 if no issuer is configured.
func (v *Verifier) ServeMetadata(w http.ResponseWriter, r *http.Request, server *config.Server) {
	if !v.Enabled() {
		http.NotFound(w, r)
		return
	}
	document := resourceMetadata{
		Resource: v.getBaseURL(r) + v.getDescribedPath(r),
		Name:     "MCP Guardian",
		Scopes:   v.issuers[0].listAdvertisedScopes(server),
		Methods:  []string{"header"},
	}
	for _, issuer := range v.issuers {
		document.Issuers = append(document.Issuers, string(issuer.Issuer))
	}
	if v.gatewayTokens != nil {
		document.Issuers = []string{v.publicURL}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(document) // fails only if the client has disconnected
}
