package config

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// RewriteSpec holds the changes that a REWRITE rule makes to a call.
type RewriteSpec struct {
	Pos
	MaxRows   int                         `yaml:"max-rows" doc:"The most rows that each query in the call may return."`
	Arguments map[string]*ArgumentRewrite `yaml:"arguments" doc:"The arguments to set or cap, by path."`
}

// Validate implements Validator. It sets the Path of each argument.
func (r *RewriteSpec) Validate() error {
	if r.MaxRows <= 0 && len(r.Arguments) == 0 {
		return r.Errorf("rewrite needs max-rows or arguments, as in {max-rows: 100}")
	}
	for _, name := range slices.Sorted(maps.Keys(r.Arguments)) {
		argument := r.Arguments[name]
		if argument == nil || len(argument.keys) != 1 {
			return r.At("arguments").Errorf("the rewrite of the argument %q needs exactly one of value, claim and max", name)
		}
		if argument.Has("claim") && strings.TrimSpace(argument.Claim) == "" {
			return argument.At("claim").Errorf("claim is empty; name a claim of the token")
		}
		err := argument.Path.UnmarshalText([]byte(name))
		if err != nil {
			return argument.Errorf("%v", err)
		}
	}
	return nil
}

// An ArgumentRewrite sets or caps one argument. As JSON it is an element of the Rego set rewrite.
type ArgumentRewrite struct {
	Pos   `json:"-"`
	Path  ArgumentPath    `json:"argument"`
	Value json.RawMessage `yaml:"value" json:"value,omitempty" doc:"The argument is set to this value."`
	Claim string          `yaml:"claim" json:"claim,omitempty" doc:"The argument is set to the value of this claim of the token."`
	Max   Number          `yaml:"max" json:"max,omitempty" doc:"A greater or missing argument is set to this number."`
}

// A ResponseCondition tests the facts of a server's response. All of its parts must hold.
type ResponseCondition struct {
	Pos
	Bytes    *SizeThreshold             `yaml:"bytes" doc:"The size of the response."`
	Findings map[string]*CountThreshold `yaml:"findings" doc:"One of these DLP detectors or groups has more distinct values than its threshold."`
	IsError  bool                       `yaml:"is-error" doc:"Whether the response is an error, or a result with isError."`
}

// Validate implements Validator.
func (c *ResponseCondition) Validate() error {
	switch {
	case len(c.keys) == 0, c.Has("findings") && len(c.Findings) == 0:
		return c.Errorf("response needs bytes, findings or is-error, as in {findings: {email: {above: 100}}}")
	case c.Has("bytes") && (c.Bytes == nil || c.Bytes.Above == 0):
		return c.At("bytes").Errorf("bytes needs a threshold, as in {above: 5MiB}")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Findings)) {
		threshold := c.Findings[name]
		if threshold == nil || threshold.Above == "" || strings.Trim(string(threshold.Above), "0123456789") != "" {
			return c.At("findings").Errorf("%s needs a threshold that is a whole number, as in {above: 100}", name)
		}
	}
	return nil
}

// A SizeThreshold holds for a greater size.
type SizeThreshold struct {
	Above Size `yaml:"above" doc:"The size is more than this."`
}

// A CountThreshold holds for a greater count.
type CountThreshold struct {
	Above Number `yaml:"above" doc:"The count is more than this."`
}

// validateDataKeys checks the keys rewrite, response and claims against the rest of r.
func (r *Rule) validateDataKeys() error {
	switch {
	case (r.Action == Rewrite) != (r.Rewrite != nil):
		return r.At("rewrite").Errorf("action: REWRITE and rewrite go together, as in rewrite: {max-rows: 100}")
	case r.Rewrite != nil && r.Resources != nil:
		return r.At("resources").Errorf("a request for a resource has no arguments, so the rule %q could never rewrite it", r.Name)
	case r.Has("response") && (r.Response == nil || r.Action != Deny):
		return r.At("response").Errorf("response is tested after the call has run, so it needs a test and action: DENY")
	case r.Has("claims") && len(r.Claims) == 0:
		return r.At("claims").Errorf("claims is empty; write it like {department: [finance, sales]} or remove it")
	}
	isBlank := func(value string) bool { return strings.TrimSpace(value) == "" }
	for _, name := range slices.Sorted(maps.Keys(r.Claims)) {
		if values := r.Claims[name]; len(values) == 0 || slices.ContainsFunc(values, isBlank) {
			return r.At("claims").Errorf("the claim %q has no value or an empty one; fill it or remove it", name)
		}
	}
	return nil
}
