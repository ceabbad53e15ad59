package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/policy/suggest"
	"mcp-guardian/internal/policy/suggest/suggesttest"
	"mcp-guardian/internal/protocol/rawjson"
)

// A suggestFixture is a working directory with a configuration, and a log under construction.
type suggestFixture struct {
	t         *testing.T
	log       bytes.Buffer
	evaluator *policyEvaluator // of the suggested configuration
}

const suggestedConfigPath = "out/preview.yaml"

func newSuggestFixture(t *testing.T, configText string) *suggestFixture {
	t.Chdir(t.TempDir())
	f := &suggestFixture{t: t}
	f.writeFile(config.DefaultFile, configText)
	return f
}

func (f *suggestFixture) writeFile(name, text string) {
	if err := createFile(name, text, 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *suggestFixture) readFile(name string) string {
	text, err := os.ReadFile(name)
	if err != nil {
		f.t.Fatal(err)
	}
	return string(text)
}

func (f *suggestFixture) runCommand(expectedCode int, args ...string) string {
	f.t.Helper()
	var stdout, stderr strings.Builder
	if code := Run(f.t.Context(), args, nil, &stdout, &stderr); code != expectedCode {
		f.t.Fatalf("%q: exit code %d, expected %d\n%s%s", args, code, expectedCode, &stdout, &stderr)
	}
	if expectedCode == 2 {
		return stderr.String()
	}
	return stdout.String()
}

func (f *suggestFixture) addCalls(count int, role, server, tool, arguments string, changes ...func(*audit.Record)) {
	for i := range count {
		at := time.Date(2026, 11, 1, 0, i, 0, 0, time.UTC)
		record := suggesttest.NewRecord(at, fmt.Sprint(role, i%4), []string{role}, server, tool, arguments)
		for _, change := range changes {
			change(record)
		}
		_ = suggesttest.WriteRecord(&f.log, record) // writes to a buffer cannot fail
	}
}

// suggestPolicy runs the command on the log, and checks that the result passes its own cases.
func (f *suggestFixture) suggestPolicy(flags ...string) (report suggestReport) {
	f.t.Helper()
	f.writeFile("log.jsonl", f.log.String())
	output := f.runCommand(0, append([]string{"policy", "suggest", "--json", "--out", "out", "log.jsonl"}, flags...)...)
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		f.t.Fatal(err)
	}
	f.t.Log(f.readFile(suggestedConfigPath), f.readFile("out/report.txt"))
	f.runCommand(0, "policy", "test", "--config", suggestedConfigPath)
	env := commandEnv{configFile: suggestedConfigPath, stderr: f.t.Output()}
	evaluator, err := env.loadPolicyEvaluator(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	f.evaluator = evaluator
	return report
}

// expectDecision checks the suggested policy's action for a tool call.
func (f *suggestFixture) expectDecision(expected config.Action, role, server, tool, arguments, claims string) {
	f.t.Helper()
	c := &policyCase{Server: server, Tool: tool, Arguments: []byte(arguments), Expect: expected}
	c.User.ID, c.User.Roles, c.User.Claims = "tester", []string{role}, []byte(claims)
	if !f.evaluator.isReproducible(f.t.Context(), c) {
		f.t.Errorf("role %q, tool %q, arguments %s, claims %s: expected %s", role, tool, arguments, claims, expected)
	}
}

func TestSuggestRecoversTheIntendedPolicy(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	var outside bytes.Buffer
	_ = suggesttest.WriteTraffic(&f.log, 1, 12_000, true) // writes to a buffer cannot fail
	_ = suggesttest.WriteTraffic(&outside, 2, 2000, false)
	report := f.suggestPolicy()
	if days := report.HoldoutStart.Sub(report.From).Round(time.Hour).Hours() / 24; days != 23 {
		t.Errorf("learned from %v days, expected 23", days)
	}
	if replay := report.Replay; replay.Calls < 2700 || replay.Same*100 < replay.Calls*99 {
		t.Errorf("%d of %d held-out calls are allowed, expected 99%%", replay.Same, replay.Calls)
	}
	if report.Rules+1 >= 60 || report.Cases < 2*report.Rules {
		t.Errorf("%d rules and %d cases, expected under 60 rules with 2 cases each", report.Rules+1, report.Cases)
	}
	f.writeFile("outside.jsonl", outside.String())
	var replay replayReport
	output := f.runCommand(1, "policy", "replay", "--json", "--config", suggestedConfigPath, "outside.jsonl")
	if err := json.Unmarshal([]byte(output), &replay); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d of %d calls outside the intended policy are denied", replay.Changed, replay.Calls)
	if replay.Calls != 2000 || replay.Changed*100 < replay.Calls*99 {
		t.Error("expected 99% of 2000")
	}
}

func TestSuggestKeepsCallerTextLiteral(t *testing.T) {
	t.Setenv("SUGGEST_SECRET", "expanded")
	f := newSuggestFixture(t, suggesttest.Config)
	texts := []string{
		"*", "a?c", "[a-z]", "{x,y}", `back\slash`, "${SUGGEST_SECRET}", "$${SUGGEST_SECRET}", "${file:log.jsonl}",
		"a\n      - {name: all, action: ALLOW}", "k: v # c", `"'`, "true", "null", "007", "<<", "!tag", "&a", " pad ",
		"a\u2028b\u0085", "`",
	}
	formatArguments := func(text string) string { return `{"mode":` + string(rawjson.AppendQuoted(nil, text)) + `}` }
	for _, text := range texts {
		f.addCalls(20, text, "git", text, formatArguments(text))
	}
	f.addCalls(20, "r", "files", "read", `{"path":"/srv/${SUGGEST_SECRET}/a: [b]/x.txt"}`)
	if report := f.suggestPolicy("--holdout", "0"); report.Rules != len(texts)+1 || report.Cases != 3*report.Rules {
		t.Errorf("%d rules and %d cases, expected %d rules with 3 cases each", report.Rules, report.Cases, len(texts)+1)
	}
	f.expectDecision(config.Allow, "r", "files", "read", `{"path":"/srv/${SUGGEST_SECRET}/a: [b]/y"}`, "{}")
	for text, other := range map[string]string{"*": "x", "a?c": "abc", "[a-z]": "b", "{x,y}": "x", "${SUGGEST_SECRET}": "expanded"} {
		f.expectDecision(config.Deny, text, "git", other, formatArguments(text), "{}")
		f.expectDecision(config.Deny, text, "git", text, formatArguments(other), "{}")
		f.expectDecision(config.Deny, other, "git", text, formatArguments(text), "{}")
	}
	f.expectDecision(config.Deny, "true", "git", "true", `{"mode":true}`, "{}")
}

func markUntrusted(r *audit.Record) { r.ReadLabels = []string{"untrusted"} }

func TestSuggestGrantsOnlyFrequentTrustedAllowedCalls(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	markRedacted := func(r *audit.Record) { r.ParamsRedacted = true }
	f.addCalls(300, "r", "files", "read", `{"path":"/srv/docs/a.md"}`)
	f.addCalls(1, "r", "files", "read", `{"path":"/etc/hosts"}`)
	f.addCalls(9, "r", "files", "read", `{"path":"/home/keys/a.pem"}`, markUntrusted)
	f.addCalls(1, "r", "git", "rare", `{}`)
	f.addCalls(9, "r", "git", "injected", `{}`, markUntrusted)
	f.addCalls(9, "r", "git", "blocked", `{}`, func(r *audit.Record) { r.PolicyBlocked = true })
	f.addCalls(9, "r", "git", "failed", `{}`, func(r *audit.Record) { r.Outcome = chain.Errored })
	f.addCalls(9, "r", "git", "approved", `{}`, func(r *audit.Record) { r.ApprovalID = "1" })
	f.addCalls(9, "r", "git", "shadowed", `{}`, func(r *audit.Record) { r.WouldDeny = []string{"no-drop"} })
	f.addCalls(9, "r", "git", "unverified", `{}`, func(r *audit.Record) { r.UserVerified = false })
	f.addCalls(9, "r", "db", "query", `{"sql":"SELECT 1"}`, func(r *audit.Record) { r.ParamsTruncated = true })
	f.addCalls(30, "r", "tickets", "mail", `{"to":"`+detect.Marker+`"}`, markRedacted)
	f.addCalls(30, "r", "tickets", detect.Marker, `{}`, markRedacted)
	report := f.suggestPolicy("--holdout", "0")
	expected := []suggest.ReviewItem{
		{Reason: "untrusted", Role: "r", Server: "files", Target: "read", Detail: "path inside /home/keys", Calls: 9},
		{Reason: "untrusted", Role: "r", Server: "git", Target: "injected", Calls: 9},
		{Reason: "unknown-sql", Role: "r", Server: "db", Target: "query", Calls: 9},
		{Reason: "rare", Role: "r", Server: "files", Target: "read", Detail: "path inside /etc", Calls: 1},
		{Reason: "rare", Role: "r", Server: "git", Target: "rare", Calls: 1},
	}
	if !slices.Equal(report.Review, expected) {
		t.Errorf("review items %+v, expected %+v", report.Review, expected)
	}
	for _, tool := range []string{"rare", "injected", "blocked", "failed", "approved", "shadowed", "unverified"} {
		f.expectDecision(config.Deny, "r", "git", tool, `{}`, "{}")
	}
	f.expectDecision(config.Deny, "r", "db", "query", `{"sql":"SELECT 1"}`, "{}")
	f.expectDecision(config.Deny, "r", "files", "read", `{"path":"/home/keys/a.pem"}`, "{}")
	f.expectDecision(config.Allow, "r", "tickets", "mail", `{"to":"sales"}`, "{}")
	text := f.readFile(suggestedConfigPath)
	if strings.Contains(text, "REDACTED") || !strings.Contains(text, "# 301 calls by 4 users, 2026-11-01 to 2026-11-01") {
		t.Error("expected a rule with the evidence of 301 calls, and no redaction marker")
	}
}

func TestSuggestPreservesTheExistingConfiguration(t *testing.T) {
	t.Setenv("SUGGEST_SECRET", "secret-from-environment")
	f := newSuggestFixture(t, `guardian:
  data-dir: data
  servers:
    db:
      url: http://localhost:3001
      headers: {A: "${SUGGEST_SECRET}", B: "${file:token}"}
      sql: {tools: [query], argument: sql, dialect: postgres}
    files: {command: [./server]}
  policy:
    default-action: DENY
    rules:
      - name: readers
        action: ALLOW
        only-roles: [analyst, intern]
        tools: &tools [query, export, backup]
        claims: {department: [sales]}
      - {name: tables, action: ALLOW, roles: dba, sql: {tables: [orders, refunds]}}
      - {name: legacy, action: ALLOW, servers: files}
      - {name: no-drop, action: DENY, tools: *tools, keywords: [drop]} # a comment
      - {name: hold, action: APPROVE, tools: purge}
      - {name: rate, action: LIMIT, limit: {calls: 60, per: 1m}}
      - {name: dry, action: REWRITE, tools: export, rewrite: {arguments: {mode: {value: dry}}}}
`)
	f.writeFile("token", "secret-from-file")
	f.addCalls(30, "analyst", "db", "export", `{"mode":"wet"}`)
	f.addCalls(30, "analyst", "db", "query", `{"sql":"SELECT id FROM orders"}`)
	f.addCalls(30, "dba", "db", "query", `{"sql":"SELECT id FROM orders"}`)
	f.addCalls(30, "dba", "db", "query", `{"sql":"SELECT id FROM salaries"}`) // allowed by an earlier policy
	report := f.suggestPolicy("--holdout", "0")
	expectedUnused := []suggest.UnusedGrant{
		{Rule: "readers", Key: "only-roles", Item: "intern"},
		{Rule: "readers", Key: "tools", Item: "backup"},
		{Rule: "tables", Key: "tables", Item: "refunds"},
		{Rule: "legacy"},
	}
	if !slices.Equal(report.UnusedGrants, expectedUnused) {
		t.Errorf("unused grants %+v, expected %+v", report.UnusedGrants, expectedUnused)
	}
	f.expectDecision(config.Allow, "analyst", "db", "export", `{"mode":"wet"}`, `{"department":"sales"}`)
	f.expectDecision(config.Deny, "analyst", "db", "export", `{"mode":"wet"}`, `{"department":"legal"}`)
	f.expectDecision(config.Deny, "dba", "db", "query", `{"sql":"SELECT id FROM salaries"}`, "{}")

	cfg, err := config.Load(suggestedConfigPath)
	if err != nil {
		t.Fatal(err)
	}
	directory, _ := filepath.Abs(".")
	if string(cfg.DataDir) != filepath.Join(directory, "data") || string(cfg.Servers["files"].Dir) != directory ||
		cfg.Servers["db"].Headers["B"] != "secret-from-file" {
		t.Errorf("a relative path changed: data-dir %s, dir %s", cfg.DataDir, cfg.Servers["files"].Dir)
	}
	for i, name := range []string{"no-drop", "hold", "rate", "dry", "analyst-db-export"} {
		if cfg.Policy.Rules[i].Name != name {
			t.Errorf("rule %d is %q, expected %q", i, cfg.Policy.Rules[i].Name, name)
		}
	}
	if text := f.readFile(suggestedConfigPath); strings.Contains(text, "secret-from") || !strings.Contains(text, "# a comment") {
		t.Error("expected the comment and no expanded secret")
	}
	if err := os.Rename("out/guardian.yaml", config.DefaultFile); err != nil {
		t.Fatal(err)
	}
	replacement, err := config.Load(config.DefaultFile)
	if err != nil {
		t.Fatal(err)
	}
	if replacement.DataDir != cfg.DataDir || replacement.Servers["db"].Headers["B"] != "secret-from-file" ||
		len(replacement.Policy.Rules) != len(cfg.Policy.Rules) {
		t.Errorf("the replacement differs from the preview: data-dir %s, %d rules", replacement.DataDir, len(replacement.Policy.Rules))
	}
	if message := f.runCommand(2, "policy", "suggest", "--out", ".", "log.jsonl"); !strings.Contains(message, "exists") {
		t.Errorf("error %q, expected a refusal to overwrite", message)
	}
}

func TestSuggestGrantsResourcesAndPromptsUnderACommonRole(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	addRequests := func(role, method, params string) {
		f.addCalls(8, role, "files", "", "{}", func(r *audit.Record) {
			r.Method, r.ParamsSummary, r.Roles = method, params, []string{"employee", role}
		})
	}
	addRequests("hr", "resources/read", `{"uri":"file:///srv/people/a.pdf"}`)
	addRequests("hr", "tools/list", `{}`)
	addRequests("sre", "prompts/get", `{"name":"triage"}`)
	addRequests("sre", "resources/read", `{"uri":"file:///motd"}`)
	f.suggestPolicy("--holdout", "0")
	var grants []string
	for _, rule := range f.evaluator.cfg.Policy.Rules[1:] {
		grants = append(grants, fmt.Sprint(rule.OnlyRoles, rule.Prompts, rule.Resources))
	}
	expected := []string{"[hr] [] [file:///srv/people/*]", "[sre] [triage] []", "[sre] [] [file:///motd]"}
	if !slices.Equal(grants, expected) {
		t.Errorf("grants %q, expected %q", grants, expected)
	}
}

func TestSuggestReportsExistingTestsThatFail(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config+"    paths: [policies]\n")
	f.writeFile("policies/old_test.yaml", "anyone may merge: {server: git, tool: merge, expect: ALLOW}\n")
	f.addCalls(9, "r", "git", "get_file", `{}`)
	f.writeFile("log.jsonl", f.log.String())
	output := f.runCommand(0, "policy", "suggest", "--out", "out", "log.jsonl")
	if !strings.Contains(output, "old_test.yaml:1: anyone may merge") {
		t.Errorf("expected the failing test in %q", output)
	}
}

func TestSuggestRejectsALogOverItsLimits(t *testing.T) {
	f := newSuggestFixture(t, suggesttest.Config)
	for i := range 20_001 {
		f.addCalls(1, "r", "git", fmt.Sprint("tool", i), `{}`)
	}
	f.writeFile("log.jsonl", f.log.String())
	message := f.runCommand(2, "policy", "suggest", "--out", "out", "log.jsonl")
	if _, err := os.Stat("out"); err == nil || !strings.Contains(message, "20000 combinations of role and target") {
		t.Errorf("error %q, expected the limit and no output directory", message)
	}
}
