// Package config turns the YAML configuration into validated structs.
//
// A field's yaml tag is its key, its default tag is its value when the key is
// absent, and its doc tag describes it to editors.
package config

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"mcp-guardian/internal/seal"
)

// DefaultFile is the file that commands read when none is named.
const DefaultFile = "guardian.yaml"

// CommandLine is the path of a configuration that was made from flags.
const CommandLine = "(command line)"

// Config is everything under the key guardian.
type Config struct {
	Pos
	Listen         string                    `yaml:"listen" default:"127.0.0.1:8080" doc:"The address that MCP clients connect to."`
	TLS            *ListenerTLS              `yaml:"tls" doc:"Serves MCP clients over HTTPS."`
	PublicURL      URL                       `yaml:"public-url" doc:"The gateway's address as clients know it, behind a load balancer or a path prefix."`
	AllowedOrigins []string                  `yaml:"allowed-origins" doc:"The web origins whose pages may call the gateway."`
	TrustedProxies []Network                 `yaml:"trusted-proxies" doc:"The proxies whose X-Forwarded-For names the client."`
	Admin          Admin                     `yaml:"admin" doc:"The listener of the console, the admin API, metrics and readiness."`
	DataDir        Path                      `yaml:"data-dir" doc:"Where the audit log and the keys are kept."`
	Keys           []Secret                  `yaml:"keys" doc:"Secret keys, the newest first. By default one is made in data-dir."`
	Servers        map[string]*Server        `yaml:"servers" doc:"The MCP servers, by the id in their URL."`
	VirtualServers map[string]*VirtualServer `yaml:"virtual-servers" doc:"Subsets of the servers, each served as one server at /mcp/<id>."`
	Auth           Auth                      `yaml:"auth" doc:"How callers are verified."`
	Policy         Policy                    `yaml:"policy" doc:"The rules that decide each request."`
	DLP            DLP                       `yaml:"dlp" doc:"What is redacted, and how."`
	Audit          Audit                     `yaml:"audit" doc:"Where audit records go."`
	Limits         Limits                    `yaml:"limits" doc:"Bounds on sizes, times and counts."`
	Controls

	files []string
}

// Admin configures the admin listener.
type Admin struct {
	Pos
	Listen string       `yaml:"listen" default:"127.0.0.1:8081" doc:"The address of the admin listener."`
	TLS    *ListenerTLS `yaml:"tls" doc:"Serves the admin listener over HTTPS."`
	Roles  []string     `yaml:"roles" doc:"The roles whose OIDC tokens are accepted besides the admin token."`

	Audience  []string `yaml:"audience" doc:"The aud claim of access tokens for the admin API. With it or auth.oidc.client-id, an MCP client's token is refused."`
	PublicURL URL      `yaml:"public-url" doc:"The console's address in a browser, to which sign-in returns. By default, the listener's own."`
	TraceURL  URL      `yaml:"trace-url" doc:"Where a trace is shown, with {traceId} in the place of its ID."`
}

// Validate implements Validator.
func (a *Admin) Validate() error {
	if a.TraceURL != "" && !strings.Contains(string(a.TraceURL), "{traceId}") {
		return a.At("trace-url").Errorf("trace-url needs {traceId} where the ID goes, as in https://jaeger.example.com/trace/{traceId}")
	}
	return nil
}

// File is a whole configuration file.
type File struct {
	Guardian *Config `yaml:"guardian" doc:"The configuration of MCP Guardian."`
}

// Load reads a configuration file. Its error joins one *Error for each problem in the file.
func Load(path string) (*Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse reads a configuration as if it were in the file at path.
func Parse(path string, data []byte) (*Config, error) {
	var file File
	d := decoder{file: path, expand: true, files: []string{path}}
	if err := d.decodeDocument(data, &file); err != nil {
		return nil, err
	}
	if file.Guardian == nil {
		return nil, Pos{File: path, Line: 1}.Errorf("the file is empty; it starts with \"guardian:\", and \"mcp-guardian init\" writes one")
	}
	file.Guardian.files = d.files
	for _, c := range d.crossCheckers {
		d.errors.Add(c.CrossCheck(file.Guardian))
	}
	if err := d.errors.Join(); err != nil {
		return nil, err
	}
	return file.Guardian, nil
}

// Validate implements Validator.
func (c *Config) Validate() error {
	if err := checkAddress(c.At("listen"), c.Listen); err != nil {
		return err
	}
	if err := checkAddress(c.Admin.At("listen"), c.Admin.Listen); err != nil {
		return err
	}
	for _, key := range c.Keys {
		if len(key) < seal.MinKeyLength {
			return c.At("keys").Errorf("a key needs at least %d characters; make one with \"openssl rand -base64 32\"", seal.MinKeyLength)
		}
	}
	if c.DataDir == "" {
		dir, err := getStateDirectory()
		if err != nil {
			return c.Errorf("set data-dir, because there is no default: %v", err)
		}
		name := strings.NewReplacer(":", "-", "[", "", "]", "").Replace(c.Listen)
		c.DataDir = Path(filepath.Join(dir, "mcp-guardian", name))
	}
	if err := c.checkVirtualServerIDs(); err != nil {
		return err
	}
	return c.assignServerIDs()
}

func checkAddress(at Pos, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil {
		return at.Errorf("%q is not an address; write host and port, as in 127.0.0.1:8080", address)
	}
	return nil
}

func getStateDirectory() (string, error) {
	for _, name := range []string{"XDG_STATE_HOME", "LOCALAPPDATA"} {
		if dir := os.Getenv(name); dir != "" {
			return dir, nil
		}
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}

// IsLoopbackHost reports whether host, with or without a port, is localhost or a loopback address.
func IsLoopbackHost(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}
