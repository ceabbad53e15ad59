package dlp

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

func formatImportSetting(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gitleaks.toml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("import: [%q]", path)
}

func TestImportedRulesHonourKeywordsEntropyAndAllowlists(t *testing.T) {
	data, err := os.ReadFile("testdata/gitleaks.toml")
	if err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{string(data), "\uFEFF" + strings.ReplaceAll(string(data), "\n", "\r\n")} {
		s := newStage(t, formatImportSetting(t, content), "")
		for _, sample := range []string{
			"deploy-code: «k3x9q7wz»", "deploy-code=aaaabbbb", "deploy-code=sample12", "é\n\"VENDOR\" V«481516»", "part V481516",
			"vendor V481516 # public", "vendor V000000",
		} {
			text, redacted := parseSample(sample)
			checkText(t, s, text, redacted)
		}
	}
	s := newStage(t, formatImportSetting(t, string(data))+", disable: [acme-deploy-key]", "")
	checkText(t, s, "deploy-code: k3x9q7wz", "deploy-code: k3x9q7wz")
}

func TestImportSkipsCopiesOfTheDefaultRules(t *testing.T) {
	const text = "discord_client: 123456789012345678"
	checkText(t, newStage(t, formatImportSetting(t, gitleaks.DefaultConfig), ""), text, text)
}

func TestImportErrorsNameTheirCause(t *testing.T) {
	for setting, expected := range map[string]string{
		"import: [/missing.toml]":                                       "missing.toml: no such file",
		formatImportSetting(t, "[extend]\npath = 'base.toml'"):          `extend.path is "base.toml"`,
		formatImportSetting(t, "[[rules]]\nid = 'email'\nregex = 'x1'"): `the id "email" is taken`,
	} {
		if _, err := loadStage(setting, ""); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got error %v, expected %q", setting, err, expected)
		}
	}
}

func TestPersonalGroupIsOptIn(t *testing.T) {
	text, redacted := parseSample(`{"first_name":"«Ann»","dob":"«1988-04-12»"}`)
	checkText(t, newStage(t, "", ""), text, text)
	checkText(t, newStage(t, "enable: [personal]", ""), text, redacted)
	s := newStage(t, "enable: [personal]", "detectors: [secrets]")
	if got := redactReplyText(t, s, newToolCall("query"), text); got != text {
		t.Errorf("with detectors: [secrets], got %s, expected %s", got, text)
	}
}
