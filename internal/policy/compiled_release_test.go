package policy

import (
	"fmt"
	"log/slog"
	"os"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/policytest"
)

const releasedPolicyDirectory = "testdata/compiled_87aa9f8/"

func loadReleasedBundle(t *testing.T, more string, files ...string) (*Stage, error) {
	t.Helper()
	archive, err := os.ReadFile(releasedPolicyDirectory + "bundle.tar.gz")
	if err != nil {
		t.Fatal(err)
	}
	return loadStage(t, "bundle: {path: b.tar.gz, insecure-unsigned: true}"+more, append(files, "b.tar.gz", string(archive))...)
}

func TestBundleOfEarlierReleaseDecidesLikeItsSource(t *testing.T) {
	compiled, err := loadReleasedBundle(t, "")
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(releasedPolicyDirectory + "guardian.yaml")
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Parse(releasedPolicyDirectory+"guardian.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	current, err := Load(t.Context(), cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	dba := policytest.NewUser("dana", "dba")
	// The expected outcomes are those of "policy eval" in release 87aa9f8.
	for _, c := range []struct {
		user                      *chain.User
		tool, arguments, expected string
		limitCount                int
	}{
		{alice, "query", `{"sql":"select 1"}`, "allow", 0},
		{alice, "query", `{"sql":"select pg_sleep(1)"}`, "deny default-action", 0},
		{alice, "query", `{"sql":"update t set a = 1"}`, "deny default-action", 0},
		{alice, "export", `{"limit":1000}`, "allow", 1},
		{alice, "export", `{"limit":1001}`, "deny default-action", 0},
		{alice, "search", `{"query":"a"}`, "allow [trial]", 0},
		{alice, "search", `{"query":""}`, "deny custom [trial]", 0},
		{alice, "send_mail", `{}`, "approve review", 0},
		{dba, "query", `{"sql":"update t set a = 1"}`, "allow", 0},
		{dba, "query", `{"sql":"drop table t"}`, "deny no-drop", 0},
	} {
		for _, s := range []*Stage{compiled, current} {
			call := policytest.NewToolCall(c.user, c.tool, c.arguments)
			policytest.ExpectOutcome(t, s, call, c.expected)
			if len(call.Decision.Limits) != c.limitCount {
				t.Errorf("%s %s has the limits %v, expected %d", c.tool, c.arguments, call.Decision.Limits, c.limitCount)
			}
		}
	}
	for _, s := range []*Stage{compiled, current} {
		if actual := fmt.Sprint(listVisibleTools(t, s, alice, "query", "export", "other")); actual != "[query export]" {
			t.Errorf("the visible tools are %s", actual)
		}
	}
}

func TestBundleOfEarlierReleaseRejectsVerdictsThatItWouldIgnore(t *testing.T) {
	for _, rule := range []string{`rewrite contains {"max_rows": 1}`, `deny_response contains "no"`} {
		_, err := loadReleasedBundle(t, ", paths: r.rego", "r.rego", "package guardian.rules.r\n"+rule+` if input.tool == "query"`)
		expectErrorText(t, err, "r.rego:2", "an earlier release compiled the policy")
	}
}
