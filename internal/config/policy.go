package config

import "time"

// Policy holds the rules.
type Policy struct {
	Pos
	DefaultAction DefaultAction `yaml:"default-action" default:"ALLOW" doc:"The action for a request that no rule matches."`
	Mode          Mode          `yaml:"mode" default:"enforce" doc:"In shadow mode a denial is recorded and not enforced."`
	Rules         []Rule        `yaml:"rules" doc:"Rules written in YAML."`
	Paths         []Path        `yaml:"paths" doc:"Files and directories of Rego, data and tests."`
	Keywords      []string      `yaml:"keywords" doc:"The keywords that hand-written Rego looks for in input.keywords."`
	ShadowRules   []string      `yaml:"shadow-rules" doc:"The hand-written rules that are in shadow mode, by name."`
	AllowNetwork  []string      `yaml:"allow-network" doc:"The hosts that Rego may reach with http.send and net.lookup_ip_addr."`
	Bundle        *Bundle       `yaml:"bundle" doc:"A signed OPA bundle to take policy from."`
}

// Validate implements Validator.
func (p *Policy) Validate() error {
	lines := map[string]int{}
	for _, rule := range p.Rules {
		if line, taken := lines[rule.Name]; taken {
			return rule.At("name").Errorf("the rule on line %d is also named %q; rename one", line, rule.Name)
		}
		lines[rule.Name] = rule.Line
	}
	return nil
}

// DefaultAction is the action for a request that no rule matches.
type DefaultAction string

// Choices implements Enum.
func (DefaultAction) Choices() []string { return []string{string(Allow), string(Deny)} }

// Mode selects whether a rule is enforced or only recorded.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Shadow  Mode = "shadow"
)

// Choices implements Enum.
func (Mode) Choices() []string { return []string{string(Enforce), string(Shadow)} }

// Bundle configures the source and the signature verification of an OPA bundle.
type Bundle struct {
	Pos
	Path         Path              `yaml:"path" doc:"The bundle's .tar.gz file."`
	URL          URL               `yaml:"url" doc:"Where the bundle is polled."`
	PollInterval time.Duration     `yaml:"poll-interval" default:"30s" doc:"The time between polls."`
	Headers      map[string]Secret `yaml:"headers" doc:"Headers for each poll."`
	TLS          *ClientTLS        `yaml:"tls" doc:"The CA and client certificate for TLS connections to the bundle's server."`
	MaxSize      Size              `yaml:"max-size" default:"64MiB" doc:"The largest bundle, unpacked."`

	PublicKey Path      `yaml:"public-key" doc:"A PEM file with the key that verifies the signature."`
	Algorithm Algorithm `yaml:"algorithm" default:"RS256" doc:"The signature's algorithm."`
	Scope     string    `yaml:"scope" doc:"The scope claim that the signature must carry."`
	Unsigned  bool      `yaml:"insecure-unsigned" doc:"Accepts a bundle without verifying it."`
}

// Validate implements Validator.
func (b *Bundle) Validate() error {
	switch {
	case (b.Path == "") == (b.URL == ""):
		return b.Errorf("a bundle needs either path or url")
	case b.PublicKey == "" && !b.Unsigned:
		return b.Errorf("a bundle needs public-key to verify its signature; to do without, set insecure-unsigned: true")
	case b.PublicKey != "" && b.Unsigned:
		return b.At("insecure-unsigned").Errorf("a bundle has public-key or insecure-unsigned, not both")
	}
	return checkHeaders(b.Pos, b.Headers)
}

// Algorithm is a public-key signature algorithm of JWS.
type Algorithm string

// Choices implements Enum.
func (Algorithm) Choices() []string {
	return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"}
}

// ServerPolicy holds the per-server policy settings.
type ServerPolicy struct {
	SQL []SQLArgument `yaml:"sql" doc:"The arguments in which this server's tools take SQL."`
}

// SQLArgument identifies a tool argument that contains SQL, and its dialect.
type SQLArgument struct {
	Pos
	Tools    []Glob       `yaml:"tools" doc:"The tools that run SQL. By default, any that is given the argument."`
	Argument ArgumentPath `yaml:"argument" doc:"The argument that holds it."`
	Dialect  Dialect      `yaml:"dialect" doc:"The database that reads it."`
}

// Validate implements Validator.
func (s *SQLArgument) Validate() error {
	if s.Argument == nil || s.Dialect == "" {
		return s.Errorf("sql needs argument and dialect, as in {argument: query, dialect: postgres}")
	}
	return nil
}

// Dialect is an SQL dialect.
type Dialect string

// Choices implements Enum.
func (Dialect) Choices() []string { return []string{"postgres", "mysql", "sqlite", "sqlserver"} }
