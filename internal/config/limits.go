package config

import (
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
)

// Limits bounds message sizes, timeouts and resource usage.
type Limits struct {
	Pos
	RequestSize  Size `yaml:"request-size" default:"16MiB" doc:"The largest request body."`
	MessageSize  Size `yaml:"message-size" default:"64MiB" doc:"The largest message from a server, after decompression."`
	Nesting      int  `yaml:"nesting" default:"200" doc:"The deepest nesting of JSON."`
	Values       int  `yaml:"values" default:"200000" doc:"The most JSON values and keys in a request."`
	NumberDigits int  `yaml:"number-digits" default:"100" doc:"The most digits in a number of a request."`
	Exponent     int  `yaml:"number-exponent" default:"400" doc:"The largest exponent of a number in a request."`
	Batch        int  `yaml:"batch" default:"100" doc:"The most messages in a batch."`

	PolicyTimeout  time.Duration `yaml:"policy-timeout" default:"1s" doc:"How long one policy decision may take."`
	ConnectTimeout time.Duration `yaml:"connect-timeout" default:"5s" doc:"How long connecting to a server may take."`
	SilenceTimeout time.Duration `yaml:"silence-timeout" default:"5m" doc:"The idle timeout of a call: the longest time without a message from the server."`
	MemberTimeout  time.Duration `yaml:"member-timeout" default:"5s" doc:"How long a list on /mcp or a virtual server waits for one server."`
	ClientTimeout  time.Duration `yaml:"client-timeout" default:"30s" doc:"How long a client may stall while it sends a request or reads a reply."`
	MemoryTimeout  time.Duration `yaml:"memory-timeout" default:"30s" doc:"How long a request may wait for bytes-in-flight before it is refused."`
	DrainTimeout   time.Duration `yaml:"drain-timeout" default:"25s" doc:"How long calls in flight may take to finish at shutdown."`
	KeepAlive      time.Duration `yaml:"keep-alive" default:"15s" doc:"The time between comments on an idle stream."`

	InFlight         Size `yaml:"bytes-in-flight" default:"1GiB" doc:"The memory budget for messages, their JSON index, DLP findings, edits and OPA terms."`
	InFlightPerUser  Size `yaml:"bytes-in-flight-per-user" default:"256MiB" doc:"The same, for one verified user."`
	Sessions         int  `yaml:"sessions" default:"10000" doc:"The most open streams, and the most sessions that the gateway keeps for servers."`
	SessionsPerUser  int  `yaml:"sessions-per-user" default:"200" doc:"The same, for one verified user."`
	Processes        int  `yaml:"processes" default:"128" doc:"The most stdio processes."`
	ProcessesPerUser int  `yaml:"processes-per-user" default:"16" doc:"The same, for one verified user. If it is not set, it rises to three for each stdio server at start, up to half of processes."`
}

// processesPerStdioServer covers one user's listing session and two client sessions on an aggregated endpoint.
const processesPerStdioServer = 3

// ResolveLimits returns c.Limits with the defaults that depend on the servers. They are not stored in c.Limits,
// because a reload may add a server but may not change a limit.
func (c *Config) ResolveLimits() Limits {
	limits, processCount := c.Limits, 0
	for _, server := range c.Servers {
		if server.Enabled && server.Transport == Stdio {
			processCount += processesPerStdioServer
		}
	}
	if !limits.Has("processes-per-user") {
		limits.ProcessesPerUser = max(limits.ProcessesPerUser, min(processCount, limits.Processes/2))
	}
	return limits
}

// RequestParseLimits returns the bounds of a request's strict parse.
func (l *Limits) RequestParseLimits() jsonrpc.Limits {
	return jsonrpc.Limits{Depth: l.Nesting, Values: l.Values, Digits: l.NumberDigits, Exponent: l.Exponent}
}

// GetMessageMemory returns the most memory that one message may take in one phase of its processing.
func (l *Limits) GetMessageMemory() int {
	const minDerivedSize = 64 << 20 // for the index or the findings of a message, however low the limits are
	return int(max(l.InFlight/4*3, 2*max(l.RequestSize, l.MessageSize)+minDerivedSize))
}

// Validate implements Validator.
func (l *Limits) Validate() error {
	for key, value := range map[string]int{
		"nesting": l.Nesting, "values": l.Values, "number-digits": l.NumberDigits, "number-exponent": l.Exponent,
		"batch": l.Batch, "sessions": l.Sessions, "sessions-per-user": l.SessionsPerUser,
		"processes": l.Processes, "processes-per-user": l.ProcessesPerUser,
	} {
		if value < 1 {
			return l.At(key).Errorf("%s must be at least 1", key)
		}
	}
	for key, size := range map[string]Size{"request-size": l.RequestSize, "message-size": l.MessageSize} {
		if size > maxMessageSize {
			return l.At(key).Errorf("%s can be at most %v", key, maxMessageSize)
		}
		if size > min(l.InFlight, l.InFlightPerUser) {
			return l.At(key).Errorf("%s does not fit in bytes-in-flight and bytes-in-flight-per-user; raise those too", key)
		}
	}
	return nil
}

const maxMessageSize Size = 512 << 20
