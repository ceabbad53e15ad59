package config

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"time"
)

// Controls configures approvals, labels, pinned tools and their state store.
type Controls struct {
	ObserveOnly bool `yaml:"observe-only" doc:"Records what policy, controls and DLP would do, and enforces none of it."`

	Approvals Approvals `yaml:"approvals" doc:"Who decides the calls that an APPROVE rule holds, and how long they have."`
	Labels    Labels    `yaml:"labels" doc:"How long the gateway remembers what a user has read."`
	Pins      Pins      `yaml:"pins" doc:"The reviewed definitions of tools."`
	State     State     `yaml:"state" doc:"Where counters, labels and approvals are kept."`
}

// Approvals configures the calls that require a human decision.
type Approvals struct {
	Pos
	Roles       []string      `yaml:"roles" doc:"The roles that may approve and deny, besides the admin token."`
	Wait        time.Duration `yaml:"wait" default:"45s" doc:"How long a call is held before the client is told to repeat it."`
	Expiry      time.Duration `yaml:"expiry" default:"15m" doc:"How long a request waits for a decision, and then how long the decision stands."`
	MaxSize     Size          `yaml:"max-size" default:"256KiB" doc:"The largest params that an approver is shown. A larger call is refused."`
	Open        int           `yaml:"open" default:"1000" doc:"The most requests that are pending, denied, or approved and unused."`
	OpenPerUser int           `yaml:"open-per-user" default:"20" doc:"The same, for one verified user."`
	Webhook     *Webhook      `yaml:"webhook" doc:"Announces each new request."`
}

// CrossCheck implements CrossChecker.
func (a *Approvals) CrossCheck(c *Config) error {
	switch {
	case a.Open < 1:
		return a.At("open").Errorf("open must be at least 1")
	case a.OpenPerUser < 1:
		return a.At("open-per-user").Errorf("open-per-user must be at least 1")
	case len(a.Roles) > 0 && len(c.Auth.OIDC) == 0:
		return a.At("roles").Errorf("roles come from tokens, so approvals.roles needs auth.oidc; without it, approve with the admin token")
	case a.Has("wait") && a.Wait >= c.Limits.SilenceTimeout:
		return a.At("wait").Errorf("wait must be shorter than limits.silence-timeout, which is %v", c.Limits.SilenceTimeout)
	case !a.Has("wait"):
		a.Wait = min(a.Wait, c.Limits.SilenceTimeout/2)
	}
	return checkLists(a.Pos, a, "roles")
}

// Webhook is the endpoint that is notified of each new approval request.
type Webhook struct {
	Pos
	URL     URL               `yaml:"url" doc:"Gets a POST with a JSON body."`
	Headers map[string]Secret `yaml:"headers" doc:"Headers for each POST."`
	TLS     *ClientTLS        `yaml:"tls" doc:"The CA and client certificate for TLS connections to the receiver."`
}

// Validate implements Validator.
func (w *Webhook) Validate() error {
	if w.URL == "" {
		return w.Errorf("a webhook needs a url")
	}
	return checkHeaders(w.Pos, w.Headers)
}

// RateLimit is the capacity, refill period and key of a LIMIT rule's token buckets.
type RateLimit struct {
	Pos
	Calls int           `yaml:"calls" doc:"How many calls are allowed."`
	Per   time.Duration `yaml:"per" doc:"The period in which an empty bucket refills."`
	By    []LimitKey    `yaml:"by" doc:"The dimensions that key the buckets. By default, user."`
}

// IsValidRateLimit reports whether calls per seconds is within the range that the state stores count exactly.
func IsValidRateLimit(calls int, seconds float64) bool {
	return calls >= 1 && seconds <= 366*24*60*60 && float64(calls) <= seconds*100_000
}

// Validate implements Validator.
func (l *RateLimit) Validate() error {
	if !IsValidRateLimit(l.Calls, l.Per.Seconds()) {
		return l.Errorf("a limit needs calls and per, as in {calls: 60, per: 1m}; per is at most 366d, and the rate at most 100,000 a second")
	}
	if !l.Has("by") {
		l.By = []LimitKey{"user"}
	}
	return nil
}

// A LimitKey is a dimension by which a rate limit's buckets are keyed.
type LimitKey string

// Choices implements Enum.
func (LimitKey) Choices() []string { return []string{"user", "server", "tool"} }

// A PinState is a value of input.pin.
type PinState string

// Choices implements Enum.
func (PinState) Choices() []string { return []string{"locked", "changed", "new", "unverified"} }

// Labels configures input.labels.
type Labels struct {
	Pos
	Window time.Duration `yaml:"window" default:"1h" doc:"How long a label stays on a user after the last reply that carried it."`
}

// Pins configures pinned tools.
type Pins struct {
	Pos
	Lock    Path          `yaml:"file" default:"tools.lock.json" doc:"The file that \"tools lock\" writes. If it is named here, it must exist."`
	Recheck time.Duration `yaml:"recheck" default:"1s" doc:"How old the gateway's own listing of a pinned server may be when it lets a call pass."`
}

// State selects the store of rate limit counters, labels and approval requests.
type State struct {
	Pos
	Redis *Redis `yaml:"redis" doc:"A Valkey or Redis server that replicas share. By default the state is in the process."`
}

// Redis is a Valkey or Redis server.
type Redis struct {
	Pos
	URL     Secret        `yaml:"url" doc:"As in redis://user:password@host:6379/0, or rediss:// for TLS."`
	TLS     *ClientTLS    `yaml:"tls" doc:"The CA and client certificate for TLS connections to the server."`
	Prefix  string        `yaml:"prefix" default:"guardian" doc:"The key prefix, which separates gateways that share a server and must not share state."`
	Timeout time.Duration `yaml:"timeout" default:"1s" doc:"How long one operation may take."`
}

// CrossCheck implements CrossChecker.
func (r *Redis) CrossCheck(c *Config) error {
	switch u, err := url.Parse(string(r.URL)); {
	case err != nil || u.Hostname() == "" || u.Scheme != "redis" && u.Scheme != "rediss":
		return r.At("url").Errorf("redis needs a url such as redis://host:6379, or rediss:// for TLS, also for Valkey; percent-encode a password")
	case r.TLS != nil && u.Scheme != "rediss":
		return r.At("tls").Errorf("tls applies only to a url that starts with rediss://")
	case len(c.Keys) == 0:
		return r.Errorf("replicas must share a key; make one with \"openssl rand -base64 32\" and give it to each under \"keys\"")
	}
	return nil
}

// ServerControls holds the per-server label and webhook settings.
type ServerControls struct {
	Labels     []Label          `yaml:"labels" doc:"The labels that a user gets by reading anything from this server."`
	ToolLabels map[Glob][]Label `yaml:"tool-labels" doc:"More labels, for the tools that match a pattern."`

	AllowWebhooks bool `yaml:"allow-webhooks" doc:"Lets clients subscribe to events that the server posts to their URL, past DLP and the audit log."`
}

// CrossCheck adds the lock file to the watched paths. It runs before Server.CrossCheck, which checks that no command
// argument exposes those paths.
func (*ServerControls) CrossCheck(c *Config) error {
	if lock := string(c.Pins.Lock); !slices.Contains(c.files, lock) {
		c.files = append(c.files, lock)
	}
	return nil
}

// DeclaredLabels returns every label that is written on the server or its tools.
func (s *ServerControls) DeclaredLabels() []string {
	all := slices.Clone(s.Labels)
	for _, labels := range s.ToolLabels {
		all = append(all, labels...)
	}
	return FormatLabels(all)
}

// FormatLabels returns labels as strings.
func FormatLabels(labels []Label) (names []string) {
	for _, label := range labels {
		names = append(names, string(label))
	}
	return names
}

// A Label names a kind of data, such as confidential or untrusted.
type Label string

var labelName = regexp.MustCompile(`^[a-z][a-z0-9_.-]{0,63}$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Label) UnmarshalText(text []byte) error {
	if !labelName.Match(text) {
		return fmt.Errorf("%q is not a label; use up to 64 lower-case letters, digits, '.', '_' and '-', as in confidential", text)
	}
	*l = Label(text)
	return nil
}
