package aggregate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// describeEndpoint answers initialize or server/discover with the members' merged capabilities and instructions.
func (x *exchange) describeEndpoint(ctx context.Context) {
	members := x.listAuthorizedMembers()
	sessions, failures := make([]*memberSession, len(members)), make([]*chain.Refusal, len(members))
	x.aggregator.forEachMember(members, func(i int, member *Member) {
		if !x.Caller.IsBanned(ctx, member) {
			x.session.listing.dropStaleDescription(x.Caller, member)
			sessions[i], failures[i] = x.session.listing.openWithinTimeout(ctx, x.Caller, member)
		}
	})
	capabilities := newCapabilitySet()
	var sections []string
	for i, ms := range sessions {
		switch failure := failures[i]; {
		case failure != nil && failure.Outcome != chain.Denied:
			x.session.listing.markMemberMissing(members[i], toolList, failure)
			sections = append(sections, fmt.Sprintf("# %s\n\nUnavailable when this session began. %s", members[i].ID, failure.Message))
		case failure == nil && ms != nil:
			capabilities.addMember(ms, x.session.profile)
			// A concurrent request with another token may have started the handshake.
			text := strings.TrimSpace(ms.description.Get("instructions").Str())
			if text != "" && hasSamePermissions(ms.opener.GetUser(), x.Caller.GetUser()) {
				sections = append(sections, fmt.Sprintf("# %s\n\n%s", members[i].ID, text))
			}
		}
	}

	var result objectBuilder
	result.addMember("capabilities", capabilities.marshalObject())
	if len(sections) > 0 {
		result.addMember("instructions", rawjson.Quote(strings.Join(sections, "\n\n")))
	}
	if x.Message.Method == mcp.Initialize {
		result.addMember("protocolVersion", rawjson.Quote(x.session.profile.version))
		result.addMember("serverInfo", x.aggregator.marshalInfo())
		x.Responder.SetSessionID(x.session.key.id)
	} else {
		versions, _ := json.Marshal(supportedVersions) // strings always encode
		result.addMember("supportedVersions", versions)
		result.addMember("ttlMs", []byte("0"))
		result.addMember("cacheScope", []byte(`"private"`))
		result.addMember("_meta", fmt.Appendf(nil, `{%q:%s}`, metaServerInfo, x.aggregator.marshalInfo()))
	}
	x.sendResult(result)
}

// dropStaleDescription ends a member session whose instructions passed the chain before a reload,
// or with other permissions than those of caller.
func (s *session) dropStaleDescription(caller Caller, member *Member) {
	ms := s.findOpenMember(member)
	if ms == nil || !ms.description.Get("instructions").Exists() {
		return
	}
	if ms.member != member || !hasSamePermissions(ms.opener.GetUser(), caller.GetUser()) {
		s.dropMember(ms)
		caller.EndSession(ms.newChildCall(nil))
	}
}

// hasSamePermissions reports whether two tokens of one user have the same roles, scopes and stable claims.
func hasSamePermissions(a, b *chain.User) bool {
	return slices.Equal(a.Roles, b.Roles) && slices.Equal(a.Scopes, b.Scopes) &&
		maps.Equal(collectStableClaims(a), collectStableClaims(b))
}

// collectStableClaims returns the JSON of each claim of user, except those that change with every token.
func collectStableClaims(user *chain.User) map[string]string {
	stable := map[string]string{}
	claims, err := rawjson.Parse(user.Claims, rawjson.Limits{})
	if err != nil {
		stable[""] = string(user.Claims)
		return stable
	}
	for name, value := range claims.Members() {
		if !slices.Contains([]string{"exp", "iat", "nbf", "jti"}, name.Str()) {
			stable[name.Str()] = string(value.Raw())
		}
	}
	return stable
}

// A capabilitySet is a tree of server capabilities. A node has either children or a value.
type capabilitySet struct {
	children map[string]*capabilitySet
	value    []byte
}

// newCapabilitySet returns the capabilities that hold whatever the members are, because a reload can add any server.
func newCapabilitySet() *capabilitySet {
	const lists = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},"resources":{"listChanged":true}}`
	base, _ := rawjson.Parse([]byte(lists), rawjson.Limits{})
	set := new(capabilitySet)
	set.mergeValue(base)
	return set
}

// addMember merges the capabilities of ms that the endpoint can route to a client with profile.
func (c *capabilitySet) addMember(ms *memberSession, profile clientProfile) {
	paths := [][]string{
		{"completions"}, {"logging"}, {"resources", "subscribe"}, {"extensions", extensionApps}, {"extensions", extensionSkills},
	}
	if ms.isSessionless() == profile.isSessionless() {
		paths = append(paths, []string{"tasks"}, []string{"extensions", extensionTasks})
	}
	for _, path := range paths {
		if value := ms.description.Get("capabilities").Get(path...); value.Exists() {
			node := c
			for _, key := range path {
				node = node.getChild(key)
			}
			node.mergeValue(value)
		}
	}
}

func (c *capabilitySet) getChild(key string) *capabilitySet {
	if c.children == nil {
		c.children = map[string]*capabilitySet{}
	}
	if c.children[key] == nil {
		c.children[key] = new(capabilitySet)
	}
	return c.children[key]
}

// mergeValue adds the members of an object. Of other values, true replaces any, and otherwise the first holds.
func (c *capabilitySet) mergeValue(value rawjson.Value) {
	if value.Kind() != rawjson.Object && (c.value == nil || string(value.Raw()) == "true") {
		c.value = value.Raw()
	}
	for key, child := range value.Members() {
		c.getChild(key.Str()).mergeValue(child)
	}
}

func (c *capabilitySet) marshalObject() []byte {
	if c.children == nil && c.value != nil {
		return c.value
	}
	var object objectBuilder
	for _, key := range slices.Sorted(maps.Keys(c.children)) {
		object.addMember(key, c.children[key].marshalObject())
	}
	return object.closeObject()
}
