package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

func TestEndpointDeliversEachAnswerToTheMemberThatAsked(t *testing.T) {
	t.Parallel()
	// Both sessions number their requests from the same start.
	url := h.StartGateway(t, formatMembers(2, h.NewServer(t, h.Streamable).Keys)).URL + "/mcp"
	const params = `{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}}}`
	sessionID := h.PostMessage(t, url, h.FormatRequest("1", "initialize", params)).Header.Get("Mcp-Session-Id")
	headers := []string{"Mcp-Protocol-Version: 2025-11-25", "Mcp-Session-Id: " + sessionID}
	var streams [2]*h.Stream
	var ids [2]string
	for i := range streams {
		streams[i] = h.OpenStream(t, http.MethodPost, url, h.FormatToolCall(fmt.Sprint(i), fmt.Sprint("m", i, "__elicit"), "{}"), headers...)
		ids[i] = string(streams[i].NextMessage().ID.Raw())
	}
	for _, i := range []int{1, 0} {
		answer := fmt.Sprint("for member ", i)
		h.PostMessage(t, url, `{"jsonrpc":"2.0","id":`+ids[i]+`,"result":{"action":"accept","content":{"answer":"`+answer+`"}}}`, headers...)
		if result := streams[i].NextMessage(); !strings.Contains(string(result.Result.Raw()), answer) {
			t.Errorf("member %d with the request id %s: got %s", i, ids[i], result.Data)
		}
	}
}

func TestEndpointDeclaresOnlyCapabilitiesThatItCanBridge(t *testing.T) {
	t.Parallel()
	server := startSingleRevisionServer(t, h.Sessions)
	url := h.StartGateway(t, formatMembers(1, server.Keys)).URL + "/mcp"
	const params = `{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":` +
		`{"elicitation":{},"roots":{},"experimental":{"x":{}},"extensions":{"io.modelcontextprotocol/tasks":{},"io.modelcontextprotocol/ui":{}}}}}`
	assertBodyContains(t, h.PostMessage(t, url, h.FormatRequest("1", "tools/list", params),
		"Mcp-Protocol-Version: 2026-07-28", "Mcp-Method: tools/list"), "m0__echo")
	const expected = `"capabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/ui":{}}}`
	if received := server.ReceivedText(); !strings.Contains(received, expected) {
		t.Errorf("expected %s in\n%s", expected, received)
	}
}

func TestEndpointCoalescesListChanges(t *testing.T) {
	t.Parallel()
	const changeCount = 50
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		w.Header().Set("Content-Type", "text/event-stream")
		// The list of prompts causes the last notification, because tools come first in each group.
		kind := strings.TrimSuffix(m.Method, "/list")
		fmt.Fprint(w, strings.Repeat(`data: {"jsonrpc":"2.0","method":"notifications/`+kind+`/list_changed"}`+"\n\n", changeCount))
		fmt.Fprintf(w, "data: %s\n\n", h.FormatResponse(m, `{"`+kind+`":[]}`))
	})
	c := openEndpoint(t, h.StartGateway(t, formatMembers(1, "url: "+url)).URL+"/mcp", "")
	stream := h.OpenStream(t, http.MethodGet, c.url, "", c.headers...)
	c.sendRequest("tools/list", "{}")
	c.sendRequest("prompts/list", "{}")
	receivedCount := 0
	for stream.NextMessage().Method == "notifications/tools/list_changed" {
		receivedCount++
	}
	if receivedCount == 0 || receivedCount > changeCount/2 {
		t.Errorf("got %d notifications for %d changes", receivedCount, changeCount)
	}
}

func TestEndpointStopsReadingAListWithoutEnd(t *testing.T) {
	t.Parallel()
	url := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		fmt.Fprint(w, h.FormatResponse(m, `{"tools":[],"nextCursor":`+string(m.ID.Raw())+`}`))
	})
	c := openEndpoint(t, h.StartGateway(t, formatMembers(1, "url: "+url)+"limits: {member-timeout: 1m}").URL+"/mcp", "")
	assertBodyContains(t, c.sendRequest("tools/list", "{}"), `"error"`, "more than 1000 pages")
}
