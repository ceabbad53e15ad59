package config

import (
	"regexp"
	"strings"
)

// DLP configures the detection and redaction of sensitive values.
type DLP struct {
	Redaction
	Custom []CustomDetector `yaml:"custom" doc:"Detectors of your own."`
	Import []Path           `yaml:"import" doc:"Gitleaks configuration files whose rules become detectors in the group secrets."`
}

// ServerDLP holds the per-server DLP settings.
type ServerDLP struct {
	DLP ServerRedaction `yaml:"dlp" doc:"What is redacted for this server, where that differs."`
}

// ServerRedaction is a server's settings, and those of its tools.
type ServerRedaction struct {
	Redaction
	Tools map[string]Redaction `yaml:"tools" doc:"What is redacted for single tools, by name."`
}

// Redaction holds the settings of one level: the gateway, a server or a tool.
// An unset field is inherited from the enclosing level.
type Redaction struct {
	Pos
	Detectors   []string                 `yaml:"detectors" doc:"The only built-in detectors and groups (secrets, pii, personal) to run. By default all but personal."`
	Enable      []string                 `yaml:"enable" doc:"Detectors and groups to switch on."`
	Disable     []string                 `yaml:"disable" doc:"Detectors and groups to switch off."`
	Fields      []string                 `yaml:"fields" doc:"Keys and columns whose values are always sensitive."`
	Allow       []string                 `yaml:"allow" doc:"Values that are never redacted. A * stands for any text."`
	ClearRoles  []string                 `yaml:"clear-roles" doc:"The roles that see clear text. The audit log stays redacted."`
	Action      DLPAction                `yaml:"action" doc:"The action for a sensitive value. By default redact."`
	Actions     map[string]DLPAction     `yaml:"actions" doc:"The action for single detectors and groups."`
	Roles       map[string]RoleRedaction `yaml:"roles" doc:"The actions for callers with a role. Of several roles, the action that hides most applies."`
	AllowMarker bool                     `yaml:"allow-marker" doc:"Lets a tool call through whose arguments hold the redaction marker, a mask or an invalid token."`
}

// RoleRedaction holds the actions for one role.
type RoleRedaction struct {
	Pos
	Action  DLPAction            `yaml:"action" doc:"The role's action for a sensitive value."`
	Actions map[string]DLPAction `yaml:"actions" doc:"The role's action for single detectors and groups."`
}

// Validate implements Validator.
func (r *Redaction) Validate() error {
	for _, field := range r.Fields {
		if strings.Trim(field, " _-.") == "" {
			return r.At("fields").Errorf("%q names no field; write a key such as salary", field)
		}
	}
	for _, value := range r.Allow {
		if strings.Trim(value, "* ") == "" {
			return r.At("allow").Errorf("%q would allow nothing or everything; write a value, or switch detectors off with disable", value)
		}
	}
	return nil
}

// DLPAction is the action that is applied to a sensitive value.
type DLPAction string

// The actions.
const (
	Observe  DLPAction = "observe"
	Mask     DLPAction = "mask"
	Tokenize DLPAction = "tokenize"
	Redact   DLPAction = "redact"
	Block    DLPAction = "block"
)

// Choices implements Enum. Each hides more than the one before it.
func (DLPAction) Choices() []string {
	return []string{string(Observe), string(Mask), string(Tokenize), string(Redact), string(Block)}
}

// CustomDetector is a detector that the user declares.
type CustomDetector struct {
	Pos
	Name  string `yaml:"name" doc:"Its name in findings, rules and settings."`
	Regex string `yaml:"regex" doc:"What it finds, in RE2 syntax. A group named value narrows what is replaced."`
}

var detectorName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,39}$`)

// Validate implements Validator.
func (c *CustomDetector) Validate() error {
	if !detectorName.MatchString(c.Name) {
		return c.At("name").Errorf("a custom detector needs a name of up to 40 lower-case letters, digits, '_' and '-', such as employee_id")
	}
	re, err := compileRegex(c.At("regex"), c.Regex)
	if err == nil && re.MatchString("") {
		return c.At("regex").Errorf("the regex of %s matches empty text; make it require at least one character", c.Name)
	}
	return err
}
