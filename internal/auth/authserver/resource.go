package authserver

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"mcp-guardian/internal/config"
)

// endpointPath matches the paths of the gateway, of /mcp, and of a server or virtual server. Group 1 is the path
// without the suffix of an HTTP+SSE route. It accepts any ID, so that it discloses none.
var endpointPath = regexp.MustCompile(`^(?:(/mcp/[A-Za-z0-9][A-Za-z0-9._-]{0,63})(?:/sse|/message)?|(/mcp|))$`)

// parseResource returns the canonical path of resource (RFC 8707) under public-url. An empty resource and
// public-url itself give "", which stands for every MCP route.
func (s *Server) parseResource(resource string) (string, error) {
	if resource == "" {
		return "", nil
	}
	public := s.options.Config.PublicURL.Parsed()
	parsed, err := url.Parse(resource)
	if err == nil && config.FormatOrigin(parsed) == config.FormatOrigin(public) && !strings.Contains(resource, "#") {
		path, found := strings.CutPrefix(strings.TrimSuffix(parsed.Path, "/"), strings.TrimSuffix(public.Path, "/"))
		if match := endpointPath.FindStringSubmatch(path); found && match != nil {
			return match[1] + match[2], nil
		}
	}
	return "", newError(codeInvalidTarget, "resource must be %s or the URL of one of its MCP endpoints", s.issuer)
}

// A scopeSettings lists the scope settings of the issuer and of the servers under one resource.
type scopeSettings []config.Scopes

func (s *Server) listScopeSettings(resourcePath string) scopeSettings {
	settings := scopeSettings{s.options.Config.Auth.GetLoginIssuer().Scopes}
	for _, server := range s.listServers(resourcePath) {
		settings = append(settings, server.Scopes)
	}
	return settings
}

// listServers returns the enabled servers that a token for resourcePath covers.
func (s *Server) listServers(resourcePath string) (servers []*config.Server) {
	cfg := s.options.GetActiveConfig()
	serverIDs := cfg.ServerIDs()
	if id, found := strings.CutPrefix(resourcePath, "/mcp/"); found {
		serverIDs = []string{id}
		if virtual := cfg.VirtualServers[id]; virtual != nil {
			serverIDs = virtual.Servers
		}
	}
	for _, id := range serverIDs {
		if server := cfg.Servers[id]; server != nil && server.Enabled {
			servers = append(servers, server)
		}
	}
	return servers
}

// usesTokenExchange reports whether a server under resourcePath gets its credential in exchange for the provider's
// access token.
func (s *Server) usesTokenExchange(resourcePath string) bool {
	return slices.ContainsFunc(s.listServers(resourcePath), func(server *config.Server) bool {
		c := server.Credential
		return c != nil && (c.Type == config.TokenExchange || c.Type == config.OnBehalfOf)
	})
}

// selectAdvertised returns the advertised scopes that the parameter scope names, or all of them if it names none.
// Other scopes are dropped, so that a client cannot make the gateway ask the provider for them.
func (settings scopeSettings) selectAdvertised(scope string) []string {
	var advertised []string
	for _, entry := range settings {
		advertised = append(advertised, entry.AdvertisedScopes...)
	}
	advertised = slices.Compact(slices.Sorted(slices.Values(advertised)))
	if selected := intersectScopes(advertised, strings.Fields(scope)); len(selected) > 0 {
		return selected
	}
	return advertised
}

// addRequired returns requested with the required scopes of each setting whose advertised scopes it includes.
// The two differ at Entra ID, where a request for api://app/read yields the scope read.
func (settings scopeSettings) addRequired(requested []string) []string {
	scopes := slices.Clone(requested)
	for _, entry := range settings {
		if len(intersectScopes(entry.AdvertisedScopes, requested)) == len(entry.AdvertisedScopes) {
			scopes = append(scopes, entry.RequiredScopes...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(scopes)))
}

// intersectScopes returns the items of scopes that are in allowed, in their order.
func intersectScopes(scopes, allowed []string) []string {
	return slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool { return !slices.Contains(allowed, scope) })
}
