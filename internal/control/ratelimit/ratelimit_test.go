package ratelimit

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/state"
)

func TestToolBucketLimitAffectsOnlyItsUser(t *testing.T) {
	store, err := state.Open(&config.Config{DataDir: config.Path(t.TempDir())}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	call := func(user, tool string) error {
		return New(store).Request(t.Context(), &chain.Call{
			User: &chain.User{Key: user, Issuer: "i"}, Tool: tool,
			Decision: chain.Decision{Limits: []chain.Limit{{Rule: "r", Calls: 9, Seconds: 36000, By: []string{"tool"}}}},
		})
	}
	for i := range maxToolBuckets {
		if err := call("mallory", fmt.Sprint(i)); err != nil {
			t.Fatal(err)
		}
	}
	if r, _ := errors.AsType[*chain.Refusal](call("mallory", "one more")); r == nil || r.Code != chain.CodeLimit {
		t.Errorf("got %+v", r)
	}
	if err := errors.Join(call("mallory", "0"), call("alice", "one more")); err != nil {
		t.Error(err)
	}
}
