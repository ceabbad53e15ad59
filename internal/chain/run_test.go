package chain

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
)

// recordingStage records each step. It fails at the step failsAt, or panics if that ends in "!".
type recordingStage struct {
	name, failsAt string
	steps         *[]string
}

func (p recordingStage) recordStep(name string) error {
	*p.steps = append(*p.steps, p.name+"."+name)
	switch p.failsAt {
	case name:
		return errors.New("broken")
	case name + "!":
		panic("the payload")
	}
	return nil
}

func (p recordingStage) Name() string                         { return p.name }
func (p recordingStage) Begin(*Call)                          { _ = p.recordStep("begin") }
func (p recordingStage) Request(context.Context, *Call) error { return p.recordStep("request") }
func (p recordingStage) Reply(context.Context, *Call, *jsonrpc.Message) error {
	return p.recordStep("reply")
}
func (p recordingStage) Finish(*Call) error { return p.recordStep("finish") }

func TestStageFailureStopsMessageAndFinishesCall(t *testing.T) {
	const begun, finished = "a.begin b.begin a.request ", " a.finish b.finish"
	for failsAt, expected := range map[string]string{
		"":         begun + "b.request b.reply a.reply" + finished,
		"request":  begun + "b.reply a.reply" + finished,
		"request!": begun + "b.reply a.reply" + finished,
		"reply!":   begun + "b.request b.reply a.reply b.reply a.reply" + finished,
		"finish":   begun + "b.request b.reply a.reply" + finished,
	} {
		var steps []string
		var log bytes.Buffer
		c := New(slog.New(slog.NewTextHandler(&log, nil)), recordingStage{"a", failsAt, &steps}, recordingStage{"b", "", &steps})
		call := &Call{}
		c.Begin(call)
		var reply *jsonrpc.Message
		if r := c.ProcessRequest(t.Context(), call); r != nil {
			reply = c.FinishWithRefusal(t.Context(), call, []byte("7"), r)
		} else {
			reply = c.FinishWithResponse(t.Context(), call, jsonrpc.NewResult([]byte("7"), []byte(`"the payload"`)))
		}
		text := string(reply.Bytes())
		if got := strings.Join(steps, " "); got != expected || strings.Contains(text, "payload") != (failsAt == "") || string(reply.ID.Raw()) != "7" {
			t.Errorf("failing at %q ran %s and gave %s", failsAt, got, text)
		}
		if strings.Contains(log.String(), "the payload") {
			t.Errorf("failing at %q logged the payload", failsAt)
		}
	}
}

func TestUnapprovedCallIsDenied(t *testing.T) {
	r := New(slog.Default()).ProcessRequest(t.Context(), &Call{Decision: Decision{Approval: true, Rule: "ask"}})
	if r == nil || r.Code != CodeDenied || r.Rule != "ask" {
		t.Errorf("got %+v", r)
	}
}
