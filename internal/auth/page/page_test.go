package page

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func TestMessageStaysText(t *testing.T) {
	w := httptest.NewRecorder()
	RenderError(w, http.StatusBadGateway, "<b>title", "<img src=x>\u202e")
	body := w.Body.String()
	if w.Code != http.StatusBadGateway || !strings.Contains(body, "&lt;b&gt;title") || !strings.Contains(body, "&lt;img src=x&gt;") ||
		strings.Contains(body, "\u202e") {
		t.Errorf("status %d, body %s", w.Code, body)
	}
}

func TestPolicyAllowsTheInlineStyleAndScript(t *testing.T) {
	w := httptest.NewRecorder()
	RenderError(w, http.StatusOK, "title", "message")
	policy := w.Header().Get("Content-Security-Policy")
	for _, element := range []string{"style", "script"} {
		content := regexp.MustCompile(`(?s)<` + element + `>(.*)</` + element + `>`).FindStringSubmatch(w.Body.String())[1]
		if expected := element + "-src " + formatHashSource(content); !strings.Contains(policy, expected) {
			t.Errorf("the policy %q lacks %q", policy, expected)
		}
	}
}
