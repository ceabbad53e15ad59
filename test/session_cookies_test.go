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

// startCookieAffinityServer starts a server that answers 404 in a session without that session's cookie.
// Its tool "rotate" sets a second cookie, and every tool returns the Cookie header with "=" replaced.
func startCookieAffinityServer(t *testing.T) string {
	t.Helper()
	var sessionCount atomic.Int32
	return h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		message := readRequestMessage(r)
		replica, err := r.Cookie("replica")
		switch {
		case message.Method == "initialize" && err != nil:
			sessionID := fmt.Sprint("r", sessionCount.Add(1))
			w.Header().Set("Set-Cookie", "replica="+sessionID+"; Path=/; HttpOnly")
			w.Header().Set("Mcp-Session-Id", sessionID)
			fmt.Fprint(w, h.FormatResponse(message, `{"protocolVersion":"2025-11-25"}`))
		case err != nil || replica.Value != r.Header.Get("Mcp-Session-Id"):
			http.NotFound(w, r)
		case message.Kind == jsonrpc.Request:
			if message.Params.Get("name").EqualsString("rotate") {
				w.Header().Set("Set-Cookie", "zone=west")
			}
			w.Header().Set("Mcp-Session-Id", replica.Value)
			fmt.Fprint(w, h.FormatResponse(message, h.FormatTextResult(strings.ReplaceAll(r.Header.Get("Cookie"), "=", " is "))))
		}
	}) + "/mcp"
}

func TestAffinityCookiesAreReplayedWithinTheirSession(t *testing.T) {
	t.Parallel()
	g := h.StartGateway(t, "servers: {db: {url: "+startCookieAffinityServer(t)+", headers: {Cookie: tenant=acme}}}")
	endpoint := g.Endpoint("db")
	assertCookies := func(session []string, tool, expected string) {
		t.Helper()
		reply := h.PostMessage(t, endpoint, h.FormatToolCall("1", tool, `{}`), append(session, "Cookie: client=1")...)
		if reply.Text() != "tenant is acme; "+expected || reply.Header["Set-Cookie"] != nil {
			t.Errorf("got %v with the headers %v, expected %q", reply, reply.Header, expected)
		}
		if actual := "Mcp-Session-Id: " + reply.Header.Get("Mcp-Session-Id"); actual != session[0] {
			t.Errorf("the session id changed from %q to %q", session[0], actual)
		}
	}
	first, second := h.OpenSession(t, endpoint), h.OpenSession(t, endpoint)
	assertCookies(first, "rotate", "replica is r1")
	assertCookies(first, "echo", "replica is r1; zone is west")
	assertCookies(second, "echo", "replica is r2")
	if reply := g.CallTool("db", "", "echo", `{}`); reply.Text() != "tenant is acme; replica is r3" {
		t.Errorf("a single call: %v", reply)
	}
	g.Restart()
	assertCookies(second, "echo", "replica is r2")
	if reply := h.PostMessage(t, endpoint, h.InitializeRequest); reply.Header["Set-Cookie"] != nil {
		t.Errorf("the client received %v", reply.Header)
	}
}

func TestTheCookiesOfAnSSEStreamAreReplayedWithItsMessages(t *testing.T) {
	t.Parallel()
	url := startSingleSessionSSEServer(t, func(r *http.Request, request *jsonrpc.Message) string {
		return "data: " + h.FormatResponse(request, h.FormatTextResult(r.Header.Get("Cookie"))) + "\n\n"
	})
	if reply := h.StartGateway(t, "servers: {db: {url: "+url+"}}").CallTool("db", "", "echo", `{}`); reply.Text() != "replica=a" {
		t.Errorf("got %v", reply)
	}
}

func TestAVersion1SessionIDStillOpens(t *testing.T) {
	t.Parallel()
	// Release 0.1.0 sealed the server's id "r1" with this key, for the anonymous user and the server db.
	const key, sealedID = "0123456789abcdef0123456789abcdef", "aqpffaFERBFHWVNEjoKzG8vy"
	url := h.StartMockServer(t, func(w http.ResponseWriter, r *http.Request, request *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(request, h.FormatTextResult(r.Header.Get("Mcp-Session-Id"))))
	})
	g := h.StartGateway(t, "keys: "+key+"\nservers: {db: {url: "+url+"}}")
	if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatToolCall("1", "echo", `{}`), "Mcp-Session-Id: "+sealedID); reply.Text() != "r1" {
		t.Errorf("got %v", reply)
	}
}
