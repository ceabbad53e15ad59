package console

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy"
)

func mustFormatPolicyYAML(t rapid.TB, cfg *config.Config) string {
	t.Helper()
	text, err := formatPolicyYAML(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestPolicyYAMLRoundTripPreservesRevision(t *testing.T) {
	paths, _ := filepath.Glob("../../policies/examples/*/guardian.yaml")
	if len(paths) < 5 {
		t.Fatalf("found only %v", paths)
	}
	revision := func(cfg *config.Config) string {
		stage, err := policy.Load(t.Context(), cfg, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		return stage.Revision()
	}
	for _, path := range paths {
		cfg, err := config.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		text := mustFormatPolicyYAML(t, cfg)
		reparsed, err := config.Parse(path, []byte(strings.ReplaceAll(text, "\n      sql:\n        -", "\n      url: http://localhost:1\n      sql:\n        -")))
		if err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
		for id, server := range reparsed.Servers {
			cfg.Servers[id].SQL = server.SQL
		}
		expected := revision(cfg)
		if reparsed.Servers = cfg.Servers; revision(reparsed) != expected {
			t.Errorf("%s is another policy as\n%s", path, text)
		}
	}
}

func TestRuleStringsRoundTripThroughYAML(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "null", "no", "1", " ", "-", ".", "/", ":", "#", ",", "[", "'", `"`, `\`, "\n", "\t", "*", "${X}", "$", "删", "\u202e"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 1, 5).Filter(func(all []string) bool {
			return strings.TrimSpace(strings.Join(all, "")) != ""
		}).Draw(t, "text"), "")
		file := fmt.Sprintf("guardian: {policy: {rules: {name: %s, action: deny, keywords: [%[1]s], arguments: {path: a, equals: [%[1]s, 1]}}}}", strconv.Quote(config.EscapeVariables(text)))
		for range 2 {
			cfg, err := config.Parse(config.DefaultFile, []byte(file))
			if err != nil {
				t.Fatalf("%v in\n%s", err, file)
			}
			if rule := cfg.Policy.Rules[0]; rule.Name != text || rule.Keywords[0] != text || rule.Arguments[0].Equals[0][0] != '"' || string(rule.Arguments[0].Equals[1]) != "1" {
				t.Fatalf("%q became %+v in\n%s", text, rule, file)
			}
			file = mustFormatPolicyYAML(t, cfg)
		}
	})
}

func TestPolicyYAMLOmitsSecrets(t *testing.T) {
	path := filepath.Join(t.TempDir(), config.DefaultFile)
	if err := os.WriteFile(path, []byte(`guardian:
  servers:
    db: {url: "http://localhost:1/?key=hunter2", headers: &headers {Authorization: hunter2}, sql: {argument: q, dialect: mysql}}
  policy:
    # the password is hunter2
    bundle: {url: "https://me:hunter2@example.com/b.tar.gz?sig=hunter2", headers: *headers, insecure-unsigned: true, poll-interval: 1m}
`), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	const expected = `guardian:
  policy:
    default-action: ALLOW
    bundle:
      url: "https://example.com/b.tar.gz"
      poll-interval: 1m
      headers:
        Authorization: "[secret]"
      insecure-unsigned: true
  servers:
    db:
      sql:
        - argument: q
          dialect: mysql
`
	if got := mustFormatPolicyYAML(t, cfg); got != expected {
		t.Errorf("got\n%s", got)
	}
}
