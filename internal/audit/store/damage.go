package store

import (
	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
)

// RecordDamage appends a record of KindDamage, which Verify reports, and flushes it to disk.
// component names the lost or corrupt state, such as "labels", and is recorded as method.
// detail must hold no payload. After an error, the record stays buffered until the disk accepts it.
func (l *Log) RecordDamage(component, detail string) error {
	if err := l.RecordEvent(newDamageEvent(component, detail)); err != nil {
		return err
	}
	l.maintenance.stepMutex.Lock()
	defer l.maintenance.stepMutex.Unlock()
	if err := l.CheckReady(); err != nil {
		return err
	}
	return l.maintenance.flushLog(false)
}

func newDamageEvent(component, detail string) audit.Event {
	return audit.Event{Kind: audit.KindDamage, Action: component, Outcome: chain.Failed, Detail: detail}
}
