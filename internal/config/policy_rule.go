package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/gobwas/glob"

	"mcp-guardian/internal/protocol/rawjson"
)

// A Rule matches a request when all of its conditions hold.
type Rule struct {
	Pos
	Name        string `yaml:"name" doc:"The rule's name in errors and audit records."`
	Description string `yaml:"description" doc:"The message that the caller receives when the rule applies."`
	Action      Action `yaml:"action" doc:"The action for a request that matches."`
	Mode        Mode   `yaml:"mode" doc:"The mode of this rule, where it differs from the policy's."`

	Servers   []Glob `yaml:"servers" doc:"The ids of the servers that the rule is about."`
	Methods   []Glob `yaml:"methods" doc:"The JSON-RPC methods that it is about."`
	Tools     []Glob `yaml:"tools" doc:"The tools that it is about."`
	Prompts   []Glob `yaml:"prompts" doc:"The prompts that it is about."`
	Resources []Glob `yaml:"resources" doc:"The URIs of the resources that it is about."`

	Users       []Glob   `yaml:"users" doc:"The ids of the users that it applies to."`
	OnlyRoles   []string `yaml:"only-roles" doc:"It applies only to users with one of these roles."`
	ExemptRoles []string `yaml:"exempt-roles" doc:"It does not apply to users with one of these roles."`
	Roles       []string `yaml:"roles" doc:"Who may: exempt-roles on DENY and APPROVE, only-roles on ALLOW."`

	Claims  map[string][]string `yaml:"claims" doc:"Each of these claims of the token has one of its values."`
	Clients []Glob              `yaml:"clients" doc:"The ids of the OAuth clients that it applies to."`

	Keywords    []string       `yaml:"keywords" doc:"The request holds one of these."`
	Match       KeywordMatch   `yaml:"match" default:"word" doc:"How keywords are searched: as words or substrings anywhere, or only as SQL statements, shell commands or words of a tool's name."`
	InArguments []ArgumentPath `yaml:"in-arguments" doc:"The only arguments in which keywords are searched."`

	Arguments []ArgumentCondition `yaml:"arguments" doc:"Tests of arguments, which must all hold."`
	SQL       *SQLCondition       `yaml:"sql" doc:"Tests of the SQL in the request."`
	Findings  []string            `yaml:"findings" doc:"One of these DLP detectors or groups matched the arguments."`
	Labels    []string            `yaml:"labels" doc:"The user has recently read something with one of these labels."`
	Pin       []PinState          `yaml:"pin" doc:"The tool compares with the lock file in one of these ways."`

	Response *ResponseCondition `yaml:"response" doc:"Tests of the server's response, which a DENY rule then withholds."`

	Limit   *RateLimit   `yaml:"limit" doc:"How many of the requests that match a LIMIT rule may pass."`
	Rewrite *RewriteSpec `yaml:"rewrite" doc:"How a REWRITE rule changes the calls that match it."`
}

// Validate implements Validator. It copies Roles to OnlyRoles or ExemptRoles, depending on Action.
func (r *Rule) Validate() error {
	switch {
	case strings.TrimSpace(r.Name) == "":
		return r.At("name").Errorf("a rule needs a name")
	case r.Action == "":
		return r.Errorf("the rule %q needs an action: ALLOW, DENY, APPROVE, LIMIT or REWRITE", r.Name)
	case (r.Action == Limit) != (r.Limit != nil):
		return r.At("limit").Errorf("action: LIMIT and limit go together, as in limit: {calls: 60, per: 1m}")
	case r.Has("roles") && (r.Has("only-roles") || r.Has("exempt-roles")):
		return r.At("roles").Errorf("roles stands for exempt-roles on DENY and APPROVE, and for only-roles on ALLOW; beside one of those, write it out too")
	case r.Keywords == nil && (r.Has("match") || r.Has("in-arguments")):
		return r.Errorf("match and in-arguments say how keywords are searched, and the rule %q has none", r.Name)
	case r.Match.IsOperation() && r.Has("in-arguments"):
		return r.At("in-arguments").Errorf("match: %s selects the arguments itself; remove in-arguments", r.Match)
	case r.Tools != nil && r.Prompts != nil, r.Resources != nil && (r.Tools != nil || r.Prompts != nil):
		return r.Errorf("a request is about a tool, a prompt or a resource, so the rule %q could never match; write one rule for each", r.Name)
	}
	if err := cmp.Or(checkLists(r.Pos, r, "roles", "exempt-roles"), r.validateDataKeys()); err != nil {
		return err
	}
	switch {
	case r.Roles == nil:
	case r.Action != Allow:
		r.ExemptRoles = r.Roles
	case len(r.Roles) == 0:
		return r.At("roles").Errorf("an empty list of roles could mean everyone or no one; name a role or remove it")
	default:
		r.OnlyRoles = r.Roles
	}
	return nil
}

// checkLists rejects a list in section that has a blank item, or that is empty unless its key is in mayBeEmpty. Both
// usually result from a typo or an unset variable, and change what a rule matches.
func checkLists[T any](at Pos, section *T, mayBeEmpty ...string) error {
	for field, value := range reflect.ValueOf(section).Elem().Fields() {
		key := field.Tag.Get("yaml")
		if value.Kind() != reflect.Slice || !at.Has(key) {
			continue
		}
		if value.Len() == 0 && !slices.Contains(mayBeEmpty, key) {
			return at.At(key).Errorf("an empty list of %s could mean all or none; fill it or remove it", key)
		}
		for _, item := range value.Seq2() {
			if item.Kind() == reflect.String && strings.TrimSpace(item.String()) == "" {
				return at.At(key).Errorf("an item of %s is empty; fill it or remove it", key)
			}
		}
	}
	return nil
}

// Action is the effect of a rule on a matching request.
type Action string

// The actions.
const (
	Allow   Action = "ALLOW"
	Deny    Action = "DENY"
	Approve Action = "APPROVE"
	Limit   Action = "LIMIT"
	Rewrite Action = "REWRITE"
)

// Choices implements Enum.
func (Action) Choices() []string {
	return []string{string(Allow), string(Deny), string(Approve), string(Limit), string(Rewrite)}
}

// KeywordMatch selects how keywords are matched.
type KeywordMatch string

// The ways to search besides "word".
const (
	Substring  KeywordMatch = "substring" // without word boundaries
	MatchSQL   KeywordMatch = "sql"
	MatchShell KeywordMatch = "shell"
	MatchTool  KeywordMatch = "tool"
)

// Choices implements Enum.
func (KeywordMatch) Choices() []string {
	return []string{"word", string(Substring), string(MatchSQL), string(MatchShell), string(MatchTool)}
}

// IsOperation reports whether keywords count only where a tool call would execute them.
func (m KeywordMatch) IsOperation() bool { return m == MatchSQL || m == MatchShell || m == MatchTool }

// A Glob is a pattern as Rego's glob.match reads it without delimiters.
type Glob string

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *Glob) UnmarshalText(text []byte) error {
	if _, err := glob.Compile(string(text)); err != nil {
		return fmt.Errorf(`%q is not a pattern (%w); to mean one of * ? [ ] { } \ itself, put \ before it`, text, err)
	}
	*g = Glob(text)
	return nil
}

// An ArgumentPath names an argument, or with dots a value inside one.
type ArgumentPath []string

// maxPathKeys is the deepest argument path that the Rego package guardian.match resolves.
const maxPathKeys = 4

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *ArgumentPath) UnmarshalText(text []byte) error {
	keys := strings.Split(strings.ReplaceAll(string(text), `\.`, "\x00"), ".")
	if len(keys) > maxPathKeys {
		return fmt.Errorf("%q has more than %d keys; use Rego for deeper paths", text, maxPathKeys)
	}
	if slices.Contains(keys, "") || bytes.ContainsAny(text, "[]*\x00") || keys[0] == "$" {
		return fmt.Errorf("%q is not an argument; write keys with dots between them, as in options.limit, without list indexes", text)
	}
	for i, key := range keys {
		keys[i] = strings.ReplaceAll(key, "\x00", ".")
	}
	*p = keys
	return nil
}

func (p ArgumentPath) String() string {
	return strings.NewReplacer(".", `\.`, "\x00", ".").Replace(strings.Join(p, "\x00"))
}

// An ArgumentCondition holds for a value that passes each of its parts.
// As JSON it is the test that the Rego package guardian.match takes.
type ArgumentCondition struct {
	Pos  `json:"-"`
	Path []ArgumentPath `yaml:"path" json:"-" doc:"The arguments whose values are tested."`

	Equals    []json.RawMessage `yaml:"equals" json:"equals,omitempty" doc:"The value is one of these."`
	NotEquals []json.RawMessage `yaml:"not-equals" json:"not_equals,omitempty" doc:"The value is none of these."`
	Regex     []string          `yaml:"regex" json:"regex,omitempty" doc:"One of these regular expressions finds a match in the value."`
	NotRegex  []string          `yaml:"not-regex" json:"not_regex,omitempty" doc:"None of these regular expressions does."`
	Min       Number            `yaml:"min" json:"min,omitempty" doc:"The value is this number or more."`
	Max       Number            `yaml:"max" json:"max,omitempty" doc:"The value is this number or less."`
	Above     Number            `yaml:"above" json:"above,omitempty" doc:"The value is more than this number."`
	Below     Number            `yaml:"below" json:"below,omitempty" doc:"The value is less than this number."`
	Inside    []string          `yaml:"inside" json:"inside,omitempty" doc:"The value is a path inside one of these directories."`
	Outside   []string          `yaml:"outside" json:"outside,omitempty" doc:"The value is a path outside all of these directories."`
}

// Validate implements Validator.
func (t *ArgumentCondition) Validate() error {
	if t.Path == nil || len(t.keys) < 2 {
		return t.Errorf("an item of arguments needs a path and a test, as in {path: limit, above: 1000}")
	}
	if err := checkLists(t.Pos, t); err != nil {
		return err
	}
	for _, value := range slices.Concat(t.Equals, t.NotEquals) {
		if strings.ContainsRune("{[n", rune(value[0])) {
			return t.Errorf("equals and not-equals take texts, numbers, true and false")
		}
	}
	for _, pattern := range slices.Concat(t.Regex, t.NotRegex) {
		if _, err := compileRegex(t.Pos, pattern); err != nil {
			return err
		}
	}
	for _, directories := range [][]string{t.Inside, t.Outside} {
		for i, directory := range directories {
			if !path.IsAbs(directory) || strings.ContainsAny(directory, `*\`) {
				return t.Errorf("%q is not a directory on the server; write its whole path without wildcards, as in /srv/docs", directory)
			}
			directories[i] = path.Clean(directory)
		}
	}
	return t.checkRange()
}

func (t *ArgumentCondition) checkRange() error {
	for _, low := range []Number{t.Min, t.Above} {
		for _, high := range []Number{t.Max, t.Below} {
			if low != "" && high != "" && low.parseFloat() > high.parseFloat() {
				return t.Errorf("no number is both over %s and under %s; to match either, write two rules", low, high)
			}
		}
	}
	return nil
}

// A Number is a JSON number that keeps its digits.
type Number string

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Number) UnmarshalText(text []byte) error {
	var f float64
	if v, _ := rawjson.Parse(text, rawjson.Limits{}); v.Kind() != rawjson.Number || json.Unmarshal(text, &f) != nil {
		return errors.New("this is not a number; write it like 1000 or 0.5")
	}
	*n = Number(bytes.TrimSpace(text))
	return nil
}

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) { return []byte(n), nil }

func (n Number) parseFloat() float64 {
	f, _ := json.Number(n).Float64() // UnmarshalText has checked it
	return f
}
