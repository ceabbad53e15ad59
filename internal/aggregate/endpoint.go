package aggregate

import (
	"slices"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/upstream"
)

// RootPath is the path of the endpoint over all servers.
const RootPath = "/mcp"

// A Member is one enabled server of an endpoint.
type Member struct {
	*config.Server
	// connection is replaced by a reload only if the server's connection settings change.
	connection *upstream.Server
}

// An Endpoint is a set of members that is served as one server. It never changes.
type Endpoint struct {
	Path       string
	Members    []*Member        // sorted by id
	Servers    []*config.Server // the settings of Members
	ToolSearch bool

	membersByID map[string]*Member
}

// BuildEndpoints returns RootPath and the virtual servers of cfg, by path. findServer
// returns the connection of an enabled server, and nil for a disabled one.
func BuildEndpoints(cfg *config.Config, findServer func(id string) *upstream.Server) map[string]*Endpoint {
	endpoints := map[string]*Endpoint{}
	addEndpoint := func(path string, serverIDs []string, toolSearch bool) {
		e := &Endpoint{Path: path, ToolSearch: toolSearch, membersByID: map[string]*Member{}}
		for _, id := range slices.Sorted(slices.Values(serverIDs)) {
			if connection := findServer(id); connection != nil {
				e.membersByID[id] = &Member{cfg.Servers[id], connection}
				e.Servers = append(e.Servers, cfg.Servers[id])
				e.Members = append(e.Members, e.membersByID[id])
			}
		}
		endpoints[path] = e
	}
	addEndpoint(RootPath, cfg.ServerIDs(), false)
	for id, virtual := range cfg.VirtualServers {
		addEndpoint(RootPath+"/"+id, virtual.Servers, virtual.ToolSearch)
	}
	return endpoints
}

// FindMember returns the member with this id, or nil. e may be nil.
func (e *Endpoint) FindMember(id string) *Member {
	if e == nil {
		return nil
	}
	return e.membersByID[id]
}
