package store

import (
	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
)

// An entry is an uncommitted record with its encoding buffers. Entries are pooled.
type entry struct {
	log              *Log
	record           audit.Record
	encoder          audit.BodyEncoder
	call             *chain.Call // non-nil once journalled
	journalBody      []byte      // appended to the log by recovery after a crash
	body             []byte      // the body in the log
	detailIfBuffered string      // replaces Detail if the record is buffered
	userKey          string      // of the caller; "" for an event

	isDequeued bool // a write was attempted, and err is its result
	err        error
}

func (l *Log) newEntry() *entry {
	e, _ := l.entryPool.Get().(*entry)
	if e == nil {
		e = &entry{log: l}
	}
	r := &e.record
	*r = audit.Record{
		ID: l.newID(), Replica: l.replica,
		Replay: r.Replay[:0], RequestFindings: r.RequestFindings[:0], ReplyFindings: r.ReplyFindings[:0],
	}
	e.encoder, e.call, e.detailIfBuffered, e.userKey = audit.BodyEncoder{}, nil, "", ""
	return e
}

// ExceedsDiskShare implements audit.Writer.
func (l *Log) ExceedsDiskShare(userKey string) bool { return l.budget.exceedsDiskShare(userKey) }

// NewEntry implements audit.Writer.
func (l *Log) NewEntry() audit.Entry { return l.newEntry() }

// FindEntry implements audit.Writer.
func (l *Log) FindEntry(call *chain.Call) audit.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.journal.openCalls[call]; e != nil {
		return e
	}
	return nil
}

// Record implements audit.Entry.
func (e *entry) Record() *audit.Record { return &e.record }

// WriteJournal implements audit.Entry.
func (e *entry) WriteJournal(call *chain.Call) error {
	e.call, e.journalBody = call, e.encoder.AppendBody(e.journalBody[:0], &e.record)
	return e.log.commitEntry(&e.log.journalQueue, e)
}

// Commit implements audit.Entry.
func (e *entry) Commit(userKey, detailIfBuffered string) error {
	e.detailIfBuffered = detailIfBuffered
	return e.log.appendCall(userKey, e)
}
