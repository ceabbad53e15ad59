package store

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
)

// A journal holds, for each forwarded call, the record to append if the process crashes. Its entries are signed
// lines whose seq is that of the log's last record at the time, so the call's final record has a higher seq.
// Finishing a call writes nothing to the journal. Instead the journal is rotated: the open calls are copied to a new
// file, and the old file is deleted once the log is fsynced. Under load, most entries therefore never leave the page
// cache.
type journal struct {
	signer       *Signer
	writer       *fileAppender // nil before the first rotation
	openCalls    map[*chain.Call]*entry
	minSeqOnDisk uint64    // no entry on disk has a lower seq
	minSeqInFile uint64    // no entry in the current file has a lower seq
	rotatedAt    time.Time // when the current file was created
	initialSize  int64     // the size of the current file at rotatedAt
	stalePaths   []string  // earlier files, to delete after the next flush
}

// The journal is rotated when it has doubled in size plus journalRotationBytes, or after journalRotationAge. This
// bounds the cost of a rotation, and the part of the log that a restart must read.
const (
	journalRotationBytes = 64 << 10
	journalRotationAge   = 10 * time.Second
)

func (j *journal) isRotationDue(last uint64) bool {
	return j.writer.size > 2*j.initialSize+journalRotationBytes ||
		last > j.minSeqInFile && time.Since(j.rotatedAt) > journalRotationAge
}

const journalPrefix = "journal-"

// tombstoneField ends the body of an entry that cancels the earlier entry with its id.
const tombstoneField = `,"cancelled":true`

func listJournalFiles(dir string) ([]string, error) {
	files, err := os.ReadDir(filepath.Join(dir, StateDir))
	var paths []string
	for _, file := range files {
		if strings.HasPrefix(file.Name(), journalPrefix) {
			paths = append(paths, filepath.Join(dir, StateDir, file.Name()))
		}
	}
	return paths, err
}

func getJournalPath(dir, id string) string {
	return filepath.Join(dir, StateDir, journalPrefix+id+".ndjson")
}

// rotateFile creates the file at path with the entries of the open calls. It returns the previous writer, or nil.
func (j *journal) rotateFile(path string, last ChainLink) (*fileAppender, error) {
	next, err := openAppender(path)
	if err != nil {
		return nil, err
	}
	next.terminator = journalTerminator
	var lines []byte
	for _, e := range j.openCalls {
		lines, _ = j.signer.appendSignedLine(lines, e.journalBody, last.Seq, last.Hash)
	}
	if err := next.appendLines(lines); err != nil {
		next.file.Close()
		os.Remove(path)
		return nil, err
	}
	old := j.writer
	j.writer, j.initialSize, j.rotatedAt = next, next.size, time.Now()
	return old, nil
}

// recoverCalls reads the journal files of the previous run, and returns a record body for each call that has no
// record in the log, the oldest first. last is the seq of the log's last record.
func (j *journal) recoverCalls(dir string, last uint64) ([][]byte, error) {
	paths, err := listJournalFiles(dir)
	if err != nil {
		return nil, err
	}
	j.stalePaths, j.minSeqOnDisk = paths, last
	unfinished, err := j.readStaleEntries()
	if err != nil || len(unfinished) == 0 {
		return nil, err
	}
	for line, err := range readLogBackward(dir) {
		if err != nil {
			return nil, err
		}
		if t, ok := ParseTrailer(line); ok && t.Link.Seq <= j.minSeqOnDisk {
			break
		}
		delete(unfinished, parseRecordID(line))
	}
	var bodies [][]byte
	for _, id := range slices.Sorted(maps.Keys(unfinished)) {
		bodies = append(bodies, unfinished[id])
	}
	return bodies, nil
}

// readStaleEntries returns the bodies in stalePaths by record ID. It skips torn and corrupt entries, which
// checkJournalFiles reports.
func (j *journal) readStaleEntries() (map[string][]byte, error) {
	bodies := map[string][]byte{}
	var versionErr error
	err := ScanLines(j.stalePaths, func(location FileLocation, line []byte) bool {
		t, verifyErr := j.signer.VerifyLine(line)
		if verifyErr == nil && bytes.HasSuffix(line[:t.bodyLen], []byte(tombstoneField)) {
			delete(bodies, parseRecordID(line))
			return true
		}
		if verifyErr == nil && bytes.HasPrefix(line, []byte(audit.BodyPrefix)) {
			bodies[parseRecordID(line)], j.minSeqOnDisk = bytes.Clone(line[:t.bodyLen]), min(j.minSeqOnDisk, t.Link.Seq)
			return true
		}
		r, err := audit.DecodeRecord(line)
		if audit.IsUnsupportedVersion(err) {
			versionErr = fmt.Errorf("%v: %w", location, err)
		} else if err == nil {
			// Keep the entry, because only the key may have changed, but as a damage record: it is not
			// authenticated.
			r.Kind, r.Outcome, r.Replay = audit.KindDamage, chain.Unknown, nil
			r.Detail = "this call was found in the journal, but its entry could not be verified"
			bodies[r.ID], j.minSeqOnDisk = r.AppendBody(nil), min(j.minSeqOnDisk, r.Seq)
		}
		return versionErr == nil
	})
	if versionErr != nil {
		return nil, versionErr
	}
	return bodies, err
}

func parseRecordID(line []byte) string {
	root, _ := rawjson.Parse(line, rawjson.Limits{}) // a damaged line has no id
	return root.Get("id").Str()
}
