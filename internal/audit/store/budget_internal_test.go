package store

import (
	"fmt"
	"testing"
	"time"

	"mcp-guardian/internal/chain"
)

func TestUnidentifiedCallersGetABoundedNumberOfRecords(t *testing.T) {
	const day = 24 * time.Hour
	const perAddress = addressBurst + int(day/addressInterval)
	for name, c := range map[string]struct {
		getAddress func(index int) string
		expected   int
	}{
		"one address":  {func(int) string { return "192.0.2.1" }, perAddress},
		"one IPv6 /64": {func(index int) string { return fmt.Sprintf("2001:db8::%x", index%0xffff) }, perAddress},
		"many addresses": {
			func(index int) string { return fmt.Sprintf("2001:db8:%x::1", index%0xffff) },
			unidentifiedBurst + int(day/unidentifiedInterval),
		},
	} {
		budget, start, recordCount := newWriteBudget(1<<20), time.Now(), 0
		for index := range int(day / time.Second) {
			now := start.Add(time.Duration(index) * time.Second)
			if budget.allowRefusalRecord(chain.UnidentifiedKey, c.getAddress(index), 600, now) {
				recordCount++
			}
		}
		if recordCount > c.expected || recordCount < c.expected-2 || budget.addresses.Len() > maxAddresses {
			t.Errorf("%s: %d records and %d addresses; expected %d records", name, recordCount, budget.addresses.Len(), c.expected)
		}
	}
}

func TestOneAddressDoesNotConsumeTheBudgetOfAnother(t *testing.T) {
	budget, now := newWriteBudget(1<<20), time.Now()
	for range 10 * unidentifiedBurst {
		budget.allowRefusalRecord(chain.UnidentifiedKey, "::ffff:192.0.2.1", 600, now)
	}
	if !budget.allowRefusalRecord(chain.UnidentifiedKey, "::ffff:192.0.2.2", 600, now) {
		t.Fatal("the first record of the second address was refused")
	}
}

func TestUserWithMostBytesExceedsTheDiskShareFirst(t *testing.T) {
	budget := newWriteBudget(1 << 20)
	budget.diskShare.Store(1 << 20)
	budget.chargeForwardedRecord("heavy", 500<<10)
	budget.chargeForwardedRecord("light", 100<<10)
	for share, expected := range map[int64]string{0: "false false", 1 << 20: "false false", 200 << 10: "true false", 64 << 10: "true true"} {
		budget.diskShare.Store(share)
		if actual := fmt.Sprint(budget.exceedsDiskShare("heavy"), budget.exceedsDiskShare("light")); actual != expected {
			t.Errorf("share %d: actual %q, expected %q", share, actual, expected)
		}
	}
}
