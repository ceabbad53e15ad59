package store

import (
	"slices"
	"strconv"

	"mcp-guardian/internal/audit"
)

// maxBufferedBytes bounds the bytes of records that are buffered while the log is unwritable.
// Past it, only the records of journalled calls are buffered; other calls are counted in summaries.
const maxBufferedBytes = 16 << 20

// A bufferedRecord is the body of a record that could not be written yet.
type bufferedRecord struct {
	body       []byte
	userKey    string // set if the record may be replaced by a count in that user's summary
	journalled bool   // a restart recovers the call from the journal
}

// bufferRecord buffers a record. The caller holds l.mu.
func (l *Log) bufferRecord(record bufferedRecord) {
	l.bufferedRecords, l.bufferedBytes = append(l.bufferedRecords, record), l.bufferedBytes+len(record.body)
}

// countVolatileRecords returns the number of records and counted calls that would be lost if the
// process ended while the log is unwritable. The caller holds l.mu.
func (l *Log) countVolatileRecords() uint64 {
	count, _ := l.summaries.getCallCounts()
	for _, record := range l.bufferedRecords {
		if !record.journalled {
			count++
		}
	}
	return count + l.lostCount
}

// shrinkBuffer replaces buffered records by counts in summaries until the rest fit in maxBytes, starting
// with the users who have the most bytes. Events and journalled calls are kept. The caller holds l.mu.
func (l *Log) shrinkBuffer(maxBytes int) {
	for userLimit := l.bufferedBytes / 2; l.bufferedBytes > maxBytes && userLimit > 0; userLimit /= 2 {
		bytesByUser := map[string]int{}
		l.bufferedRecords = slices.DeleteFunc(l.bufferedRecords, func(record bufferedRecord) bool {
			bytesByUser[record.userKey] += len(record.body)
			if record.userKey == "" || bytesByUser[record.userKey] <= userLimit {
				return false
			}
			decoded, err := audit.DecodeRecord(append(record.body, '}'))
			if err != nil {
				return false
			}
			l.countInSummary(record.userKey, decoded)
			l.bufferedBytes -= len(record.body)
			return true
		})
	}
}

// writeBufferedRecords writes the buffered records, and a damage record if events were lost. The caller holds l.mu.
func (l *Log) writeBufferedRecords() error {
	for len(l.bufferedRecords) > 0 {
		if err := l.writeRecords(&entry{body: l.bufferedRecords[0].body}); err != nil {
			return err
		}
		l.bufferedBytes -= len(l.bufferedRecords[0].body)
		l.bufferedRecords[0], l.bufferedRecords = bufferedRecord{}, l.bufferedRecords[1:]
	}
	if l.lostCount > 0 {
		detail := strconv.FormatUint(l.lostCount, 10) + " records of events were lost while the log could not be written"
		e := l.newEventEntry(newDamageEvent("", detail))
		e.body = e.record.AppendBody(nil)
		if err := l.writeRecords(e); err != nil {
			return err
		}
	}
	l.lostCount = 0
	return nil
}
