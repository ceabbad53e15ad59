package config

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Server is one MCP server behind the gateway.
type Server struct {
	Pos
	ID      string `yaml:"-"`
	Name    string `yaml:"name" doc:"A display name."`
	Enabled bool   `yaml:"enabled" default:"true" doc:"A disabled server answers 404."`

	URL            URL               `yaml:"url" doc:"The server's endpoint, or its base address."`
	Transport      Transport         `yaml:"transport" doc:"The transport of url. By default it is detected."`
	Headers        map[string]Secret `yaml:"headers" doc:"Headers for every request to the server."`
	TLS            *ClientTLS        `yaml:"tls" doc:"The CA and client certificate for TLS connections to the server."`
	HealthCheckURL URL               `yaml:"health-check-url" doc:"Polled with GET. While it fails, calls fail at once."`
	HealthInterval time.Duration     `yaml:"health-check-interval" default:"10s" doc:"The time between health checks."`

	ConnectionIdleTimeout time.Duration `yaml:"connection-idle-timeout" default:"1500ms" doc:"How long an idle HTTP connection is reused. It must be below the server's own timeout. A shorter Keep-Alive hint lowers it."`

	Command      []string          `yaml:"command" doc:"The program and arguments of a stdio server."`
	Dir          Path              `yaml:"dir" default:"." doc:"The directory that the command runs in."`
	Env          map[string]Secret `yaml:"env" doc:"The command's environment, besides PATH, HOME and the like."`
	User         string            `yaml:"user" doc:"The account that the command runs as."`
	ForwardRoots bool              `yaml:"forward-roots" doc:"Lets clients give the command their roots."`
	Isolation    Isolation         `yaml:"isolation" default:"session" doc:"Which callers share a process or upstream stream."`
	IdleTimeout  time.Duration     `yaml:"idle-timeout" default:"10m" doc:"How long an unused process or upstream stream is kept."`

	ServerAuth
	ServerPolicy
	ServerDLP
	ServerAudit
	ServerControls
}

// Transport is the MCP transport of an upstream server.
type Transport string

// The transports. With the zero value the gateway detects the transport.
const (
	Streamable Transport = "streamable-http"
	SSE        Transport = "sse"
	Stdio      Transport = "stdio"
)

// Choices implements Enum.
func (Transport) Choices() []string { return []string{string(Streamable), string(SSE), string(Stdio)} }

// Validate implements Validator.
func (s *Server) Validate() error {
	switch {
	case s.URL == "" && len(s.Command) == 0:
		return s.Errorf("a server needs url or command")
	case s.URL != "" && len(s.Command) > 0:
		return s.At("command").Errorf("a server has url or command, not both")
	}
	if err := s.validateCredentialTarget(); err != nil {
		return err
	}
	if s.URL == "" {
		return s.validateCommand()
	}
	if err := s.rejectKeys("command", "dir", "env", "user", "forward-roots"); err != nil {
		return err
	}
	if err := checkHeaders(s.Pos, s.Headers); err != nil {
		return err
	}
	switch path := strings.TrimSuffix(s.URL.Parsed().Path, "/"); {
	case s.Transport == Stdio:
		return s.At("transport").Errorf("a stdio server has a command, not a url")
	case s.Transport != "" || path == "":
	case strings.HasSuffix(path, "/sse"):
		s.Transport = SSE
	default:
		s.Transport = Streamable
	}
	return s.validateIsolation()
}

func (s *Server) validateCommand() error {
	if s.Transport != "" && s.Transport != Stdio {
		return s.At("transport").Errorf("a server with a command uses the stdio transport; remove transport")
	}
	if _, err := os.Stat(s.Command[0]); err != nil && len(s.Command) == 1 && strings.Contains(s.Command[0], " ") {
		return s.At("command").Errorf("write each word of the command as an item, as in [npx, -y, some-server]; no shell splits it")
	}
	s.Transport = Stdio
	if err := s.validateIsolation(); err != nil {
		return err
	}
	return s.rejectKeys("url", "headers", "tls", "connection-idle-timeout")
}

// rejectKeys returns an error if any of keys is present. They apply only together with requiredKey, which is absent.
func (s *Server) rejectKeys(requiredKey string, keys ...string) error {
	for _, key := range keys {
		if s.Has(key) {
			return s.At(key).Errorf("%s applies only to a server with a %s; remove it", key, requiredKey)
		}
	}
	return nil
}

var serverID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// ServerIDs returns the ids of all servers, sorted.
func (c *Config) ServerIDs() []string { return slices.Sorted(maps.Keys(c.Servers)) }

// FindServer returns the server with an id, or an error that suggests one.
func (c *Config) FindServer(id string) (*Server, error) {
	if s := c.Servers[id]; s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("there is no server %q; %s", id, SuggestName(id, c.ServerIDs()))
}

func (c *Config) assignServerIDs() error {
	for _, id := range c.ServerIDs() {
		s := c.Servers[id]
		switch s.ID = id; {
		case !serverID.MatchString(id):
			return s.Errorf("the server id %q is part of a URL; use up to 64 letters, digits, '.', '_' and '-'", id)
		case id == "health":
			return s.Errorf("the id \"health\" is taken by GET /mcp/health; choose another")
		}
	}
	return nil
}
