package state_test

import (
	"log/slog"
	"testing"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/state/statetest"
)

// test/real runs the same tests on Valkey.
func TestMemoryStoreConformance(t *testing.T) {
	statetest.Run(t, func(t *testing.T) (state.Store, func() state.Store) {
		cfg := &config.Config{DataDir: config.Path(t.TempDir())}
		open := func() state.Store {
			store, err := state.Open(cfg, slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { store.Close() })
			return store
		}
		return open(), open
	})
}
