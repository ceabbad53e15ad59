package aggregate

import (
	"context"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
)

// A routeTarget is the member that a request resolves to, and the member's own name, URI or task id for it.
type routeTarget struct {
	member   *Member
	path     []string // the location of value in params
	value    string
	bindings []mcp.ParamBinding
	refusal  *chain.Refusal // answers the call if the chain accepts it
}

func (x *exchange) resolveURI(qualified string, path ...string) (routeTarget, *chain.Refusal) {
	serverID, uri := splitURI(qualified)
	member := x.Endpoint.FindMember(serverID)
	if member == nil {
		return routeTarget{}, newInvalidParams("The URI %q names no server of this endpoint. "+
			"Use a URI from resources/list, which has the form %s<server>/<uri>.", truncateText(qualified), resourceScheme)
	}
	return routeTarget{member: member, path: path, value: uri}, nil
}

// resolveName finds the tool or prompt with a qualified name, a shortened name or a unique bare name.
func (x *exchange) resolveName(ctx context.Context, kind *listKind, name string, path ...string) (routeTarget, *chain.Refusal) {
	serverID, ownName, isQualified := strings.Cut(name, nameSeparator)
	if member := x.Endpoint.FindMember(serverID); isQualified && member != nil {
		t := routeTarget{member: member, path: path, value: ownName}
		entry, isListed := x.session.getCatalog(member, kind).findEntry(name)
		if !isListed && x.Caller.IsAuthorized(member) {
			// If the member cannot be listed, the call itself reports why.
			names, failure := x.session.refreshCatalog(ctx, x.Caller, member, kind)
			entry, isListed = names.findEntry(name)
			if !isListed && failure == nil && !isAwaitingGrant(member, kind, names) {
				t.refusal = newUnknownName(kind, name)
			}
		}
		t.bindings = entry.bindings
		return t, nil
	}
	if isQualified {
		// As a bare name, it would send a call for a removed server to any member that lists that name.
		return routeTarget{}, newUnknownName(kind, name)
	}
	members := x.listAuthorizedMembers()
	catalogs := make([]*catalog, len(members))
	for i, member := range members {
		catalogs[i] = x.session.getCatalog(member, kind)
	}
	matches := matchCatalogs(members, catalogs, name, path, false)
	if len(matches) == 0 {
		unlisted := x.refreshCatalogs(ctx, members, kind, catalogs)
		matches = matchCatalogs(members, catalogs, name, path, true)
		if len(matches) == 1 && unlisted != nil && QualifyName(matches[0].member.ID, matches[0].value) != name {
			return routeTarget{}, newInvalidParams("The %s name %q may be ambiguous, because %s failed for the server %s. "+
				"Use the form <server>%s<name>.", kind.noun, truncateText(name), kind.method, unlisted.ID, nameSeparator)
		}
	}
	switch len(matches) {
	case 0:
		return routeTarget{}, newUnknownName(kind, name)
	case 1:
		return matches[0], nil
	}
	candidates := make([]string, len(matches))
	for i, match := range matches {
		candidates[i] = QualifyName(match.member.ID, match.value)
	}
	return routeTarget{}, newInvalidParams("The %s name %q is ambiguous. Use one of: %s.",
		kind.noun, truncateText(name), strings.Join(candidates, ", "))
}

// refreshCatalogs lists members into catalogs, and returns the first whose list is unknown, or nil.
// A failed member keeps its previous catalog, and a list that the policy denies counts as empty.
func (x *exchange) refreshCatalogs(ctx context.Context, members []*Member, kind *listKind, catalogs []*catalog) (unlisted *Member) {
	failures := make([]*chain.Refusal, len(members))
	x.aggregator.forEachMember(members, func(i int, member *Member) {
		catalogs[i], failures[i] = x.session.refreshCatalog(ctx, x.Caller, member, kind)
	})
	for i, failure := range failures {
		if failure != nil && failure.Outcome != chain.Denied && catalogs[i] == nil {
			return members[i]
		}
	}
	return nil
}

// matchCatalogs returns the entries that are listed as name. If there is none and
// acceptsBareName is true, it returns those that have name on their own server.
func matchCatalogs(members []*Member, catalogs []*catalog, name string, path []string, acceptsBareName bool) []routeTarget {
	var listed, bare []routeTarget
	for i, member := range members {
		names := catalogs[i]
		if entry, found := names.findEntry(name); found {
			listed = append(listed, routeTarget{member: member, path: path, value: entry.name, bindings: entry.bindings})
		} else if !acceptsBareName {
			continue
		} else if entry, found := names.findEntry(QualifyName(member.ID, name)); found {
			bare = append(bare, routeTarget{member: member, path: path, value: entry.name, bindings: entry.bindings})
		}
	}
	if len(listed) > 0 {
		return listed
	}
	return bare
}

func newUnknownName(kind *listKind, name string) *chain.Refusal {
	return newInvalidParams("Unknown %s %q. Use a name from %s, which has the form <server>%s<name>.",
		kind.noun, truncateText(name), kind.method, nameSeparator)
}
