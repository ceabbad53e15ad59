package config

import (
	"maps"
	"slices"
)

// VirtualServer is a named subset of the servers, which is served as one server at /mcp/<id>.
type VirtualServer struct {
	Pos
	Servers    []string `yaml:"servers" doc:"The ids of its members."`
	ToolSearch bool     `yaml:"tool-search" doc:"Lists only search_tools and call_tool, instead of every tool."`
}

// Validate implements Validator.
func (v *VirtualServer) Validate() error {
	if len(v.Servers) == 0 {
		return v.Errorf("a virtual server needs servers, the ids of its members, as in servers: [db, files]")
	}
	return nil
}

// CrossCheck implements CrossChecker.
func (v *VirtualServer) CrossCheck(c *Config) error {
	for i, id := range v.Servers {
		if _, err := c.FindServer(id); err != nil {
			return v.At("servers").Errorf("%v", err)
		}
		if slices.Contains(v.Servers[:i], id) {
			return v.At("servers").Errorf("the server %q is listed twice", id)
		}
	}
	return nil
}

// checkVirtualServerIDs refuses an id that cannot be routed at /mcp/<id>.
func (c *Config) checkVirtualServerIDs() error {
	for _, id := range slices.Sorted(maps.Keys(c.VirtualServers)) {
		switch v := c.VirtualServers[id]; {
		case !serverID.MatchString(id):
			return v.Errorf("the virtual server id %q is part of a URL; use up to 64 letters, digits, '.', '_' and '-'", id)
		case id == "health" || c.Servers[id] != nil:
			return v.Errorf("the path /mcp/%s is already in use; choose another id for the virtual server", id)
		}
	}
	return nil
}
