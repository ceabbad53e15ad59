package config

import (
	"encoding/base64"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"filippo.io/age"
)

// Audit configures the content, storage and export of audit records.
type Audit struct {
	Pos
	Capture           Capture        `yaml:"capture" default:"all" doc:"Which redacted summaries a record holds, unless its server says otherwise. full also stores whole params and results, encrypted."`
	CaptureRecipients []string       `yaml:"capture-recipients" doc:"The age public keys to which capture: full encrypts."`
	CaptureSize       Size           `yaml:"capture-size" default:"1GiB" doc:"The total size of the files of capture: full, past which the oldest are deleted."`
	Stdout            bool           `yaml:"stdout" doc:"Also writes each record to standard output."`
	Elasticsearch     *Elasticsearch `yaml:"elasticsearch" doc:"Ships records to a data stream."`
	Retention         time.Duration  `yaml:"retention" doc:"How long local records are kept. Records that wait to be shipped are kept regardless."`
	SegmentSize       Size           `yaml:"segment-size" default:"64MiB" doc:"The size at which the log starts a new file."`
	SyncInterval      time.Duration  `yaml:"sync-interval" default:"1s" doc:"The time between flushes to disk."`
	LowDisk           Size           `yaml:"low-disk" default:"1GiB" doc:"The free space below which the gateway warns, and refuses the users who write the most."`
	RefusalBudget     Size           `yaml:"refusal-budget" default:"8MiB" doc:"The bytes of records of refused calls that one user can cause in an hour. Further refusals are counted in summary records."`
	Replica           string         `yaml:"replica" doc:"This gateway's name in records. By default it is the host's name."`
}

// ParseCaptureRecipients returns CaptureRecipients as age recipients. Its errors never quote one, which could be a
// private key.
func (a *Audit) ParseCaptureRecipients() (recipients []age.Recipient, err error) {
	for i, text := range a.CaptureRecipients {
		//nolint:staticcheck // age-keygen still makes X25519 keys, and this function also accepts post-quantum ones
		parsed, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(text)))
		if err != nil {
			return nil, a.At("capture-recipients").Errorf("item %d of capture-recipients is not an age public key; "+
				`expected the "age1..." text that age-keygen prints`, i+1)
		}
		recipients = append(recipients, parsed...)
	}
	return recipients, nil
}

// CrossCheck implements CrossChecker.
func (a *Audit) CrossCheck(c *Config) error {
	recipients, err := a.ParseCaptureRecipients()
	if err != nil {
		return err
	}
	if len(recipients) > 0 {
		if _, err := age.Encrypt(io.Discard, recipients...); err != nil {
			return a.At("capture-recipients").Errorf("capture-recipients cannot be used together: %v", err)
		}
		return nil
	}
	const message = "capture: full needs an age public key under audit.capture-recipients"
	if a.Capture == CaptureFull {
		return a.At("capture").Errorf(message)
	}
	for _, id := range c.ServerIDs() {
		if server := c.Servers[id]; server.Capture == CaptureFull {
			return server.At("capture").Errorf(message)
		}
	}
	return nil
}

// PrunesSegments reports whether retention or keep-shipped deletes old segments.
func (a *Audit) PrunesSegments() bool { return a.Retention > 0 || a.Elasticsearch != nil }

// ServerAudit holds the per-server audit settings.
type ServerAudit struct {
	Capture Capture `yaml:"capture" doc:"Which redacted summaries this server's audit records hold."`
}

// Capture selects the summaries that an audit record contains.
type Capture string

// The choices of Capture.
const (
	CaptureFull      Capture = "full" // CaptureAll, and the whole bodies in encrypted files
	CaptureAll       Capture = "all"
	CaptureArguments Capture = "arguments"
	CaptureResults   Capture = "results"
	CaptureNone      Capture = "none"
)

// Choices implements Enum.
func (Capture) Choices() []string {
	return []string{string(CaptureAll), string(CaptureArguments), string(CaptureResults), string(CaptureNone), string(CaptureFull)}
}

// IncludesArguments reports whether records hold the params and what is derived from them.
func (c Capture) IncludesArguments() bool { return c != CaptureResults && c != CaptureNone }

// IncludesResults reports whether records hold the result's summary and digest.
func (c Capture) IncludesResults() bool { return c != CaptureArguments && c != CaptureNone }

// Elasticsearch is the cluster that records are shipped to.
type Elasticsearch struct {
	Pos
	URLs        []URL      `yaml:"urls" doc:"The cluster's nodes."`
	CloudID     string     `yaml:"cloud-id" doc:"An Elastic Cloud deployment, in place of urls."`
	APIKey      Secret     `yaml:"api-key" doc:"An API key, encoded or as id:key."`
	Username    string     `yaml:"username" doc:"The user for basic authentication."`
	Password    Secret     `yaml:"password" doc:"That user's password."`
	TLS         *ClientTLS `yaml:"tls" doc:"The CA and client certificate for TLS connections to the cluster."`
	DataStream  string     `yaml:"data-stream" default:"logs-mcp_guardian.audit-default" doc:"The data stream, and the name of its index template."`
	KeepShipped Size       `yaml:"keep-shipped" default:"1GiB" doc:"How much of what has been shipped stays on the local disk."`
}

var dataStreamName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,199}$`)

// Validate implements Validator. It turns a Cloud ID into its URL.
func (e *Elasticsearch) Validate() error {
	switch {
	case len(e.URLs) == 0 && e.CloudID == "":
		return e.Errorf("elasticsearch needs urls or cloud-id")
	case len(e.URLs) > 0 && e.CloudID != "":
		return e.At("cloud-id").Errorf("elasticsearch has urls or cloud-id, not both")
	case slices.Contains(e.URLs, ""):
		return e.At("urls").Errorf("one of the urls is empty")
	case e.APIKey != "" && e.Username != "":
		return e.At("api-key").Errorf("elasticsearch has api-key or username, not both")
	case (e.Username == "") != (e.Password == ""):
		return e.At("username").Errorf("username and password go together")
	case !dataStreamName.MatchString(e.DataStream):
		return e.At("data-stream").Errorf("a data stream's name has lower-case letters, digits, '.', '_' and '-', and starts with a letter or digit")
	case e.CloudID != "":
		url, ok := decodeCloudID(e.CloudID)
		if !ok {
			return e.At("cloud-id").Errorf("cloud-id is not a valid Cloud ID; copy the complete value from the deployment's page")
		}
		e.URLs = []URL{url}
	}
	return nil
}

// decodeCloudID returns the cluster URL in id, which has the form "name:base64(host[:port]$cluster[:port]$kibana)".
func decodeCloudID(id string) (URL, bool) {
	decoded, err := base64.StdEncoding.DecodeString(id[strings.LastIndexByte(id, ':')+1:])
	parts := strings.Split(string(decoded), "$")
	if err != nil || len(parts) < 2 || parts[0] == "" || parts[1] == "" {
		return "", false
	}
	host, port, _ := strings.Cut(parts[0], ":")
	cluster, ownPort, hasOwn := strings.Cut(parts[1], ":")
	if hasOwn {
		port = ownPort
	}
	var url URL
	err = url.UnmarshalText([]byte(strings.TrimSuffix("https://"+cluster+"."+host+":"+port, ":")))
	return url, err == nil
}
