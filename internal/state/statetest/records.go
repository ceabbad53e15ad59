package statetest

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/state"
)

var (
	recordKind = state.RecordKind{Name: "notes", Version: 1, Capacity: state.Capacity{Total: 3, PerOwner: 2}}
	oldKey     = strings.Repeat("o", seal.MinKeyLength)
	newKey     = strings.Repeat("n", seal.MinKeyLength)
)

func newTable(store state.Store, keys ...string) *state.Table[string] {
	return state.NewTable[string](store, keys, recordKind)
}

func (s storeSuite) expectValues(table *state.Table[string], owner string, expected ...string) {
	s.Helper()
	var values []string
	for _, row := range must(table.List(s.Context(), owner)) {
		values = append(values, row.Value)
	}
	slices.Sort(values)
	if !slices.Equal(values, expected) {
		s.Errorf("owner %q has %q, expected %q", owner, values, expected)
	}
}

func (s storeSuite) testConcurrentRecordUpdates() {
	table, ctx := newTable(s.store, oldKey), s.Context()
	expectOneSuccess := func(name string, operation func() error) {
		var successCount atomic.Int32
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				if err := operation(); err == nil {
					successCount.Add(1)
				} else if !errors.Is(err, state.ErrConflict) {
					s.Errorf("%s: %v", name, err)
				}
			})
		}
		group.Wait()
		if successCount.Load() != 1 {
			s.Errorf("%s succeeded %d times, expected 1", name, successCount.Load())
		}
	}
	expectOneSuccess("Create", func() error { _, err := table.Create(ctx, "k", "ann", "first", 0); return err })
	row := must(table.Get(ctx, "k"))
	expectOneSuccess("Replace", func() error { _, err := table.Replace(ctx, row, "second", 0); return err })
	s.expectValues(table, "ann", "second")
	row = must(table.Get(ctx, "k"))
	expectOneSuccess("Delete", func() error { return table.Delete(ctx, row) })
	s.expectValues(table, "")
}

func (s storeSuite) testRecordCapacity() {
	table, ctx := newTable(s.store, oldKey), s.Context()
	for _, step := range []struct {
		key, owner string
		expected   error
	}{{"a", "ann", nil}, {"b", "ann", nil}, {"c", "ann", state.ErrFull}, {"d", "bob", nil}, {"e", "eve", state.ErrFull}} {
		if _, err := table.Create(ctx, step.key, step.owner, step.key, 0); !errors.Is(err, step.expected) {
			s.Errorf("Create(%s) = %v, expected %v", step.key, err, step.expected)
		}
	}
	otherKind := recordKind
	otherKind.Name = "other"
	must(state.NewTable[string](s.store, seal.Keys{oldKey}, otherKind).Create(ctx, "a", "ann", "other", 0))
	if deleted := must(table.DeleteByOwner(ctx, "ann")); len(deleted) != 2 {
		s.Errorf("DeleteByOwner returned %d rows, expected 2", len(deleted))
	}
	must(table.Create(ctx, "e", "eve", "e", 0))
	s.expectValues(table, "", "d", "e")
}

func (s storeSuite) testRecordExpiry() {
	table, ctx := newTable(s.store, oldKey), s.Context()
	must(table.Create(ctx, "permanent", "ann", "permanent", 0))
	row := must(table.Create(ctx, "expiring", "ann", "first", longDuration))
	row = must(table.Replace(ctx, row, "second", shortDuration))
	if _, err := table.Replace(ctx, row, "third", state.KeepTTL); err != nil && !errors.Is(err, state.ErrConflict) {
		s.Fatal(err)
	}
	time.Sleep(2 * shortDuration)
	if row := must(table.Get(ctx, "expiring")); row != nil {
		s.Errorf("Get returned the expired value %q", row.Value)
	}
	must(table.Create(ctx, "next", "ann", "next", longDuration))
	s.expectValues(table, "ann", "next", "permanent")
}

func (s storeSuite) testRecordsAfterKeyRotation() {
	table, ctx := newTable(s.store, oldKey), s.Context()
	must(table.Create(ctx, "kept", "ann", "kept", 0))
	if err := table.Delete(ctx, must(table.Create(ctx, "deleted", "ann", "deleted", 0))); err != nil {
		s.Fatal(err)
	}
	store := s.reopen()
	if row, err := newTable(store, newKey).Get(ctx, "kept"); row == nil || !errors.Is(err, state.ErrUnreadable) {
		s.Errorf("Get with another key = %v, %v, expected a row and ErrUnreadable", row, err)
	}
	if err := newTable(store, newKey, oldKey).ResealRows(ctx); err != nil {
		s.Fatal(err)
	}
	s.expectValues(newTable(s.reopen(), newKey), "ann", "kept")
}

func (s storeSuite) testLaterRecordVersion() {
	laterKind := recordKind
	laterKind.Version++
	must(state.NewTable[string](s.store, seal.Keys{oldKey}, laterKind).Create(s.Context(), "k", "ann", "value", 0))
	row, err := newTable(s.store, oldKey).Get(s.Context(), "k")
	if row != nil || err == nil || !strings.Contains(err.Error(), "later release") {
		s.Errorf("Get = %v, %v, expected a version error", row, err)
	}
}
