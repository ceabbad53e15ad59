// Package task restricts each task to the user who created it.
//
// A server sees one credential for all users, so it would return a task to anyone who sends its id. Clients
// therefore get ids that are encrypted and bound to the user and server.
package task

import (
	"context"
	"encoding/base64"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

// maxTrackedTasks limits the LRU cache of task ids. An evicted task is omitted from lists until its owner uses its
// id again.
const maxTrackedTasks = 100_000

// Stage seals task ids in messages to clients and unseals them in messages from clients.
type Stage struct {
	chain.NopInterceptor
	box      *seal.Box
	knownIDs *lru.Cache[string, struct{}] // by sealed id
}

// New returns the stage.
func New(keys seal.Keys) *Stage {
	knownIDs, _ := lru.New[string, struct{}](maxTrackedTasks) // fails only for a size below 1
	return &Stage{box: keys.NewBox("task"), knownIDs: knownIDs}
}

// Name implements chain.Interceptor.
func (*Stage) Name() string { return "tasks" }

// Request unseals the task ids in the message, and rejects a request whose id is sealed for another user or
// server.
func (s *Stage) Request(_ context.Context, call *chain.Call) error {
	m, opened := call.Message, false
	for _, id := range collectTaskIDs(m) {
		if !id.Exists() {
			continue
		}
		sealed, _ := base64.RawURLEncoding.DecodeString(id.Str())
		plaintext, ok := s.box.Open(sealed, call.User.Key, call.Server)
		switch {
		case ok:
			s.knownIDs.Add(s.sealID(call, plaintext), struct{}{})
			id.Replace(rawjson.Quote(string(plaintext)))
			opened = true
		case m.Kind != jsonrpc.Response && !strings.HasPrefix(m.Method, "notifications/"):
			// Only a response or notification can refer to a client-side task, whose id is not sealed.
			return &chain.Refusal{Outcome: chain.Invalid, Code: chain.CodeDenied, Message: "Task not found."}
		}
	}
	if opened {
		return m.CommitEdits()
	}
	return nil
}

// Reply seals the task ids in m, and removes other users' tasks from a task list.
func (s *Stage) Reply(_ context.Context, call *chain.Call, m *jsonrpc.Message) error {
	if m.Kind == jsonrpc.Request && mcp.IsTaskMethod(m.Method) {
		return nil // the request refers to a client-side task
	}
	for _, id := range collectTaskIDs(m) {
		s.replaceWithSealedID(call, id)
	}
	for _, id := range []rawjson.Value{m.Result.Get("taskId"), m.Result.Get("task", "taskId")} {
		if id.Exists() {
			s.knownIDs.Add(s.replaceWithSealedID(call, id), struct{}{})
		}
	}
	filtersList := call.User.IsVerified()
	for task := range m.Result.Get("tasks").Elements() {
		if id := task.Get("taskId"); id.Exists() && !s.knownIDs.Contains(s.replaceWithSealedID(call, id)) && filtersList {
			task.Remove()
		}
	}
	return nil
}

func (s *Stage) replaceWithSealedID(call *chain.Call, id rawjson.Value) string {
	if id.Kind() != rawjson.String {
		return ""
	}
	sealed := s.sealID(call, id.Text())
	id.Replace(rawjson.Quote(sealed))
	return sealed
}

func (s *Stage) sealID(call *chain.Call, id []byte) string {
	return base64.RawURLEncoding.EncodeToString(s.box.Seal(id, call.User.Key, call.Server))
}

func getRelatedTaskID(object rawjson.Value) rawjson.Value {
	return object.Get("_meta", mcp.MetaRelatedTask, "taskId")
}

// collectTaskIDs returns the ids of the existing tasks that m refers to.
func collectTaskIDs(m *jsonrpc.Message) (ids []rawjson.Value) {
	for _, object := range []rawjson.Value{m.Params, m.Result} {
		if id := getRelatedTaskID(object); id.Exists() {
			ids = append(ids, id)
		}
	}
	if mcp.IsTaskMethod(m.Method) || strings.HasPrefix(m.Method, "notifications/tasks") {
		ids = append(ids, m.Params.Get("taskId"))
	}
	for id := range m.Params.Get("notifications", "taskIds").Elements() {
		ids = append(ids, id)
	}
	return ids
}
