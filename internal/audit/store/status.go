package store

import "time"

// Status is the state of the log and of its shipping.
type Status struct {
	Records     uint64  `json:"records"` // the seq of the last one
	Writable    bool    `json:"writable"`
	Buffered    int     `json:"held"`       // records buffered while the log is unwritable
	Lost        uint64  `json:"lost"`       // records dropped from a full buffer, since the start
	Summarized  uint64  `json:"summarized"` // calls that were only counted, since the start
	FreeDisk    uint64  `json:"freeDiskBytes"`
	LowDisk     bool    `json:"lowDisk"`
	Shipping    bool    `json:"shipping"`   // at least one shipper is configured
	Lag         uint64  `json:"lag"`        // unshipped records of the slowest shipper
	LagSeconds  float64 `json:"lagSeconds"` // the age of the oldest record in a pending batch
	DeadLetters uint64  `json:"setAside"`   // records that Elasticsearch rejected permanently
	LastError   string  `json:"lastError,omitempty"`
	// DiskForecast is left nil by Log.Status, because ForecastDisk reads files.
	DiskForecast *DiskForecast `json:"diskForecast,omitempty"`
}

// Status returns the current state. LastError is empty unless writing or shipping fails.
func (l *Log) Status() Status {
	l.mu.Lock()
	s := Status{
		Records: l.lastLink.Seq, Writable: l.writeErr == nil, Buffered: len(l.bufferedRecords),
		Lost: l.lostTotal, Shipping: len(l.shippers) > 0,
	}
	lastErr := l.writeErr
	l.mu.Unlock()
	_, s.Summarized = l.summaries.getCallCounts()
	if free, err := getFreeDiskBytes(l.dir); err == nil {
		s.FreeDisk, s.LowDisk = free, free < uint64(l.cfg.LowDisk)
	}
	for _, shipper := range l.shippers {
		p := shipper.GetProgress()
		s.Lag = max(s.Lag, s.Records-min(s.Records, p.ShippedSeq))
		if !p.OldestPending.IsZero() {
			s.LagSeconds = max(s.LagSeconds, time.Since(p.OldestPending).Seconds())
		}
		s.DeadLetters += p.DeadLetterCount
		if lastErr == nil {
			lastErr = p.Err
		}
	}
	if lastErr != nil {
		s.LastError = lastErr.Error()
	}
	return s
}
