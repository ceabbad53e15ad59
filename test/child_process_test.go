package test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestAChildInheritsProxyAndCAVariables(t *testing.T) {
	t.Parallel()
	proxyURL := "http://" + strings.Replace(h.FindFreeAddress(t), "127.0.0.1", "localhost", 1) // DLP would hide an address
	variables := []string{
		"HTTPS_PROXY=" + proxyURL, "http_proxy=" + proxyURL, "NO_PROXY=localhost", "npm_config_cafile=/ca/npm.pem",
		"NODE_EXTRA_CA_CERTS=/ca/node.pem", "SSL_CERT_FILE=/ca/ssl.pem", "REQUESTS_CA_BUNDLE=/ca/python.pem",
	}
	g := h.StartGateway(t, "servers: {db: {"+h.NewServer(t, h.Stdio).Keys+"}}", variables...)
	for _, variable := range variables {
		name, expected, _ := strings.Cut(variable, "=")
		if r := g.CallTool("db", "", "env", `{"text":"`+name+`"}`); r.Text() != expected {
			t.Errorf("%s: got %v, expected %q", name, r, expected)
		}
	}
}

func TestChildStderrIsRateLimitedAndCounted(t *testing.T) {
	t.Parallel()
	const lineCount = 500_000
	script := `read line; yes flooding-the-log | head -n ` + strconv.Itoa(lineCount) + ` >&2
echo '{"jsonrpc":"2.0","id":"hello","result":{}}'; read line`
	g := h.StartGateway(t, "servers: {db: {command: [sh, -c, "+h.EncodeJSON(script)+"]}}")
	if r := h.PostMessage(t, g.Endpoint("db"), h.InitializeRequest); !r.Result.Exists() {
		t.Fatalf("got %v", r)
	}
	g.Stop()
	log := g.Log()
	accountedCount := strings.Count(log, "flooding-the-log")
	for _, match := range regexp.MustCompile(`dropped_lines=(\d+)`).FindAllStringSubmatch(log, -1) {
		droppedCount, _ := strconv.Atoi(match[1])
		accountedCount += droppedCount
	}
	if len(log) > 1<<20 || accountedCount != lineCount {
		t.Errorf("the log has %d bytes and accounts for %d of %d lines", len(log), accountedCount, lineCount)
	}
}

func TestAReplyWithTheIDAsAStringIsMatchedOnStdioAndSSE(t *testing.T) {
	t.Parallel()
	const response = `{"jsonrpc":"2.0","id":"7","result":{}}`
	script := `read line; echo '` + response + `'; read line`
	sseKeys := startScriptedSSEServer(t, func(*jsonrpc.Message) []string { return []string{response} })
	g := h.StartGateway(t, "servers: {stdio: {command: [sh, -c, "+h.EncodeJSON(script)+"]}, sse: {"+sseKeys+"}}\nlimits: {silence-timeout: 5s}")
	for _, server := range []string{"stdio", "sse"} {
		r := h.PostMessage(t, g.Endpoint(server), strings.Replace(h.InitializeRequest, `"hello"`, "7", 1))
		if !r.Result.Exists() || string(r.ID.Raw()) != "7" {
			t.Errorf("%s: got %v", server, r)
		}
	}
}
