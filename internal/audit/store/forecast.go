package store

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/config"
)

const (
	// forecastWindow selects the segments whose growth is extrapolated, by modification time.
	forecastWindow = 7 * 24 * time.Hour
	// minForecastSpan keeps the first few records of a new log from being extrapolated over milliseconds.
	minForecastSpan = time.Minute
)

// A DiskForecast says when a log that is never pruned fills its disk.
type DiskForecast struct {
	FreeBytes   uint64 `json:"freeBytes"`
	BytesPerDay uint64 `json:"bytesPerDay"`
	DaysLeft    uint64 `json:"daysLeft"` // rounded down
}

// ForecastDisk extrapolates the recent growth of the log in cfg's data-dir. It returns nil if retention or
// keep-shipped bounds the log, or if no record was written within forecastWindow.
func ForecastDisk(cfg *config.Config) (*DiskForecast, error) {
	return forecastDisk(cfg.DataFile(auditDir), cfg.Audit, time.Now())
}

// ForecastDisk is the function ForecastDisk for the running log.
func (l *Log) ForecastDisk() (*DiskForecast, error) { return forecastDisk(l.dir, l.cfg, time.Now()) }

func forecastDisk(dir string, cfg config.Audit, now time.Time) (*DiskForecast, error) {
	if cfg.PrunesSegments() {
		return nil, nil
	}
	segments, err := ListSegments(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var recentBytes int64
	var recentPaths []string // the newest first
	for _, s := range slices.Backward(segments) {
		info, err := os.Stat(s.Path(dir))
		if err != nil {
			return nil, err
		}
		if now.Sub(info.ModTime()) > forecastWindow {
			break
		}
		recentBytes += info.Size()
		recentPaths = append(recentPaths, s.Path(dir))
	}
	slices.Reverse(recentPaths)
	var start time.Time
	err = ScanLines(recentPaths, func(_ FileLocation, line []byte) bool {
		if record, err := audit.DecodeRecord(line); err == nil {
			start = record.Timestamp
		}
		return start.IsZero()
	})
	if err != nil || start.IsZero() {
		return nil, err
	}
	free, err := getFreeDiskBytes(dir)
	if err != nil {
		return nil, err
	}
	days := max(now.Sub(start), minForecastSpan).Hours() / 24
	bytesPerDay := max(1, uint64(float64(recentBytes)/days))
	return &DiskForecast{FreeBytes: free, BytesPerDay: bytesPerDay, DaysLeft: free / bytesPerDay}, nil
}
