package auth

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
)

// MergeAdvertisedScopes returns the settings for the metadata and challenges of an endpoint
// over members. They advertise the scopes of all members, so that one sign-in covers them.
func MergeAdvertisedScopes(members []*config.Server) *config.Server {
	merged := new(config.Server)
	for _, member := range members {
		merged.AdvertisedScopes = append(merged.AdvertisedScopes, member.AdvertisedScopes...)
	}
	return merged
}

// AuthenticateEndpointRequest is AuthenticateRequest for the aggregated endpoint at path.
// It accepts a token that is valid for at least one of members.
func (v *Verifier) AuthenticateEndpointRequest(r *http.Request, path string, members []*config.Server) (*chain.User, *chain.Refusal) {
	if !v.Enabled() {
		return v.anonymous, nil // IsAuthorizedForMember refuses each member that needs sign-in
	}
	var t *verifiedToken
	raw, rejected := extractToken(r)
	if rejected == nil {
		t, rejected = v.getVerifiedToken(r.Context(), raw)
	}
	if rejected == nil {
		rejected = v.checkAnyMember(t, path, members)
	}
	switch {
	case rejected == nil:
		return t.user, nil
	case rejected.kind == missingScope:
		return t.user, v.buildRefusal(r, MergeAdvertisedScopes(members), rejected)
	}
	return nil, v.buildRefusal(r, MergeAdvertisedScopes(members), rejected)
}

// checkAnyMember returns nil if t is valid for one of members. It prefers the rejection for a missing scope.
func (v *Verifier) checkAnyMember(t *verifiedToken, path string, members []*config.Server) (first *Rejection) {
	if len(members) == 0 {
		return v.checkMember(t.issuer, t.user, path, new(config.Server))
	}
	for _, member := range members {
		rejected := v.checkMember(t.issuer, t.user, path, member)
		if rejected == nil {
			return nil
		}
		if first = cmp.Or(first, rejected); first.kind != missingScope && rejected.kind == missingScope {
			first = rejected
		}
	}
	return first
}

// IsAuthorizedForMember is IsAuthorizedForServer for a call on the aggregated endpoint at path, or with "" on none.
func (v *Verifier) IsAuthorizedForMember(user *chain.User, path string, member *config.Server) bool {
	if i := v.findIssuer(user.Issuer); i != nil && path != "" {
		return v.checkMember(i, user, path, member) == nil
	}
	return v.IsAuthorizedForServer(user, member)
}

// checkMember also accepts the endpoint's URL as an audience, unless member has an audience of its own.
func (v *Verifier) checkMember(i *issuer, user *chain.User, path string, member *config.Server) *Rejection {
	isEndpointURL := func(audience string) bool {
		base, found := strings.CutSuffix(strings.TrimSuffix(audience, "/"), path)
		return found && slices.Contains(v.publicURLs, base)
	}
	if user.Resource != "" {
		isCovered := isEndpointURL(user.Resource) || v.isResourceURL(user.Resource, nil)
		return cmp.Or(checkGatewayAudience(user, member, isCovered), checkScopes(i, user, member))
	}
	if len(member.Audience) == 0 && slices.ContainsFunc(user.Audience, isEndpointURL) {
		return checkScopes(i, user, member)
	}
	return v.checkAudienceAndScopes(i, user, member)
}
