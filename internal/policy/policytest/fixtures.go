// Package policytest provides the configurations, calls and random generators for the tests of the policy packages.
package policytest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// ParseConfig parses a configuration whose policy section is policy, in YAML flow style. files alternates names and
// contents of files to create in its directory.
func ParseConfig(t testing.TB, policy string, files ...string) (*config.Config, error) {
	t.Helper()
	dir := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, pair[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(pair[1]), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return config.Parse(filepath.Join(dir, "guardian.yaml"), []byte(`guardian:
  data-dir: data
  servers:
    db: {url: "http://127.0.0.1:1/mcp", sql: {tools: query, argument: sql, dialect: postgres}}
    files: {url: "http://127.0.0.1:1/mcp"}
  policy: {`+strings.ReplaceAll(policy, "\n", " ")+"}"))
}

// NewUser returns an authenticated user with id and roles.
func NewUser(id string, roles ...string) *chain.User {
	return &chain.User{Key: id, ID: id, Issuer: "https://login.example.com", Roles: roles}
}

// ParseMessage parses a JSON-RPC message, and panics if text is invalid.
func ParseMessage(text string) *jsonrpc.Message {
	msg, err := jsonrpc.Parse([]byte(text), rawjson.Limits{})
	if err != nil {
		panic(fmt.Sprint(err, ": ", text))
	}
	return msg
}

// NewCall returns a request from u to the server "db". params is JSON.
func NewCall(u *chain.User, method, params string) *chain.Call {
	msg := ParseMessage(fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%s,"params":%s}`, rawjson.Quote(method), params))
	return &chain.Call{Server: "db", User: u, Method: method, Message: msg}
}

// NewToolCall returns a tools/call request from u to the server "db". arguments is JSON.
func NewToolCall(u *chain.User, tool, arguments string) *chain.Call {
	return NewCall(u, "tools/call", fmt.Sprintf(`{"name":%s,"arguments":%s}`, rawjson.Quote(tool), arguments))
}

// GetOutcome passes call to s and returns "allow", "deny RULE" or "approve RULE", followed by the rules in shadow mode
// that matched.
func GetOutcome(t testing.TB, s chain.Interceptor, call *chain.Call) string {
	t.Helper()
	err := s.Request(t.Context(), call)
	d, actual := call.Decision, "allow"
	if refusal, ok := errors.AsType[*chain.Refusal](err); ok != d.Blocked || ok && (refusal.Rule != d.Rule || refusal.Code != -32602) {
		t.Fatalf("Request returned %#v with the decision %+v", err, d)
	}
	if d.Blocked {
		actual = "deny " + d.Rule
	} else if d.Approval {
		actual = "approve " + d.Rule
	}
	if d.WouldDeny != nil {
		actual += fmt.Sprint(" ", d.WouldDeny)
	}
	return actual
}

// ExpectOutcome fails t unless GetOutcome returns expected.
func ExpectOutcome(t *testing.T, s chain.Interceptor, call *chain.Call, expected string) {
	t.Helper()
	if actual := GetOutcome(t, s, call); actual != expected {
		t.Errorf("%.200s: got %q, expected %q", call.Message.Root.Raw(), actual, expected)
	}
}
