// Package label tracks the categories of data that each user has read, as labels that policy can use to restrict
// later calls.
package label

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gobwas/glob"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/state"
)

// Stage loads the user's labels for each call, and adds the labels of each reply to the user. It must precede the
// DLP stage: replies pass in reverse order, so it then sees the DLP findings.
type Stage struct {
	chain.NopInterceptor
	store   state.Store
	window  time.Duration
	groups  map[string]string // group name by DLP detector
	servers map[string]serverLabels
}

// serverLabels holds the labels declared for one server. all also includes those of every tool.
type serverLabels struct {
	serverWide, all []string
	tools           []toolLabels
}

type toolLabels struct {
	pattern *glob.Pattern
	labels  []string
}

// New returns the stage. groups maps each DLP detector to its group, or to "" if it has none.
func New(cfg *config.Config, store state.Store, groups map[string]string) *Stage {
	s := &Stage{store: store, window: cfg.Labels.Window, groups: groups, servers: map[string]serverLabels{}}
	for id, server := range cfg.Servers {
		declared := serverLabels{serverWide: config.FormatLabels(server.Labels), all: server.DeclaredLabels()}
		for pattern, labels := range server.ToolLabels {
			declared.tools = append(declared.tools, toolLabels{glob.MustCompile(string(pattern)), config.FormatLabels(labels)})
		}
		if declared.all != nil {
			s.servers[id] = declared
		}
	}
	return s
}

// HasDeclaredLabels reports whether any server or tool has a label.
func (s *Stage) HasDeclaredLabels() bool { return len(s.servers) > 0 }

func sortUniqueLabels(labels []string) []string {
	slices.Sort(labels)
	return slices.DeleteFunc(slices.Compact(labels), func(label string) bool { return label == "" })
}

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "labels" }

// Request loads the user's labels into call.Facts. If the store is unavailable or lost labels within
// labels.window, it sets LabelsUnknown, and the policy stage decides whether the call depends on them.
func (s *Stage) Request(ctx context.Context, call *chain.Call) error {
	labels, err := s.store.GetLabels(ctx, call.User.Key)
	if err == nil {
		if remaining := time.Until(s.store.GetLosses().Labels.Add(s.window)); remaining > 0 {
			call.Facts.LabelState, call.Facts.LabelsLostFor = chain.LabelsUnknown, remaining
			return nil
		}
		call.Facts.Labels, call.Facts.LabelState = labels, chain.LabelsKnown
		return nil
	}
	call.Facts.LabelState = chain.LabelsUnknown
	if call.Message.Kind == jsonrpc.Request && !isMetadataMethod(call.Method) && len(s.getDeclaredLabels(call)) > 0 {
		return state.NewUnavailableError("the reply to this call could not be labelled")
	}
	return nil
}

// Reply stores the labels of msg for the user before msg is sent to the client.
func (s *Stage) Reply(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) error {
	if !containsData(call, msg) {
		return nil
	}
	labels := s.getDeclaredLabels(call)
	for _, finding := range call.Scan.Reply {
		labels = append(labels, finding.Detector, s.groups[finding.Detector])
	}
	labels = sortUniqueLabels(labels)
	if len(labels) == 0 {
		return nil
	}
	if s.store.AddLabels(ctx, call.User.Key, labels, s.window) != nil {
		return state.NewUnavailableError("the reply cannot be labelled and is withheld")
	}
	call.Facts.AddedLabels = labels
	return nil
}

// getDeclaredLabels returns a new slice of the labels declared for the server and tool of call.
func (s *Stage) getDeclaredLabels(call *chain.Call) []string {
	declared := s.servers[call.Server]
	if call.MayReplyForAnyTool() {
		return slices.Clone(declared.all)
	}
	labels := slices.Clone(declared.serverWide)
	for _, t := range declared.tools {
		if call.Method == mcp.CallTool && t.pattern.Match(call.Tool) {
			labels = append(labels, t.labels...)
		}
	}
	return labels
}

// isUnattributed reports whether a reply on call may belong to a different request.
func isUnattributed(call *chain.Call) bool { return call.Message == nil || call.Resumed }

// containsData reports whether receiving msg counts as reading the server's data. Handshakes and lists do not,
// because every connected user would otherwise get every label.
func containsData(call *chain.Call, msg *jsonrpc.Message) bool {
	switch {
	case call.Refusal != nil: // an upstream error may quote the server
		return call.Refusal.Code == chain.CodeUpstream && call.IsWritten() && !isMetadataMethod(call.Method)
	case msg.Method == mcp.Log && !msg.Params.Get("level").Exists(): // free text, such as a keep-alive comment
		return call.Method != "" && call.Method != mcp.Listen && !isMetadataMethod(call.Method)
	case msg.Kind != jsonrpc.Response:
		return !isContentFreeMethod(msg.Method)
	case isUnattributed(call):
		return msg.IsError() || !isListResult(msg.Result)
	}
	return !isMetadataMethod(call.Method)
}

// isMetadataMethod reports whether the result of method is empty or only describes the server's capabilities.
func isMetadataMethod(method string) bool {
	return mcp.IsControlMethod(method) && !mcp.IsTaskMethod(method) ||
		method == mcp.Subscribe || method == mcp.Unsubscribe || method == mcp.Listen
}

// isContentFreeMethod reports whether a server request or notification with method contains no server data.
func isContentFreeMethod(method string) bool {
	switch method {
	case mcp.Ping, mcp.ListRoots, "notifications/subscriptions/acknowledged", "notifications/resources/updated":
		return true
	}
	return strings.HasSuffix(method, "/list_changed")
}

func isListResult(result rawjson.Value) bool {
	for key := range result.Members() {
		switch key.Str() {
		case "tools", "prompts", "resources", "resourceTemplates", "nextCursor", "resultType", "cacheScope", "ttlMs":
		default:
			return false
		}
	}
	return result.Kind() == rawjson.Object
}
