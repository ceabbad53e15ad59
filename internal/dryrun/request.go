package dryrun

import (
	"cmp"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A Request describes the message, the caller and the facts of a dry run.
type Request struct {
	Server    string          `yaml:"server" json:"server"`
	Method    string          `yaml:"method" json:"method,omitempty"`
	Params    json.RawMessage `yaml:"params" json:"params,omitempty"`
	Tool      string          `yaml:"tool" json:"tool,omitempty"`
	Arguments json.RawMessage `yaml:"arguments" json:"arguments,omitempty"`
	User      User            `yaml:"user" json:"user,omitzero"`
	Client    string          `yaml:"client" json:"client,omitempty"`
	Labels    []string        `yaml:"labels" json:"labels,omitempty"`
	Pin       config.PinState `yaml:"pin" json:"pin,omitempty"`
	Time      time.Time       `yaml:"time" json:"time,omitzero"`
	Response  json.RawMessage `yaml:"response" json:"response,omitempty"` // input.response, for the response rules
}

// A User holds the claims of the caller's token. The zero User is anonymous.
type User struct {
	ID     string          `yaml:"id" json:"id,omitempty"`
	Roles  []string        `yaml:"roles" json:"roles,omitempty"`
	Scopes []string        `yaml:"scopes" json:"scopes,omitempty"`
	Claims json.RawMessage `yaml:"claims" json:"claims,omitempty"`
}

// BuildMessage returns the request as JSON-RPC.
func (r *Request) BuildMessage() ([]byte, error) {
	params := r.Params
	switch {
	case r.Tool == "" && r.Method == "":
		return nil, errors.New("give a tool and its arguments, or a method and its params")
	case r.Tool == "" && r.Arguments != nil, r.Tool != "" && (r.Params != nil || cmp.Or(r.Method, mcp.CallTool) != mcp.CallTool):
		return nil, errors.New("arguments go with a tool, and params with a method")
	case r.Tool != "" && r.Arguments != nil:
		params = fmt.Appendf(nil, `{"name":%s,"arguments":%s}`, rawjson.Quote(r.Tool), r.Arguments)
	case r.Tool != "":
		params = fmt.Appendf(nil, `{"name":%s}`, rawjson.Quote(r.Tool))
	case params == nil:
		params = []byte("{}")
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":%s,"params":%s}`, rawjson.Quote(cmp.Or(r.Method, mcp.CallTool)), params), nil
}

// parseResponse returns the facts in r.Response, or nil if there are none.
func (r *Request) parseResponse(stage *policy.Stage) (*policy.ResponseFacts, error) {
	if r.Response == nil {
		return nil, nil
	}
	var facts policy.ResponseFacts
	err := jsonv2.Unmarshal(r.Response, &facts, jsonv2.RejectUnknownMembers(true))
	if err != nil {
		return nil, errors.New(`response is not like {"bytes": 2048, "is_error": false, "findings": {"email": 3}}`)
	}
	known := stage.ListFindingNames()
	for _, name := range slices.Sorted(maps.Keys(facts.Findings)) {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("response.findings: %q is neither a DLP detector nor a group of them; %s",
				name, config.SuggestName(name, known))
		}
	}
	stage.AddGroupCounts(&facts)
	return &facts, nil
}

// newCall returns the call that r describes, without its message. r.Server may be empty if cfg has one server.
func (r *Request) newCall(cfg *config.Config) (*chain.Call, error) {
	call := &chain.Call{Server: r.Server, Routed: true, User: chain.NewAnonymousUser()}
	switch ids := cfg.ServerIDs(); {
	case r.Server == "" && len(ids) == 1:
		call.Server = ids[0]
	case r.Server == "":
		return nil, fmt.Errorf("name a server; the configuration has %q", ids)
	case len(ids) > 0:
		if _, err := cfg.FindServer(r.Server); err != nil {
			return nil, err
		}
	}
	call.User.ClientID = r.Client
	user := r.User
	if user.ID == "" && user.Roles == nil && user.Scopes == nil && user.Claims == nil {
		return call, nil
	}
	claims, _ := rawjson.Parse(user.Claims, rawjson.Limits{})
	if user.Claims != nil && claims.Kind() != rawjson.Object {
		return nil, errors.New("claims must be an object")
	}
	id := cmp.Or(user.ID, "someone")
	call.User = &chain.User{
		Key: id, ID: id, Issuer: "test", Subject: id, Roles: user.Roles, Scopes: user.Scopes, Claims: user.Claims,
		ClientID: r.Client,
	}
	return call, nil
}
