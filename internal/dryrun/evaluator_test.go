package dryrun

import (
	"log/slog"
	"path/filepath"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/policy"
)

const testConfig = `guardian:
  servers: {db: {url: "http://localhost:1/mcp", labels: confidential}}
  policy:
    rules:
      - {name: no-email, action: DENY, findings: email}
      - {name: after-read, action: APPROVE, labels: confidential}
`

func TestExplainPassesFindingsLabelsAndLockStateToThePolicy(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	cfg, err := config.Parse(filepath.Join(t.TempDir(), config.DefaultFile), []byte(testConfig))
	if err != nil {
		t.Fatal(err)
	}
	policyStage, err := policy.Load(t.Context(), cfg, log)
	if err != nil {
		t.Fatal(err)
	}
	lock := &pin.Lock{Servers: map[string]pin.Tools{"db": {"add": []byte(`{"name":"add"}`)}}}
	evaluator, err := New(cfg, policyStage, lock, log)
	if err != nil {
		t.Fatal(err)
	}
	for _, testCase := range []struct {
		request Request
		action  config.Action
		rule    string
	}{
		{Request{Tool: "add"}, config.Allow, "default-action"},
		{Request{Tool: "zip"}, config.Deny, "pinned-tools"},
		{Request{Tool: "add", Pin: "changed"}, config.Deny, "pinned-tools"},
		{Request{Tool: "add", Labels: []string{"confidential"}}, config.Approve, "after-read"},
		{Request{Tool: "add", Arguments: []byte(`{"to":"user@example.com"}`)}, config.Deny, "no-email"},
		{Request{Tool: "add", Arguments: []byte(`{"a":1,"a":2}`)}, config.Deny, "invalid-request"},
	} {
		message, err := testCase.request.BuildMessage()
		if err != nil {
			t.Fatal(err)
		}
		got, err := evaluator.ExplainMessage(t.Context(), &testCase.request, message)
		if err != nil || got.Action != testCase.action || got.Rule != testCase.rule {
			t.Errorf("%s: got %+v and %v, expected %s by %s", message, got, err, testCase.action, testCase.rule)
		}
	}
}
