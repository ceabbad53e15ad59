package dlp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func checkText(t *testing.T, s *Stage, text, expected string) {
	t.Helper()
	if got := redactThroughStream(t, s, text); got != expected {
		t.Errorf("as a stream:\n got %s\nwant %s", got, expected)
	} else if got := redactReplyText(t, s, newToolCall("query"), text); got != expected {
		t.Errorf("in a reply:\n got %s\nwant %s", got, expected)
	} else if got := redactThroughStream(t, s, expected); got != expected {
		t.Errorf("redacted again:\n got %s\nwant %s", got, expected)
	}
}

func TestCases(t *testing.T) {
	data, err := os.ReadFile("testdata/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	s := newStage(t, "", "")
	for line := range bytes.Lines(data) {
		var c struct{ Text, Want string }
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		checkText(t, s, c.Text, c.Want)
	}
}

// TestSamples reads files of samples that are separated by blank lines. «» marks what is redacted.
func TestSamples(t *testing.T) {
	s := newStage(t, "", "")
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no samples")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for sample := range strings.SplitSeq(strings.TrimSpace(string(data)), "\n\n") {
			text, expected := parseSample(sample)
			checkText(t, s, text, expected)
			if strings.Contains(text, "\n") {
				windows := strings.NewReplacer("\n", "\r\n")
				checkText(t, s, "\uFEFF"+windows.Replace(text), "\uFEFF"+windows.Replace(expected))
			}
		}
	}
}

func TestAnEntityIsReadAlsoWhenItsAmpersandIsEscaped(t *testing.T) {
	s := newStage(t, "", "")
	for text, expected := range map[string]string{
		`to ann\u0026#64;example.com now`:                                         `to ` + Marker + ` now`,
		`a\u0026b=13912340001\u0026quota`:                                         `a\u0026b=` + Marker + `\u0026quota`,
		`{\u0026quot;password\u0026quot;:\u0026quot;hunter2\u0026quot;}`:          `{\u0026quot;password\u0026quot;:\u0026quot;` + Marker + `\u0026quot;}`,
		`{\"html\":\"\\u0026#34;ann\\u0026#x40;example.com\\u0026#34;\",\"n\":1}`: `{\"html\":\"\\u0026#34;` + Marker + `\\u0026#34;\",\"n\":1}`,
	} {
		const frame = `{"id":1,"result":{"content":[{"type":"text","text":"%s"}]}}`
		if got := runReply(t, s, newToolCall("query"), fmt.Sprintf(frame, text)); got != fmt.Sprintf(frame, expected) {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestRedactSecretsKeepsPersonalData(t *testing.T) {
	s, inner := newStage(t, "", ""), base64.StdEncoding.EncodeToString([]byte("mail to ann@example.com"))
	for _, sample := range []string{"ann@example.com «ghp_Zx81mQp4Lr7Tn2Vb9Kd3» 13912340001", inner} {
		if text, expected := parseSample(sample); s.RedactSecrets(text) != expected || s.RedactText(text) == expected {
			t.Errorf("%s became %s, and in full %s", text, s.RedactSecrets(text), s.RedactText(text))
		}
	}
}
