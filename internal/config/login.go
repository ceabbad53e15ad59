package config

import (
	"slices"
	"strings"
	"time"
)

// LoginClient is the gateway's own client at an issuer, with which users sign in from a browser.
type LoginClient struct {
	ClientID        string            `yaml:"client-id" doc:"The gateway's client at the issuer, with the redirect URI <public-url>/oauth/callback. It enables browser sign-in."`
	ClientSecret    Secret            `yaml:"client-secret" doc:"The secret of that client, unless it is a public one."`
	LoginScopes     []string          `yaml:"login-scopes" doc:"The scopes of a browser sign-in, besides openid. By default profile, email, offline_access and the advertised scopes."`
	LoginParameters map[string]string `yaml:"login-parameters" doc:"Further parameters of the authorization request, such as Google's access_type."`
}

// BrowserSession configures the sessions of the console and of /connect.
type BrowserSession struct {
	Pos
	Lifetime        time.Duration `yaml:"lifetime" default:"12h" doc:"The time after which a user signs in again."`
	RecheckInterval time.Duration `yaml:"recheck-interval" default:"5m" doc:"How long a session is used before the issuer is asked for the user's roles again."`
}

// Validate implements Validator.
func (s *BrowserSession) Validate() error {
	if s.RecheckInterval < time.Second || s.RecheckInterval > s.Lifetime {
		return s.At("recheck-interval").Errorf("recheck-interval must lie between 1s and lifetime, which is %v", s.Lifetime)
	}
	return nil
}

// GetLoginIssuer returns the issuer at which browsers sign in, or nil if browser sign-in is not configured.
func (a *Auth) GetLoginIssuer() *OIDC {
	if len(a.OIDC) == 0 || a.OIDC[0].ClientID == "" {
		return nil
	}
	return a.OIDC[0]
}

// checkLoginClient validates the LoginClient of o, and splits space-separated scopes.
func (o *OIDC) checkLoginClient() error {
	for _, key := range []string{"client-id", "client-secret", "login-scopes", "login-parameters"} {
		if o.Has(key) && o.ClientID == "" {
			return o.At(key).Errorf("browser sign-in needs client-id, the ID of the gateway's client at the issuer")
		}
	}
	if o.Has("client-secret") && o.ClientSecret == "" {
		return o.At("client-secret").Errorf("client-secret is empty; set it, or remove it for a public client")
	}
	for _, name := range []string{
		"client_id", "client_secret", "code_challenge", "code_challenge_method", "nonce", "redirect_uri",
		"response_mode", "response_type", "scope", "state",
	} {
		if _, found := o.LoginParameters[name]; found {
			return o.At("login-parameters").Errorf("the gateway sets the parameter %s; remove it from login-parameters", name)
		}
	}
	return normalizeScopeList(o.Pos, "login-scopes", &o.LoginScopes)
}

// checkLogin checks browser sign-in against the rest of c.
func (a *Auth) checkLogin(c *Config) error {
	for i, o := range a.OIDC {
		switch {
		case o.ClientID == "":
		case i > 0:
			return o.At("client-id").Errorf("browsers sign in with the first issuer; list this one first, or remove client-id")
		case c.PublicURL == "":
			return o.At("client-id").Errorf("client-id needs public-url, because the issuer redirects to <public-url>/oauth/callback")
		case !c.PublicURL.IsSecureTransport():
			return c.At("public-url").Errorf("browser sign-in sets cookies, so public-url must use https:// or a loopback host")
		}
	}
	for _, id := range c.ServerIDs() {
		if credential := c.Servers[id].Credential; credential.IsOAuth() && a.GetLoginIssuer() == nil {
			return credential.At("type").Errorf("users connect an oauth server at /connect, which needs public-url and auth.oidc.client-id")
		}
	}
	return c.Admin.checkLogin(c)
}

func (a *Admin) checkLogin(c *Config) error {
	if a.PublicURL != "" {
		if c.Auth.GetLoginIssuer() == nil {
			return a.At("public-url").Errorf("admin.public-url is used only by browser sign-in; set auth.oidc.client-id or remove it")
		}
		if !a.PublicURL.IsSecureTransport() || strings.ContainsAny(string(a.PublicURL), "?#@") {
			return a.At("public-url").Errorf("admin.public-url must use https:// or a loopback host, with no user, query or fragment")
		}
	}
	if !a.Has("audience") {
		return nil
	}
	if len(c.Auth.OIDC) == 0 || !hasOnlyNonEmptyItems(a.Audience) {
		return a.At("audience").Errorf("admin.audience needs auth.oidc and at least one non-empty name")
	}
	var clientAudiences []string
	for _, o := range c.Auth.OIDC {
		clientAudiences = append(clientAudiences, o.Audience...)
	}
	for _, server := range c.Servers {
		clientAudiences = append(clientAudiences, server.Audience...)
	}
	for _, audience := range a.Audience {
		if slices.Contains(clientAudiences, audience) {
			return a.At("audience").Errorf("MCP clients hold tokens for the audience %q; give the admin API its own", audience)
		}
	}
	return nil
}
