package dlp

import (
	"context"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/rawjson"
)

// A countingBudget is a jsonrpc.Budget without a limit.
type countingBudget struct{ acquiredBytes int }

func (b *countingBudget) Acquire(_ context.Context, size int) error {
	b.acquiredBytes += size
	return nil
}

func (b *countingBudget) Release(size int) { b.acquiredBytes -= size }

func (b *countingBudget) ReleaseAll() { b.acquiredBytes = 0 }

func TestBudgetIsChargedForEveryEdit(t *testing.T) {
	s, padding := newStage(t, "", ""), strings.Repeat(" ", 2000)
	for name, text := range map[string]string{
		"short string":   "ann@example.com",
		"merged edit":    "ann@example.com bob@example.com" + strings.Repeat(padding, 50),
		"separate edits": strings.Repeat("ann@example.com"+padding, 50),
	} {
		msg, err := jsonrpc.Parse([]byte(formatTextResult(text)), rawjson.Limits{Workspace: new(rawjson.Workspace)})
		if err != nil {
			t.Fatal(err)
		}
		budget := new(countingBudget)
		msg.Budget = budget
		if err := s.Reply(t.Context(), newToolCall("query"), msg); err != nil {
			t.Fatal(err)
		}
		if expected := msg.Root.EditMemory(); expected == 0 || budget.acquiredBytes != expected {
			t.Errorf("%s: the budget holds %d bytes, expected the %d of EditMemory", name, budget.acquiredBytes, expected)
		}
	}
}
