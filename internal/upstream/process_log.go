package upstream

import (
	"bytes"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// The processes of one server may log logBurstBytes at once, and logBytesPerSecond on average.
	logBurstBytes     = 256 << 10
	logBytesPerSecond = 8 << 10
	// logEntryOverhead is the approximate size of a log entry in bytes, excluding its text.
	logEntryOverhead = 100
	// logSummaryDelay is how long dropped output is counted before the count is logged.
	logSummaryDelay = time.Second
)

// A processLog writes the output of one server's processes to the gateway's log, redacted and rate-limited.
type processLog struct {
	resources *Resources
	serverID  string
	limiter   *rate.Limiter

	mu                         sync.Mutex
	droppedLines, droppedBytes int
}

func newProcessLog(resources *Resources, serverID string) *processLog {
	return &processLog{resources: resources, serverID: serverID, limiter: rate.NewLimiter(logBytesPerSecond, logBurstBytes)}
}

// writeText logs text, or counts it as dropped. It never blocks the process.
func (l *processLog) writeText(text []byte) {
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return
	}
	if l.limiter.AllowN(time.Now(), len(text)+logEntryOverhead) {
		l.resources.Log.Info("server says", "server", l.serverID, "text", l.resources.Redact(string(text)))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.droppedLines == 0 {
		time.AfterFunc(logSummaryDelay, l.logDroppedCount)
	}
	l.droppedLines += bytes.Count(text, []byte("\n")) + 1
	l.droppedBytes += len(text)
}

func (l *processLog) logDroppedCount() {
	l.mu.Lock()
	lineCount, byteCount := l.droppedLines, l.droppedBytes
	l.droppedLines, l.droppedBytes = 0, 0
	l.mu.Unlock()
	if lineCount > 0 {
		l.resources.Log.Warn("server output exceeded the log rate limit",
			"server", l.serverID, "dropped_lines", lineCount, "dropped_bytes", byteCount)
	}
}
