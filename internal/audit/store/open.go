package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/seal"
)

// Open locks the data-dir, recovers from a crash, and starts the maintenance worker and the shippers. On a full disk
// it succeeds, and CheckReady returns an error until space is available.
func Open(cfg *config.Config, keys seal.Keys, logger *slog.Logger, newShippers ShipperFactory) (*Log, error) {
	keys = selectTrustedKeys(cfg, keys)
	host, _ := os.Hostname() // the replica field is optional
	l := &Log{
		dir: cfg.DataFile(auditDir), cfg: cfg.Audit, logger: logger, dataDirLock: flock.New(cfg.DataFile(lockFile)),
		replica:   audit.TruncateUTF8(cmp.Or(cfg.Audit.Replica, host), audit.MaxNameBytes),
		idPrefix:  strings.ToLower(rand.Text()[:16]) + "-",
		signer:    NewSigner(keys, PurposeRecord),
		journal:   journal{signer: NewSigner(keys, PurposeJournal), openCalls: map[*chain.Call]*entry{}},
		budget:    newWriteBudget(int(cfg.Audit.RefusalBudget)),
		summaries: summaryTable{open: map[summaryKey]*callSummary{}, countByUser: map[string]int{}},
		hasher:    audit.NewHashers(keys[:1])[0],
	}
	l.captures = capture.NewStore(l.dir, int64(cfg.Audit.CaptureSize), cfg.Audit.Retention)
	l.captureLogLimiter.Interval = time.Minute
	l.logQueue.writeBatch, l.journalQueue.writeBatch = l.writeOrBuffer, l.writeJournal
	l.maintenance = maintenanceWorker{log: l, headSigner: NewSigner(keys, PurposeHead)}
	if err := os.MkdirAll(filepath.Join(l.dir, StateDir), 0o700); err != nil {
		return nil, err
	}
	// A power failure must not keep the log and lose the directory entry of a new key file.
	if err := syncDir(string(cfg.DataDir)); err != nil {
		l.logger.Warn("the data-dir could not be fsynced", "error", err)
	}
	if locked, err := l.dataDirLock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another gateway is using the data-dir %s; stop it, or give this one its own data-dir", cfg.DataDir)
	}
	if err := l.recoverAndStart(newShippers); err != nil {
		l.closeFiles()
		return nil, err
	}
	return l, nil
}

// selectTrustedKeys omits the data-dir's key, which anyone with write access to the log could have replaced, unless
// no key is configured or it signed the last record. That record is then permanent evidence that the key was
// trusted.
func selectTrustedKeys(cfg *config.Config, keys seal.Keys) seal.Keys {
	configured := len(cfg.Keys)
	if configured == 0 {
		return keys
	}
	dataDirSigner := NewSigner(keys[configured:], PurposeRecord)
	for line, err := range readLogBackward(cfg.DataFile(auditDir)) {
		if err == nil {
			_, err = dataDirSigner.VerifyLine(line)
		}
		if err == nil {
			return keys
		} else if !errors.Is(err, errUnsigned) {
			break
		}
	}
	return keys[:configured]
}

func (l *Log) recoverAndStart(newShippers ShipperFactory) error {
	events, err := l.resumeChain()
	if err != nil {
		return err
	}
	unfinished, err := l.journal.recoverCalls(l.dir, l.lastLink.Seq)
	if err != nil {
		return err
	}
	journalEvents, err := checkJournalFiles(l.journal.stalePaths, l.maintenance.head.journal)
	if err != nil {
		return err
	}
	l.shippers, err = newShippers(l)
	if err != nil {
		return err
	}
	for _, event := range slices.Concat(events, journalEvents) {
		l.logger.Warn("audit log: " + event.Detail)
		l.bufferRecord(bufferedRecord{body: l.newEventEntry(event).record.AppendBody(nil)})
	}
	for _, body := range unfinished {
		l.bufferRecord(bufferedRecord{body: body, journalled: true})
	}
	if len(unfinished) > 0 {
		l.logger.Warn("records were recovered from the journal; calls that were in flight have the outcome unknown",
			"records", len(unfinished))
	}
	if err := l.maintenance.recoverLog(); errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return err
	}
	l.maintenance.checkFreeDisk()
	ctx, stop := context.WithCancel(context.Background())
	l.stopMaintenance = stop
	l.workers.Go(func() { l.maintenance.runLoop(ctx) })
	l.workers.Go(func() { l.runAuxiliaryLoop(ctx) })
	shippingCtx, cancelShipping := context.WithCancel(context.Background())
	l.cancelShipping = cancelShipping
	for _, s := range l.shippers {
		s.Start(shippingCtx)
	}
	return nil
}

// Close flushes the log, closes the shippers and unlocks the data-dir. Open calls remain in the journal, and are
// recovered at the next start.
func (l *Log) Close() (err error) {
	l.closeOnce.Do(func() {
		l.stopMaintenance()
		l.workers.Wait()
		err = l.maintenance.finalizeLog()
		var shippers sync.WaitGroup
		for _, s := range l.shippers {
			shippers.Go(s.Close)
		}
		shippers.Wait()
		l.cancelShipping()
		l.closeFiles()
	})
	return err
}

func (l *Log) closeFiles() {
	for _, out := range []*fileAppender{l.segmentWriter, l.journal.writer} {
		if out != nil {
			out.file.Close()
		}
	}
	l.dataDirLock.Close()
}
