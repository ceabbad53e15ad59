package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Auth configures the authentication of callers.
type Auth struct {
	Pos
	OIDC              []*OIDC `yaml:"oidc" doc:"The issuer whose tokens are accepted, or a list of them. Clients sign in with the first."`
	InsecureAnonymous bool    `yaml:"insecure-anonymous" doc:"Lets the gateway listen beyond loopback with no issuer, open to anyone who can reach it."`

	AuthorizationServer AuthorizationServer `yaml:"authorization-server" doc:"Lets MCP clients sign in at the gateway, for an issuer that cannot register them."`
	BrowserSession      BrowserSession      `yaml:"browser-session" doc:"The sessions of the console and of /connect."`
}

// OIDC is one issuer of access tokens.
type OIDC struct {
	Pos
	Issuer   URL      `yaml:"issuer" doc:"The issuer, exactly as in the tokens' iss claim."`
	Audience []string `yaml:"audience" doc:"A token's aud claim must name one of these or, with public-url, the URL of the gateway or of the endpoint."`
	Scopes
	LoginClient

	FallbackAudienceClaim string `yaml:"fallback-audience-claim" doc:"The claim that is compared with audience when a token has no aud, such as Cognito's client_id."`
	AllowAtHash           bool   `yaml:"allow-at-hash" doc:"Accepts tokens with the claim at_hash, which otherwise marks an ID token. Dex needs it."`

	RequiredClaims map[string][]string `yaml:"required-claims" doc:"Claims that must hold one of the given values, such as Google's hd, for an issuer that strangers use too."`

	UserClaim         string              `yaml:"user-claim" default:"sub" doc:"The claim shown as userId."`
	RolesClaim        ClaimPath           `yaml:"roles-claim" doc:"The claim that holds roles: a name, or the segments of a path. By default, roles."`
	RolesClaims       []ClaimPath         `yaml:"roles-claims" doc:"Several such claims."`
	RoleMap           map[string][]string `yaml:"role-map" doc:"The roles that a value of those claims, such as a group's ID, stands for."`
	OnlyMappedRoles   bool                `yaml:"only-mapped-roles" doc:"Drops the values that role-map does not name."`
	RequireRolesClaim bool                `yaml:"require-roles-claim" doc:"Refuses a token that has none of the roles claims."`

	JWKSURL      URL           `yaml:"jwks-url" doc:"Where the signing keys are. By default the issuer's discovery document says."`
	KeyRefresh   time.Duration `yaml:"key-refresh" default:"5m" doc:"The time between fetches of the keys, and so how long a withdrawn key can still work."`
	MaxKeyAge    time.Duration `yaml:"max-key-age" default:"24h" doc:"How long known keys go on working while the issuer is down."`
	TLS          *ClientTLS    `yaml:"tls" doc:"The TLS settings for connections to the issuer."`
	InsecureHTTP bool          `yaml:"insecure-http" doc:"Allows keys to be fetched over plain HTTP from another machine."`
}

// A ClaimPath is the sequence of keys to a nested claim.
type ClaimPath []string

// Scopes are the OAuth scopes that an issuer's tokens, or a server's callers, need.
type Scopes struct {
	RequiredScopes   []string `yaml:"required-scopes" doc:"A token needs all of these scopes."`
	AdvertisedScopes []string `yaml:"advertised-scopes" doc:"The scopes that clients are told to ask for. By default, the required ones."`
}

// ServerAuth holds the per-server authentication settings.
type ServerAuth struct {
	Audience []string `yaml:"audience" doc:"Replaces the issuer's audience for this server."`
	Scopes
	Credential      *Credential `yaml:"credential" doc:"How the gateway gets a token for this server."`
	IdentityHeaders bool        `yaml:"identity-headers" doc:"Tells the server the verified user and roles, in X-Guardian-* headers."`
}

// NeedsSignIn reports whether the settings assume a verified caller.
func (s *ServerAuth) NeedsSignIn() bool {
	return len(s.Audience) > 0 || len(s.RequiredScopes) > 0 || s.IdentityHeaders || s.Credential.IsPerUser()
}

// Validate implements Validator.
func (a *Auth) Validate() error {
	if a.Has("oidc") && len(a.OIDC) == 0 {
		return a.At("oidc").Errorf("oidc names no issuer; add one or remove it")
	}
	if a.InsecureAnonymous && len(a.OIDC) > 0 {
		return a.At("insecure-anonymous").Errorf("with oidc every caller needs a token; remove insecure-anonymous")
	}
	for i, o := range a.OIDC {
		if slices.ContainsFunc(a.OIDC[:i], func(earlier *OIDC) bool { return earlier.Issuer == o.Issuer }) {
			return o.At("issuer").Errorf("this issuer is listed twice; list it once, with all of its audiences")
		}
	}
	return nil
}

// CrossCheck implements CrossChecker.
func (a *Auth) CrossCheck(c *Config) error {
	hasIssuer := len(a.OIDC) > 0
	if !hasIssuer && !a.InsecureAnonymous && !IsLoopbackHost(c.Listen) {
		return c.At("listen").Errorf("other machines can reach %s, and nobody would have to sign in; "+
			"configure auth.oidc, listen on 127.0.0.1, or set auth.insecure-anonymous: true", c.Listen)
	}
	for _, o := range a.OIDC {
		if !hasOnlyNonEmptyItems(o.Audience) && (o.Has("audience") || c.PublicURL == "") {
			return o.At("audience").Errorf("oidc needs audience, the aud claim of tokens meant for the gateway, " +
				"or public-url if that claim is the endpoint's URL; otherwise a token for any application would be accepted")
		}
	}
	for _, id := range c.ServerIDs() {
		if err := c.Servers[id].checkAuth(hasIssuer); err != nil {
			return err
		}
	}
	for i, origin := range c.AllowedOrigins {
		u, err := url.Parse(origin)
		if err != nil || u.Scheme == "" || u.Host == "" || strings.Trim(u.Path, "/") != "" || strings.ContainsAny(origin, "*?#@") {
			return c.At("allowed-origins").Errorf("%q is not an origin; name each one in full and without a path, as in https://app.example.com", origin)
		}
		c.AllowedOrigins[i] = FormatOrigin(u)
	}
	return a.checkLogin(c)
}

// FormatOrigin returns the origin of u as a browser sends it.
func FormatOrigin(u *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

func (s *Server) checkAuth(hasIssuer bool) error {
	for _, key := range []string{"audience", "required-scopes", "advertised-scopes", "identity-headers"} {
		if !hasIssuer && s.Has(key) && (key != "identity-headers" || s.IdentityHeaders) {
			return s.At(key).Errorf("%s needs callers to sign in; configure auth.oidc", key)
		}
	}
	if s.Has("audience") && !hasOnlyNonEmptyItems(s.Audience) {
		return s.At("audience").Errorf("audience is empty; name one or remove it")
	}
	if err := s.normalizeScopes(s.Pos); err != nil {
		return err
	}
	if s.URL == "" && s.Has("identity-headers") {
		return s.rejectKeys("url", "identity-headers")
	}
	if s.Credential == nil {
		return nil
	}
	if !hasIssuer && s.Credential.IsPerUser() {
		// Anonymous callers are one user, and would share sessions opened with each other's tokens.
		return s.Credential.At("type").Errorf("%s gives each user their own token, so callers must sign in; configure auth.oidc", s.Credential.Type)
	}
	for name := range s.Headers {
		if strings.EqualFold(name, s.Credential.Header) {
			return s.At("headers").Errorf("both headers and credential set %s; remove one", name)
		}
	}
	return nil
}

// hasOnlyNonEmptyItems reports whether list has at least one item and no empty one, such as an unset variable
// yields.
func hasOnlyNonEmptyItems(list []string) bool { return len(list) > 0 && !slices.Contains(list, "") }

// Validate implements Validator.
func (o *OIDC) Validate() error {
	issuer := o.Issuer.Parsed()
	switch {
	case o.Issuer == "":
		return o.At("issuer").Errorf("oidc needs issuer, the iss claim of your provider's tokens")
	case issuer.User != nil || strings.ContainsAny(string(o.Issuer), "?# ") || strings.Contains(issuer.Path, "/.well-known/"):
		return o.At("issuer").Errorf("write the issuer as in the tokens' iss claim, with no user, query or /.well-known/ part")
	case o.RequireRolesClaim && o.Has("roles-claims") && len(o.RolesClaims) == 0:
		return o.At("require-roles-claim").Errorf("require-roles-claim needs a claim, but roles-claims is empty")
	case o.Has("roles-claim") && o.Has("roles-claims"):
		return o.At("roles-claims").Errorf("write roles-claim or roles-claims, not both")
	case o.OnlyMappedRoles && len(o.RoleMap) == 0:
		return o.At("only-mapped-roles").Errorf("only-mapped-roles needs a role-map; for no roles at all, write roles-claims: []")
	case o.KeyRefresh < time.Second || o.KeyRefresh > o.MaxKeyAge:
		return o.At("key-refresh").Errorf("key-refresh must lie between 1s and max-key-age, which is %v", o.MaxKeyAge)
	case o.Has("roles-claim"):
		o.RolesClaims = []ClaimPath{o.RolesClaim}
	case !o.Has("roles-claims"):
		o.RolesClaims = []ClaimPath{{"roles"}}
	}
	if err := o.checkClaims(); err != nil {
		return err
	}
	if err := o.normalizeScopes(o.Pos); err != nil {
		return err
	}
	if err := o.checkLoginClient(); err != nil {
		return err
	}
	if o.JWKSURL != "" {
		return checkSecureTransport(o.At("jwks-url"), o.JWKSURL, o.InsecureHTTP)
	}
	return checkSecureTransport(o.At("issuer"), o.Issuer, o.InsecureHTTP)
}

// checkClaims rejects an empty name in RolesClaims and an empty value in RequiredClaims.
func (o *OIDC) checkClaims() error {
	for _, path := range o.RolesClaims {
		if !hasOnlyNonEmptyItems(path) {
			return o.Errorf("a roles claim has no name; write one such as roles or [realm_access, roles]")
		}
	}
	for name, values := range o.RequiredClaims {
		if !hasOnlyNonEmptyItems(values) {
			return o.At("required-claims").Errorf("the required claim %q has no value or an empty one", name)
		}
	}
	return nil
}

// IsSecureTransport reports whether u uses HTTPS or a loopback host.
func (u URL) IsSecureTransport() bool {
	parsed := u.Parsed()
	return parsed.Scheme == "https" || IsLoopbackHost(parsed.Host)
}

func checkSecureTransport(at Pos, u URL, insecure bool) error {
	if insecure || u.IsSecureTransport() {
		return nil
	}
	return at.Errorf("%s uses plain HTTP to a non-loopback host, so its responses can be forged; use https://, or set insecure-http: true beside it", u.Redacted())
}

// scopeName is the scope-token of RFC 6749, section 3.3.
var scopeName = regexp.MustCompile(`^[!#-\[\]-~]+$`)

// normalizeScopes splits space-separated scope strings and validates each scope. AdvertisedScopes defaults to
// RequiredScopes.
func (s *Scopes) normalizeScopes(at Pos) error {
	for key, list := range map[string]*[]string{"required-scopes": &s.RequiredScopes, "advertised-scopes": &s.AdvertisedScopes} {
		if err := normalizeScopeList(at, key, list); err != nil {
			return err
		}
	}
	if !at.Has("advertised-scopes") {
		s.AdvertisedScopes = s.RequiredScopes
	}
	return nil
}

// normalizeScopeList splits the space-separated strings of list, the value of key, and validates each scope.
func normalizeScopeList(at Pos, key string, list *[]string) error {
	blank := slices.Contains(*list, "")
	*list = strings.Fields(strings.Join(*list, " "))
	if blank || slices.ContainsFunc(*list, func(scope string) bool { return !scopeName.MatchString(scope) || strings.HasSuffix(scope, ",") }) {
		return at.At(key).Errorf("%s holds something that is not a scope; write a list such as [mcp, db:read]", key)
	}
	return nil
}
