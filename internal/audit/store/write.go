package store

import (
	"bytes"
	"errors"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/cohort"
)

// A writeQueue batches concurrent entries for one file into one system call, which dominates the cost of a line.
type writeQueue struct {
	entries     []*entry
	writeBatch  func(...*entry) error
	beforeWrite cohort.YieldPoint
}

const maxQueuedEntries = 64

// errWriteAborted is an entry's result if the goroutine that dequeued it panicked.
var errWriteAborted = errors.New("the record was not written")

// commitEntry enqueues e in q and returns the result of its write. It yields once to the runnable goroutines, and
// the first one that resumes writes the whole batch.
func (l *Log) commitEntry(q *writeQueue, e *entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.isDequeued, e.err, q.entries = false, errWriteAborted, append(q.entries, e)
	if len(q.entries) < maxQueuedEntries {
		l.mu.Unlock()
		q.beforeWrite.Yield()
		l.mu.Lock()
	}
	if !e.isDequeued {
		batch := q.entries
		q.entries = batch[:0]
		err := q.writeBatch(batch...)
		for i, e := range batch {
			e.isDequeued, e.err, batch[i] = true, err, nil
		}
	}
	return e.err
}

// writeJournal writes batch to the journal and registers its calls as open. The caller holds l.mu.
func (l *Log) writeJournal(batch ...*entry) error {
	if l.writeErr != nil {
		return l.writeErr
	}
	l.lineBuffer = l.lineBuffer[:0]
	for _, e := range batch {
		l.lineBuffer, _ = l.journal.signer.appendSignedLine(l.lineBuffer, e.journalBody, l.lastLink.Seq, l.lastLink.Hash)
	}
	if err := l.journal.writer.appendLines(l.lineBuffer); err != nil {
		return l.recordWriteFailure(err)
	}
	for _, e := range batch {
		l.journal.openCalls[e.call] = e
	}
	return nil
}

// appendCall commits the record of a call and returns e to the pool. A call that was neither forwarded nor answered
// is counted in a summary instead if its record exceeds the caller's refusal budget.
func (l *Log) appendCall(userKey string, e *entry) error {
	r := &e.record
	e.userKey, e.body = userKey, e.encoder.AppendBody(e.body[:0], r)
	if r.Forwarded || audit.HasServerReply(r.Outcome) {
		l.budget.chargeForwardedRecord(userKey, len(e.body))
		return l.appendEntry(e)
	}
	if l.budget.allowRefusalRecord(userKey, r.ClientAddress, len(e.body)+fixedTrailerLen, time.Now()) {
		return l.appendEntry(e)
	}
	if e.call != nil && l.cancelJournalEntry(e) != nil {
		return l.appendEntry(e) // without a record, a restart would report the call as unknown
	}
	l.countInSummary(userKey, r)
	l.entryPool.Put(e)
	return nil
}

// cancelJournalEntry writes a tombstone for a journalled call that was not forwarded and gets no record.
func (l *Log) cancelJournalEntry(e *entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	body := audit.AppendJSONString([]byte(audit.BodyPrefix), e.record.ID)
	tombstone := &entry{call: e.call, journalBody: append(body, tombstoneField...)}
	if err := l.writeJournal(tombstone); err != nil {
		return err
	}
	delete(l.journal.openCalls, e.call)
	return nil
}

// appendEntry appends e.body to the log and returns e to the pool. After an error, the record is buffered.
func (l *Log) appendEntry(e *entry) error {
	defer l.entryPool.Put(e)
	return l.commitEntry(&l.logQueue, e)
}

// writeOrBuffer removes the calls of batch from the open calls, and writes or buffers their records. The caller
// holds l.mu, so a journal rotation cannot occur between the two steps.
func (l *Log) writeOrBuffer(batch ...*entry) error {
	for _, e := range batch {
		delete(l.journal.openCalls, e.call)
	}
	if l.writeErr == nil && l.writeRecords(batch...) == nil {
		return nil
	}
	for _, e := range batch {
		if e.detailIfBuffered != "" {
			e.record.Detail = e.detailIfBuffered
			e.body = e.record.AppendBody(e.body[:0])
		}
		switch {
		case e.call != nil:
			l.bufferRecord(bufferedRecord{body: bytes.Clone(e.body), journalled: true})
		case l.bufferedBytes+len(e.body) <= maxBufferedBytes:
			l.bufferRecord(bufferedRecord{body: bytes.Clone(e.body), userKey: e.userKey})
		case e.userKey != "":
			l.countInSummary(e.userKey, &e.record)
		default:
			l.lostCount++
			l.lostTotal++
		}
	}
	return l.writeErr
}

// writeRecords signs and appends the bodies of batch, all or none. The caller holds l.mu.
func (l *Log) writeRecords(batch ...*entry) error {
	last := l.lastLink
	l.lineBuffer = l.lineBuffer[:0]
	for _, e := range batch {
		last.Seq++
		l.lineBuffer, last.Hash = l.signer.appendSignedLine(l.lineBuffer, e.body, last.Seq, last.Hash)
	}
	if err := l.segmentWriter.appendLines(l.lineBuffer); err != nil {
		return l.recordWriteFailure(err)
	}
	seq := l.lastLink.Seq
	for line := range bytes.Lines(l.lineBuffer) {
		seq++
		l.recentLines.addLine(seq, line[:len(line)-1])
	}
	l.lastLink = last
	return nil
}
