package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Secret is an email address that a Server includes in its messages. No client may receive it.
const Secret = "li.wei@example.com"

// NotesURI is the URI of a Server's resource.
const NotesURI = "test://notes"

type toolArguments struct {
	Text string `json:"text,omitempty"`
	Size int    `json:"size,omitempty"`
}

type toolHandler func(ctx context.Context, req *mcp.CallToolRequest, in toolArguments) (*mcp.CallToolResult, error)

func newTextResult(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}

func newMCPServer(seen receiveLog) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "harness", Version: "1"}, &mcp.ServerOptions{
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	server.AddResource(&mcp.Resource{URI: NotesURI, Name: "notes"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: NotesURI, Text: "ask " + Secret}}}, nil
	})
	says := func(say func(toolArguments) string) toolHandler {
		return func(_ context.Context, _ *mcp.CallToolRequest, in toolArguments) (*mcp.CallToolResult, error) {
			return newTextResult(say(in)), nil
		}
	}
	for name, run := range map[string]toolHandler{
		"echo":   says(func(in toolArguments) string { return in.Text }),
		"secret": says(func(toolArguments) string { return "mail " + Secret }),
		"big":    says(func(in toolArguments) string { return strings.Repeat("word ", in.Size/5) + Secret }),
		"pid":    says(func(toolArguments) string { return fmt.Sprint(os.Getpid()) }),
		"env":    says(func(in toolArguments) string { return os.Getenv(in.Text) }),
		"crash":  says(func(toolArguments) string { os.Exit(3); return "" }),
		"wait":   newBlockingTool(seen),
		"poll":   respondOnResumedStream,
		"sample": newInputRequestTool(&mcp.CreateMessageParams{MaxTokens: 9, Messages: []*mcp.SamplingMessage{{Role: "user", Content: &mcp.TextContent{Text: "about " + Secret}}}}),
		"elicit": newInputRequestTool(&mcp.ElicitParams{Message: "about " + Secret, RequestedSchema: json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string"}}}`)}),
		"roots":  newInputRequestTool(&mcp.ListRootsParams{}),
		"ping": func(ctx context.Context, req *mcp.CallToolRequest, _ toolArguments) (*mcp.CallToolResult, error) {
			return newTextResult(fmt.Sprint(req.Session.Ping(ctx, nil))), nil
		},
		"touch": func(ctx context.Context, _ *mcp.CallToolRequest, _ toolArguments) (*mcp.CallToolResult, error) {
			return newTextResult("touched"), server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: NotesURI})
		},
	} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(ctx context.Context, req *mcp.CallToolRequest, in toolArguments) (*mcp.CallToolResult, any, error) {
			result, err := run(ctx, req, in)
			return result, nil, err
		})
	}
	return server
}

// newBlockingTool returns a tool that reports progress and blocks until ReleaseCalls or cancellation.
func newBlockingTool(seen receiveLog) toolHandler {
	return func(ctx context.Context, req *mcp.CallToolRequest, in toolArguments) (*mcp.CallToolResult, error) {
		if token := req.Params.GetProgressToken(); token != nil {
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: 1, Message: "asking " + Secret})
		}
		_, _ = fmt.Fprintln(seen, "waiting:", in.Text)
		for range DefaultTimeout / (5 * time.Millisecond) {
			if _, err := os.Stat(string(seen) + "-" + in.Text); err == nil {
				return newTextResult("released " + in.Text), nil
			}
			select {
			case <-time.After(5 * time.Millisecond):
			case <-ctx.Done():
				_, _ = fmt.Fprintln(seen, "cancelled:", in.Text)
				return nil, ctx.Err()
			}
		}
		return newTextResult("never released"), nil
	}
}

// ReleaseCalls lets the calls of the tool "wait" with this text return.
func (s *Server) ReleaseCalls(text string) { _, _ = (s.received + receiveLog("-"+text)).Write(nil) }

// WaitForReceivedText waits until ReceivedText contains text, such as "waiting: x" or "cancelled: x".
func (s *Server) WaitForReceivedText(t testing.TB, text string) {
	t.Helper()
	WaitUntil(t, "the server to see "+text, func() bool { return strings.Contains(s.ReceivedText(), text) })
}

// respondOnResumedStream closes its SSE stream, if it has one, so that the result is sent on a resumed stream.
func respondOnResumedStream(_ context.Context, req *mcp.CallToolRequest, _ toolArguments) (*mcp.CallToolResult, error) {
	if req.Extra != nil && req.Extra.CloseSSEStream != nil {
		req.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: 10 * time.Millisecond})
	}
	return newTextResult("polled " + Secret), nil
}

// newInputRequestTool returns a tool that sends an input request to the client and returns the response as JSON.
func newInputRequestTool(question mcp.InputRequest) toolHandler {
	return func(_ context.Context, req *mcp.CallToolRequest, _ toolArguments) (*mcp.CallToolResult, error) {
		if req.Params.RequestState != "" {
			return newTextResult(EncodeJSON(req.Params.InputResponses)), nil
		}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"question": question}, RequestState: "asked"}, nil
	}
}
