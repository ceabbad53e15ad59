package cli

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"mcp-guardian/internal/audit/store"
)

// minDiskDays is the forecast below which check warns.
const minDiskDays = 30

// checkAuditLog reports a key file that would prevent a start, and when an unpruned log fills its disk.
func (c *configChecker) checkAuditLog() {
	if err := store.CheckKeyFile(c.cfg); errors.Is(err, fs.ErrPermission) {
		c.addResult(checkSkipped, "audit", "this account cannot read the data-dir: "+err.Error())
		return
	} else if err != nil {
		c.addResult(checkFailed, "audit", err.Error())
	}
	forecast, err := store.ForecastDisk(c.cfg)
	if err != nil {
		c.addResult(checkWarning, "audit", "the log's growth cannot be measured: "+err.Error())
	}
	if forecast == nil {
		return
	}
	status := checkOK
	if forecast.DaysLeft < minDiskDays {
		status = checkWarning
	}
	c.addResult(status, "audit", fmt.Sprintf("audit.retention is not set; at %s a day, the free %s will last %s",
		humanize.IBytes(forecast.BytesPerDay), humanize.IBytes(forecast.FreeBytes),
		english.Plural(int(forecast.DaysLeft), "day", "")))
}
