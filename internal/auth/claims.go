package auth

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/rawjson"
)

// buildUser maps verified claims to a user.
func (i *issuer) buildUser(claims rawjson.Value, expires time.Time) (*chain.User, *Rejection) {
	subject := claims.Get("sub").Str()
	if subject == "" {
		return nil, newInvalidTokenRejection("the token has no subject", "it needs a string in the claim sub")
	}
	if rejected := i.checkRequiredClaims(claims); rejected != nil {
		return nil, rejected
	}
	roles, rejected := i.extractRoles(claims)
	if rejected != nil {
		return nil, rejected
	}
	scopes := append(getClaimStrings(claims.Get("scope")), getClaimStrings(claims.Get("scp"))...)
	return &chain.User{
		Key:      string(i.Issuer) + "#" + subject, // an issuer URL cannot contain #
		ID:       cmp.Or(i.getUserID(claims), subject),
		Issuer:   string(i.Issuer),
		Subject:  subject,
		ClientID: cmp.Or(claims.Get("client_id").Str(), claims.Get("azp").Str(), claims.Get("appid").Str(), claims.Get("cid").Str()),
		Audience: i.getAudience(claims),
		Roles:    roles,
		Scopes:   sortUniqueStrings(strings.Fields(strings.Join(scopes, " "))),
		Claims:   claims.Raw(),
		Expires:  expires,
	}, nil
}

// checkRequiredClaims returns a rejection unless each claim in required-claims holds one of its values.
func (i *issuer) checkRequiredClaims(claims rawjson.Value) *Rejection {
	for name, expected := range i.RequiredClaims {
		values := getClaimStrings(findClaim(claims, config.ClaimPath{name}))
		if !slices.ContainsFunc(values, func(value string) bool { return slices.Contains(expected, value) }) {
			return &Rejection{
				kind:   unusableClaims,
				Reason: "the account's claim " + name + " does not meet required-claims",
				Detail: fmt.Sprintf("it is %q, expected one of %q", values, expected),
			}
		}
	}
	return nil
}

// getAudience returns the aud claim or, for a token without one, the issuer's fallback claim.
func (i *issuer) getAudience(claims rawjson.Value) []string {
	audience := claims.Get("aud")
	if !audience.Exists() && i.FallbackAudienceClaim != "" {
		audience = claims.Get(i.FallbackAudienceClaim)
	}
	return getClaimStrings(audience)
}

// checkRolesClaim returns a rejection if the issuer has roles claims and claims holds none of them.
func (i *issuer) checkRolesClaim(claims rawjson.Value) *Rejection {
	var names []string
	for _, path := range i.RolesClaims {
		if kind := findClaim(claims, path).Kind(); kind == rawjson.String || kind == rawjson.Array {
			return nil
		}
		names = append(names, strings.Join(path, "."))
	}
	if len(names) == 0 {
		return nil
	}
	return &Rejection{
		kind:   unusableClaims,
		Reason: "the token has no roles claim (" + strings.Join(names, ", ") + "), so the user's roles are unknown",
		Detail: "no rule with only-roles applies to it. Add the claim at the issuer, correct roles-claim, " +
			"or write roles-claims: [] if the issuer grants no roles",
	}
}

// CheckRolesClaim returns a rejection if the token of user, which v has accepted, lacks its issuer's roles claims.
func (v *Verifier) CheckRolesClaim(user *chain.User) *Rejection {
	claims, _ := rawjson.Parse(user.Claims, rawjson.Limits{}) // parseAndVerify has parsed the same bytes
	return v.findIssuer(user.Issuer).checkRolesClaim(claims)
}

// getUserID returns the value of user-claim. It returns "" for an email address with email_verified false, because
// the user can set that to any value.
func (i *issuer) getUserID(claims rawjson.Value) string {
	verified := claims.Get("email_verified")
	if i.UserClaim == "email" && (string(verified.Raw()) == "false" || verified.EqualsString("false")) {
		return ""
	}
	return findClaim(claims, config.ClaimPath{i.UserClaim}).Str()
}

func (i *issuer) extractRoles(claims rawjson.Value) ([]string, *Rejection) {
	var roles []string
	for _, path := range i.RolesClaims {
		claim := findClaim(claims, path)
		if !claim.Exists() && isClaimOverage(claims, path[0]) {
			return nil, &Rejection{
				kind:   unusableClaims,
				Reason: "the issuer left the user's " + path[0] + " out of the token because there are too many, so the roles are unknown",
				Detail: "have it send only the groups assigned to the application, or use application roles",
			}
		}
		for _, value := range getClaimStrings(claim) {
			if mapped, ok := i.RoleMap[value]; ok {
				roles = append(roles, mapped...)
			} else if !i.OnlyMappedRoles {
				roles = append(roles, value)
			}
		}
	}
	if i.RequireRolesClaim {
		return sortUniqueStrings(roles), i.checkRolesClaim(claims)
	}
	return sortUniqueStrings(roles), nil
}

// isClaimOverage reports whether the token references the claim name instead of containing it, as Entra ID tokens
// do for more than 200 groups.
func isClaimOverage(claims rawjson.Value, name string) bool {
	return claims.Get("_claim_names", name).Exists() || name == "groups" && claims.Get("hasgroups").Exists()
}

// findClaim returns the claim at path. A single element with dots is first tried as a claim name (Auth0 uses
// URLs), then as a dot-separated path.
func findClaim(claims rawjson.Value, path config.ClaimPath) rawjson.Value {
	if claim := claims.Get(path...); claim.Exists() || len(path) > 1 {
		return claim
	}
	return claims.Get(strings.Split(path[0], ".")...)
}

// getClaimStrings returns the non-empty strings of a claim that is a string or an array.
func getClaimStrings(claim rawjson.Value) []string {
	list := []string{claim.Str()}
	for item := range claim.Elements() {
		list = append(list, item.Str())
	}
	return slices.DeleteFunc(list, func(text string) bool { return text == "" })
}

func sortUniqueStrings(list []string) []string {
	slices.Sort(list)
	return slices.Clip(slices.Compact(list))
}
