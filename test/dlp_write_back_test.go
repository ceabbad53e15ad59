package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// startFileMock starts a server with one file. Its tool "write" stores the argument "content", and every tool returns
// the file.
func startFileMock(t *testing.T, content string) (url string, file *atomic.Pointer[string]) {
	t.Helper()
	file = new(atomic.Pointer[string])
	file.Store(&content)
	return h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		if m.Params.Get("name").EqualsString("write") {
			file.Store(new(m.Params.Get("arguments", "content").Str()))
		}
		fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult(*file.Load())))
	}), file
}

func writeMockFile(g *h.Gateway, token, content string) *h.Reply {
	return g.CallTool("files", token, "write", `{"content":`+h.EncodeJSON(content)+`}`)
}

func getRefusalRule(reply *h.Reply) string { return reply.Error.Get("data", "rule").Str() }

func TestTokenIsRestoredOnlyWhereItsValueIsFoundAgain(t *testing.T) {
	t.Parallel()
	const content = "owner=" + h.Secret + "\nDB_PASSWORD=hunter2\n"
	url, file := startFileMock(t, content)
	g := h.StartGateway(t, "servers: {files: {url: "+url+"}}\ndlp: {action: tokenize}")
	shown := g.CallTool("files", "", "read", `{}`).Text()
	_, token, _ := strings.Cut(shown, "DB_PASSWORD=")
	for _, text := range []string{"log in with " + token, shown + token} {
		if reply := writeMockFile(g, "", text); getRefusalRule(reply) != "dlp-tokens" || *file.Load() != content {
			t.Fatalf("writing %q gave %v, and the file holds %q", text, reply, *file.Load())
		}
	}
	if reply := writeMockFile(g, "", "PORT=1\n"+shown); *file.Load() != "PORT=1\n"+content {
		t.Errorf("got %v, and the file holds %q", reply, *file.Load())
	}
}

func TestInvalidTokenOrMaskCannotOverwriteAValue(t *testing.T) {
	t.Parallel()
	const content = "DB_PASSWORD=hunter2\n"
	url, file := startFileMock(t, content)
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, "servers: {files: {url: "+url+", dlp: {tools: {preview: {action: mask}}}}}\n"+
		"dlp: {action: tokenize}\n"+h.FormatAuthConfig(issuer))
	alice, bob := issuer.IssueToken("alice"), issuer.IssueToken("bob")
	shown := g.CallTool("files", alice, "read", `{}`).Text()
	for name, text := range map[string]string{
		"another user's token": g.CallTool("files", bob, "read", `{}`).Text(),
		"a changed token":      strings.Replace(shown, "_g1", "_g1aaaaaaaa", 1),
		"a truncated token":    shown[:len("DB_PASSWORD=[PASSWORD_g1abcd")] + "...]\n",
		"an upper-case token":  strings.ToUpper(shown),
		"a masked password":    g.CallTool("files", alice, "preview", `{}`).Text(),
		"a masked address":     "owner=l***@example.com",
		"a masked number":      "call 138****5678",
	} {
		if reply := writeMockFile(g, alice, text); getRefusalRule(reply) != "dlp-marker" || *file.Load() != content {
			t.Errorf("%s gave %v, and the file holds %q", name, reply, *file.Load())
		}
	}
	if reply := writeMockFile(g, alice, "***Note:*** src/**/*.go points[BLS_g1]\n"+shown); reply.IsError() {
		t.Errorf("ordinary text gave %v", reply)
	}
}

func TestTokenValueCannotBreakAnSQLString(t *testing.T) {
	t.Parallel()
	const address = "sean.o'brien@example.com"
	url, file := startFileMock(t, address)
	g := h.StartGateway(t, "servers: {files: {url: "+url+"}}\ndlp: {action: tokenize}")
	token := g.CallTool("files", "", "read", `{}`).Text()
	reply := writeMockFile(g, "", "SELECT id FROM users WHERE email = '"+token+"'")
	if getRefusalRule(reply) != "dlp-tokens" || *file.Load() != address {
		t.Errorf("got %v, and the server received %q", reply, *file.Load())
	}
	if reply := writeMockFile(g, "", "to: "+token); *file.Load() != "to: "+address {
		t.Errorf("got %v, and the server received %q", reply, *file.Load())
	}
}

func TestDLPActionDependsOnTheCallersRoles(t *testing.T) {
	t.Parallel()
	url, _ := startFileMock(t, h.Secret)
	issuer := h.NewIssuer(t)
	g := h.StartGateway(t, "servers: {files: {url: "+url+", dlp: {roles: {support: {actions: {email: tokenize}}, sales: {action: mask}}}}}\n"+
		h.FormatAuthConfig(issuer))
	for roles, expected := range map[string]string{
		"guest": h.Marker, "sales": "l***@example.com", "support": "[EMAIL_g1", "sales support": "[EMAIL_g1",
	} {
		reply := g.CallTool("files", issuer.IssueToken("alice", strings.Fields(roles)...), "read", `{}`)
		if !strings.HasPrefix(reply.Text(), expected) {
			t.Errorf("%s: got %v, expected %s", roles, reply, expected)
		}
	}
}

func TestTextTypedIntoAPasswordFieldIsNotLogged(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult("typed "+m.Params.Get("arguments", "text").Str())))
	})
	g := h.StartGateway(t, "servers: {browser: {url: "+url+"}}")
	g.CallTool("browser", "", "browser_type", `{"element":"New password","ref":"e5","text":"correct horse"}`)
	g.CallTool("browser", "", "browser_fill_form",
		`{"fields":[{"name":"City","value":"Lisbon"},{"name":"Confirm password","type":"textbox","value":"correct horse"}]}`)
	if log := h.EncodeJSON(g.ReadRecords()); strings.Contains(log, "horse") || !strings.Contains(log, "Lisbon") {
		t.Errorf("the log holds %s", log)
	}
}

func TestRedactRefusesInputThatIsNotUTF8(t *testing.T) {
	t.Parallel()
	const gbkTable = "# export\nid,\xc3\xdc\xc2\xeb\n1,hunter2\n" // the second column is 密码
	r := h.Run(t, t.TempDir(), gbkTable, "redact")
	if r.Code != 2 || !strings.Contains(r.Stderr, "line 2 is not UTF-8") || strings.Contains(r.Stdout, "hunter2") {
		t.Errorf("got %+v", r)
	}
}
