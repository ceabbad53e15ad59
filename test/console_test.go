package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/console"
	h "mcp-guardian/test/harness"
)

// decodeAdminResponse decodes the JSON body of an admin API response.
func decodeAdminResponse[T any](t *testing.T, r *h.Reply) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Body), &v); err != nil || r.Status != http.StatusOK {
		t.Fatalf("got %v: %v", r, err)
	}
	return v
}

func postDryRun(t *testing.T, g *h.Gateway, body string) *h.Reply {
	t.Helper()
	return h.PostMessage(t, g.AdminURL+"/api/policy/try", body, h.FormatBearerHeader(g.AdminToken())...)
}

func TestEveryDocumentedAdminRouteNeedsACredential(t *testing.T) {
	t.Parallel()
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, "servers: {a: {url: 'http://localhost:1'}}\nadmin: {listen: '127.0.0.1:0', roles: ops}\napprovals: {roles: checker}\n"+h.FormatAuthConfig(issuer))
	routes := regexp.MustCompile("(?m)^\\| `(GET|POST) (/\\S*)` \\| (anyone|approver|admin) \\|").FindAllStringSubmatch(readTextFile(t, h.GetProjectRoot(), "docs", "console.md"), -1)
	if len(routes) < 15 {
		t.Fatalf("found only %d routes in the docs", len(routes))
	}
	for _, route := range routes {
		method, path, needs := route[1], strings.NewReplacer("{id}", "x", "/profile", "/profile?seconds=1").Replace(route[2]), route[3]
		for _, caller := range []struct{ name, token, admitted string }{
			{"nobody", "", "anyone"},
			{"a wrong token", g.AdminToken() + "x", "anyone"},
			{"a user", issuer.IssueToken("ana", "analyst"), "anyone"},
			{"an approver", issuer.IssueToken("bo", "checker"), "anyone approver"},
			{"an admin", issuer.IssueToken("cy", "ops"), "anyone approver admin"},
		} {
			r := h.DoRequest(t, method, g.AdminURL+path, "", append(h.FormatBearerHeader(caller.token), "Cookie: token="+g.AdminToken())...)
			refused := r.Status == http.StatusUnauthorized || r.Status == http.StatusForbidden
			if refused == strings.Contains(caller.admitted, needs) || strings.Contains(r.Body, `"Not Found"`) {
				t.Errorf("%s %s gave %s %v", method, path, caller.name, r)
			}
		}
	}
	if s := decodeAdminResponse[console.Session](t, h.DoRequest(t, http.MethodGet, g.AdminURL+"/api/session", "", h.FormatBearerHeader(issuer.IssueToken("bo", "checker"))...)); s.Admin || s.User != "bo" {
		t.Errorf("an approver's session is %+v", s)
	}
	signIn := g.WaitForRecord("the sign-in", func(r audit.Record) bool { return r.Method == "sign-in" && r.UserID == "cy" })
	if signIn.Kind != audit.KindAdmin || !signIn.UserVerified || signIn.ClientAddress != "127.0.0.1" {
		t.Errorf("the sign-in was recorded as %s", signIn.Line)
	}
}

func TestConsoleEnforcesSameOriginAndLogsNoCredential(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {a: {url: 'http://localhost:1'}}")
	for path, kind := range map[string]string{"/": "text/html", "/js/main.js": "javascript", "/css/base.css": "text/css", "/icon.svg": "image/svg", "/api/status": "json"} {
		r := g.GetAdmin(path)
		policy := r.Header.Get("Content-Security-Policy")
		if r.Status != http.StatusOK || !strings.Contains(r.Header.Get("Content-Type"), kind) || strings.Contains(policy, "unsafe") ||
			!strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || r.Header.Get("Referrer-Policy") != "no-referrer" {
			t.Errorf("%s: %d %v", path, r.Status, r.Header)
		}
	}
	preflight := h.DoRequest(t, http.MethodOptions, g.AdminURL+"/api/reload", "", "Origin: https://other.example", "Access-Control-Request-Method: POST")
	if preflight.Header.Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("another origin is allowed: %v", preflight.Header)
	}
	if r := h.PostMessage(t, g.AdminURL+"/api/link", `{"code":""}`); r.Status != http.StatusForbidden {
		t.Errorf("with no link printed, an empty code got %v", r)
	}
	g.WaitForLog(`Console +\S+ +\(sign in with the token in \S+admin-token\)`)
	if strings.Contains(g.Log(), "#code=") || strings.Contains(g.Log(), g.AdminToken()) {
		t.Errorf("a credential is in the log:\n%s", g.Log())
	}
}

func TestAdminAPIStreamsAndSearchesOlderRecords(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+h.StartSampleDB(t)+"}}\n"+h.DropRule)
	g.CallTool("db", "", "query_db", `{"sql":"SELECT email FROM users WHERE id < 2"}`)
	for range store.RingSize + 1 {
		g.CallTool("db", "", "query_db", `{"sql":"DROP TABLE users"}`)
	}
	last := store.RingSize + 2
	for query, expected := range map[string]string{
		"?limit=2":                      fmt.Sprint([]int{last - 1, last}),
		fmt.Sprint("?after=", last-1):   fmt.Sprint([]int{last}),
		"?outcome=success":              "[]",
		"/search?outcome=success":       "[1]",
		"/search?found=email":           "[1]",
		"/search?text=select+EMAIL":     "[1]",
		"/search?rule=no-drop&limit=1":  fmt.Sprint([]int{last}),
		"/search?user=nobody&since=24h": "[]",
	} {
		r := g.GetAdmin("/api/audit" + query)
		var got []uint64
		for _, record := range decodeAdminResponse[[]audit.Record](t, r) {
			got = append(got, record.Seq)
		}
		if fmt.Sprint(got) != expected || r.Header.Get("Last-Seq") != fmt.Sprint(last) {
			t.Errorf("%s: got %v up to %s, expected %s", query, got, r.Header.Get("Last-Seq"), expected)
		}
	}
	if r := g.GetAdmin("/api/audit/search?outcome=success"); !strings.Contains(r.Body, string(g.ReadRecords()[0].Line)) {
		t.Errorf("the record is not as it is stored: %v", r)
	}
	for query, expected := range map[string]string{
		"audit?usr=ana": `did you mean \"user\"`, "audit?outcome=denyed": "denied", "audit?limit=1001": "at most 1000",
		"audit?after=-1": "whole number", "audit/search?after=1": "no parameter", "activity?window=2h": "15m, 1h or 24h",
	} {
		if r := g.GetAdmin("/api/" + query); r.Status != http.StatusBadRequest || !strings.Contains(r.Body, expected) {
			t.Errorf("%s: got %v, expected %q", query, r, expected)
		}
	}

	history, total := decodeAdminResponse[console.ActivityHistory](t, g.GetAdmin("/api/activity?window=15m")), console.CallCounts{}
	for _, step := range history.Steps {
		total = console.CallCounts{Calls: total.Calls + step.Calls, Denied: total.Denied + step.Denied, Findings: total.Findings + step.Findings}
	}
	if total.Calls != last || total.Denied != last-1 || total.Findings == 0 || history.Rules[0].Name != "no-drop" || history.Detectors[0].Name != "email" {
		t.Errorf("the charts show %+v, %v and %v", total, history.Rules, history.Detectors)
	}
}

func TestConsoleShowsAndEvaluatesActivePolicy(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	servers := "servers: {a: {" + server.Keys + "}, b: {url: 'http://localhost:1', headers: {X-Key: hunter2}}}\n"
	g := h.StartGateway(t, servers+"policy: {rules: [{name: no-mail, action: deny, findings: email, exempt-roles: support}]}")
	for role, expected := range map[string]string{"analyst": `{"action":"DENY","rule":"no-mail"`, "support": `{"action":"ALLOW"`} {
		arguments := `{"text":"` + h.Secret + `","n":12345678901234567890}`
		r := postDryRun(t, g, `{"server":"a","tool":"echo","arguments":`+arguments+`,"user":{"roles":["`+role+`"]}}`)
		eval := g.Run("", "policy", "eval", "--json", "--server", "a", "--tool", "echo", "--arguments", arguments, "--role", role)
		if !strings.HasPrefix(r.Body, expected) || r.Body != eval.Stdout {
			t.Errorf("as %s the console says\n%sand policy eval\n%s", role, r.Body, eval.Stdout)
		}
	}
	for body, expected := range map[string]string{
		`{"server":"c","tool":"echo"}`: "there is no server", `{"server":"a"}`: "give a tool", `{"server":"a","tool":"echo","role":"x"}`: "unknown field", `{`: "cannot be read",
	} {
		if r := postDryRun(t, g, body); r.Status != http.StatusBadRequest || !strings.Contains(r.Body, expected) {
			t.Errorf("%s: got %v, expected %q", body, r, expected)
		}
	}
	for _, record := range g.ReadRecords() {
		if record.Method != "try" || strings.Contains(string(record.Line), h.Secret) {
			t.Errorf("the log holds %s", record.Line)
		}
	}
	if n := len(g.ReadRecords()); n != 2 || server.ReceivedText() != "" {
		t.Errorf("there are %d records, and the server saw %q", n, server.ReceivedText())
	}

	g.WriteConfig(servers + "policy: {rules: [{name: broken}]}")
	if g.Reload() {
		t.Fatal("a rule without an action was accepted")
	}
	r := g.GetAdmin("/api/policy")
	if p := decodeAdminResponse[console.Policy](t, r); !strings.Contains(p.YAML, "- name: no-mail\n") || p.Rules[0].Action != "DENY" || strings.Contains(r.Body, "hunter2") ||
		!strings.Contains(fmt.Sprint(p.Files), `"rule": "no-mail"`) {
		t.Errorf("the policy in force is %v", r)
	}
}

func TestDryRunDoesNotDetokenize(t *testing.T) {
	t.Parallel()
	server := h.NewServer(t, h.Streamable)
	g := h.StartGateway(t, "servers: {a: {"+server.Keys+"}}\ndlp: {action: tokenize}")
	arguments := `{"text":` + h.EncodeJSON(g.CallTool("a", "", "secret", "{}").Text()) + `}`
	if g.CallTool("a", "", "echo", arguments); strings.Contains(arguments, h.Secret) || !strings.Contains(server.ReceivedText(), `"text":"mail `+h.Secret) {
		t.Fatalf("%s is not a token that the gateway restores: the server saw %s", arguments, server.ReceivedText())
	}
	if r := postDryRun(t, g, `{"tool":"echo","arguments":`+arguments+`}`); r.Status != http.StatusOK || strings.Contains(r.Body, h.Secret) {
		t.Errorf("the trial gave %v", r)
	}
}
