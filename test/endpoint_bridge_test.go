package test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	h "mcp-guardian/test/harness"
)

func TestEndpointBridgesEveryMemberToEveryClient(t *testing.T) {
	t.Parallel()
	for _, mode := range []h.ClientMode{h.Sessions, h.Stateless} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			members := map[string]*h.Server{
				"old": startSingleRevisionServer(t, h.Sessions), "new": startSingleRevisionServer(t, h.Stateless),
				"sse": h.NewServer(t, h.SSE), "stdio": h.NewServer(t, h.Stdio),
			}
			config := "limits: {member-timeout: 20s}\nservers:"
			for id, member := range members {
				config += fmt.Sprintf("\n  %s: {%s}", id, member.Keys)
			}
			events := make(chan string, 100)
			client := h.ConnectClient(t, mode, h.StartGateway(t, config).URL+"/mcp", "", &mcp.ClientOptions{
				ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "saw " + r.Params.Message}}, nil
				},
				ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
					events <- fmt.Sprint(r.Params.ProgressToken, " ", r.Params.Message)
				},
				ResourceUpdatedHandler: func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { events <- r.Params.URI },
			})
			for id, member := range members {
				t.Run(id, func(t *testing.T) { checkBridgedMember(t, client, id, member, events) })
			}
		})
	}
}

func checkBridgedMember(t *testing.T, client *mcp.ClientSession, id string, member *h.Server, events <-chan string) {
	for tool, expected := range map[string]string{"secret": "mail " + h.Marker, "elicit": "saw about " + h.Marker} {
		if text, err := h.CallTool(t.Context(), client, id+"__"+tool, "{}"); !strings.Contains(text, expected) {
			t.Errorf("%s: got %q, %v", tool, text, err)
		}
	}
	uri := "mcp://" + id + "/" + h.NotesURI
	if read, err := client.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: uri}); err != nil || read.Contents[0].URI != uri {
		t.Errorf("resources/read: got %s, %v", h.EncodeJSON(read), err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _, _ = h.CallTool(ctx, client, id+"__wait", `{"text":"x"}`) }()
	for event, timeout := "", time.After(h.DefaultTimeout); event != "p asking "+h.Marker; {
		select {
		case event = <-events:
		case <-timeout:
			t.Fatal("got no progress notification")
		}
	}
	cancel()
	member.WaitForReceivedText(t, "cancelled: x")

	if err := client.Subscribe(t.Context(), &mcp.SubscribeParams{URI: uri}); err != nil {
		t.Fatal(err)
	}
	h.WaitUntil(t, "the update of "+uri, func() bool {
		_, _ = h.CallTool(t.Context(), client, id+"__touch", "{}") // the streams open asynchronously
		return len(events) > 0 && <-events == uri
	})
}

func TestEndpointRelaysMembersListChangesAndLogs(t *testing.T) {
	t.Parallel()
	for _, clientMode := range []h.ClientMode{h.Sessions, h.Stateless} {
		for _, memberMode := range []h.ClientMode{h.Sessions, h.Stateless} {
			t.Run(fmt.Sprint(clientMode, " to ", memberMode), func(t *testing.T) {
				t.Parallel()
				server := mcp.NewServer(&mcp.Implementation{Name: "member", Version: "1"}, nil)
				addTool := func(name string) {
					mcp.AddTool(server, &mcp.Tool{Name: name}, func(ctx context.Context, r *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
						return nil, nil, r.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "error", Data: h.Secret})
					})
				}
				addTool("log")
				handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
					&mcp.StreamableHTTPOptions{Stateless: memberMode == h.Stateless})
				member := &h.Server{URL: h.StartHTTPServer(t, handler.ServeHTTP) + "/mcp"}
				g := h.StartGateway(t, "servers: {db: {"+restrictRevision(t, member, memberMode)+"}}")
				var changeCount, logCount atomic.Int64
				client := h.ConnectClient(t, clientMode, g.URL+"/mcp", "", &mcp.ClientOptions{
					ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changeCount.Add(1) },
					LoggingMessageHandler: func(_ context.Context, r *mcp.LoggingMessageRequest) {
						if r.Params.Data == h.Marker {
							logCount.Add(1)
						}
					},
				})
				call := &mcp.CallToolParams{Name: "db__log", Meta: mcp.Meta{"io.modelcontextprotocol/logLevel": "info"}}
				if clientMode == h.Sessions {
					call.Meta = nil
					if err := client.SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "info"}); err != nil {
						t.Fatal(err)
					}
				}
				if _, err := client.CallTool(t.Context(), call); err != nil {
					t.Fatal(err)
				}
				h.WaitUntil(t, "the log message", func() bool { return logCount.Load() == 1 })
				// The streams open asynchronously, and the SDK delays its notification until changes pause.
				attemptCount := 0
				h.WaitUntil(t, "list_changed", func() bool {
					if attemptCount++; attemptCount&(attemptCount-1) == 0 {
						addTool(fmt.Sprint("tool", attemptCount))
					}
					return changeCount.Load() > 0
				})
			})
		}
	}
}
