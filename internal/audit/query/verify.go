package query

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/index"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/seal"
)

// A VerifyResult is the result of Verify.
type VerifyResult struct {
	Records uint64      `json:"records"` // the number of verified records
	First   uint64      `json:"first"`
	Last    uint64      `json:"last"`
	Hash    string      `json:"hash,omitempty"` // of the last verified record
	Whole   bool        `json:"whole"`          // both ends were also checked against the head
	Break   *ChainBreak `json:"break"`          // the first, or nil
	// Extract is the header of a verified extract, and nil for other input.
	Extract *ExtractHeader `json:"extract,omitempty"`
}

// A ChainBreak is a location at which verification fails.
type ChainBreak struct {
	Problem string `json:"problem"` // edited, inserted, removed, reordered, repeated, replaced, key, head, damage or index
	Seq     uint64 `json:"seq"`
	store.FileLocation
	Message string `json:"message"`
	// Resume is the number of the first record after the break.
	Resume uint64 `json:"resume,omitempty"`
}

// VerifyLog checks the hash chain in paths, which store.ListFiles expands, starting at seq from. If paths is one
// directory, it also checks both ends against the head. The gateway may be running.
func VerifyLog(keys seal.Keys, from uint64, paths ...string) (*VerifyResult, error) {
	return VerifyWithProgress(keys, from, nil, paths...)
}

// VerifyWithProgress is Verify with a callback, which may be nil. If paths is one extract, it verifies that instead
// of a chain. If it is one directory, it also compares the indexes with their segments.
func VerifyWithProgress(keys seal.Keys, from uint64, progress ProgressFunc, paths ...string) (*VerifyResult, error) {
	if len(paths) == 1 && isExtract(keys, paths[0]) {
		return verifyExtract(keys, paths[0])
	}
	v := newVerifier(keys, from, progress)
	v.checksIndexes = true
	return v.verifyChain(paths)
}

func newVerifier(keys seal.Keys, from uint64, progress ProgressFunc) *chainVerifier {
	return &chainVerifier{
		signer:     store.NewSigner(keys, store.PurposeRecord),
		headSigner: store.NewSigner(keys, store.PurposeHead),
		from:       from,
		progress:   progress,
	}
}

func (v *chainVerifier) verifyChain(paths []string) (*VerifyResult, error) {
	var h store.Head
	var headErr error
	v.result.Whole = len(paths) == 1 && store.IsDir(paths[0])
	if v.result.Whole {
		v.dir, v.expectedSeq = store.ResolveLogDir(paths[0]), max(v.from, 1)
		h, headErr = v.readHead() // before ListFiles, so that the files include the head's last record
		v.headLink = h.Last
	}
	files, err := store.ListFiles(paths...)
	if err == nil {
		err = v.scanFiles(files)
	}
	if err != nil {
		return nil, err
	}
	if v.result.Records > 0 {
		v.result.Hash = string(v.lastLink.Hash[:])
	}
	switch {
	case v.result.Break != nil || !v.result.Whole || v.isStopped:
	case audit.IsUnsupportedVersion(headErr):
		return nil, fmt.Errorf("%s: %w", store.GetHeadPath(v.dir), headErr)
	case headErr != nil:
		v.result.Break = &ChainBreak{Problem: "head", Seq: v.expectedSeq, Message: fmt.Sprintf(
			"%s cannot be verified, so records may have been removed from the end: %v",
			filepath.Base(store.GetHeadPath(v.dir)), headErr)}
	case v.skipPrunedRecords() <= h.Last.Seq:
		v.result.Break = newRemovalBreak(store.FileLocation{}, v.expectedSeq, h.Last.Seq)
		v.result.Break.Message += " from the end"
	}
	v.result.Break = cmp.Or(v.result.Break, v.indexBreak)
	return &v.result, nil
}

type chainVerifier struct {
	result             VerifyResult
	signer, headSigner *store.Signer
	dir                string
	from               uint64
	headLink           store.ChainLink // the last record according to the head
	expectedSeq        uint64          // 0 accepts any seq
	lastLink           store.ChainLink
	progress           ProgressFunc
	checksIndexes      bool
	indexBreak         *ChainBreak // reported only if the chain is intact
	// visitVerified, if not nil, receives each verified line, and returns false to stop.
	visitVerified func(line []byte, trailer store.Trailer) bool
	isStopped     bool
}

func (v *chainVerifier) scanFiles(files []string) error {
	meter := newProgressMeter(files, v.progress)
	for _, file := range files {
		err := store.ScanLines([]string{file}, func(location store.FileLocation, line []byte) bool {
			meter.addLine(line)
			v.isStopped = !v.visitLine(location, line)
			return !v.isStopped
		})
		if err != nil || v.isStopped {
			return err
		}
		if err := v.checkIndex(file); err != nil {
			return err
		}
		meter.finishFile()
	}
	return nil
}

// checkIndex sets indexBreak if the index of file could make a search omit a record.
func (v *chainVerifier) checkIndex(file string) error {
	if !v.checksIndexes || !v.result.Whole || v.indexBreak != nil {
		return nil
	}
	path := store.GetIndexPath(file)
	isMisleading, err := index.IsMisleading(context.Background(), file, path)
	if isMisleading {
		v.indexBreak = &ChainBreak{
			Problem: "index", Message: path + " does not match its segment, so a search could omit records; delete it",
		}
	}
	if errors.Is(err, fs.ErrNotExist) { // pruned meanwhile
		return nil
	}
	return err
}

// readHead retries once, because the read may overlap a write by the gateway.
func (v *chainVerifier) readHead() (store.Head, error) {
	if h, err := store.ReadHead(v.dir, v.headSigner); err == nil {
		return h, nil
	}
	return store.ReadHead(v.dir, v.headSigner)
}

// skipPrunedRecords advances expectedSeq past pruned records and returns it. It rereads the head, because pruning
// may be in progress.
func (v *chainVerifier) skipPrunedRecords() uint64 {
	if v.result.Whole {
		if h, err := v.readHead(); err == nil {
			v.expectedSeq = max(v.expectedSeq, h.FirstSeq)
		}
	}
	return v.expectedSeq
}

func (v *chainVerifier) visitLine(location store.FileLocation, line []byte) bool {
	t, err := v.signer.VerifyLine(line)
	if v.result.Break != nil {
		return v.refineBreak(location, t, err)
	}
	if v.result.Records == 0 && t.Link.Seq < v.from {
		return true
	}
	if err == nil && t.Link.Seq > v.expectedSeq && v.expectedSeq > 0 && t.Link.Seq > v.skipPrunedRecords() {
		v.result.Break = newRemovalBreak(location, v.expectedSeq, t.Link.Seq-1)
		return true
	}
	v.result.Break = v.findBreak(location, line, t, err)
	if v.result.Break != nil {
		return v.result.Break.Problem == "edited" && v.expectedSeq > 0
	}
	v.result.Records++
	if v.result.Records == 1 {
		v.result.First = t.Link.Seq
	}
	v.result.Last, v.lastLink, v.expectedSeq = t.Link.Seq, t.Link, t.Link.Seq+1
	return v.visitVerified == nil || v.visitVerified(line, t)
}

func (v *chainVerifier) findBreak(location store.FileLocation, line []byte, t store.Trailer, signatureErr error) *ChainBreak {
	newBreak := func(problem string, seq uint64, format string, args ...any) *ChainBreak {
		return &ChainBreak{
			Problem: problem, Seq: seq, FileLocation: location, Resume: seq + 1,
			Message: fmt.Sprintf("record %d "+format, append([]any{seq}, args...)...),
		}
	}
	if signatureErr != nil && v.result.Records == 0 && v.skipPrunedRecords() == 0 {
		v.expectedSeq = t.Link.Seq
	}
	switch {
	case signatureErr != nil && v.expectedSeq == 0:
		return &ChainBreak{Problem: "edited", FileLocation: location, Message: "this is not a record as the gateway wrote it; " +
			"one that another program has reformatted cannot be verified"}
	case errors.Is(signatureErr, store.ErrUnknownKey):
		return newBreak("key", v.expectedSeq, "is signed with a key that is not configured; "+
			"if you have changed the key, list the old one, or the text of the data-dir's key file, last under keys")
	case signatureErr != nil:
		return newBreak("edited", v.expectedSeq, "was edited: %v", signatureErr)
	case v.result.Records > 0 && t.Link.Seq < v.expectedSeq:
		b := newBreak("repeated", t.Link.Seq, "appears again after record %d", v.result.Last)
		b.Resume = v.expectedSeq
		return b
	case t.Link.Seq == v.lastLink.Seq+1 && v.result.Records > 0 && t.Prev != v.lastLink.Hash,
		t.Link.Seq == v.headLink.Seq && t.Link.Hash != v.headLink.Hash:
		return newBreak("replaced", t.Link.Seq, "is from another chain: one side of it was taken from a different log")
	}
	if detail := parseDamageDetail(line); detail != "" {
		return newBreak("damage", t.Link.Seq, "says: %s", detail)
	}
	return nil
}

// refineBreak uses a line after the break to distinguish a removed record from a reordered one, and an edited record
// from an inserted line. It reports whether more lines are needed.
func (v *chainVerifier) refineBreak(location store.FileLocation, t store.Trailer, signatureErr error) bool {
	b := v.result.Break
	if signatureErr != nil || t.Link.Seq != b.Seq {
		return b.Problem == "removed"
	}
	if b.Problem == "removed" {
		b.Problem, b.Resume = "reordered", 0
		b.Message = fmt.Sprintf("record %d belongs here, but was moved to %v", b.Seq, location)
	} else {
		b.Problem, b.Resume = "inserted", b.Seq
		b.Message = fmt.Sprintf("a line that the gateway did not write stands before record %d", b.Seq)
	}
	return false
}

func newRemovalBreak(location store.FileLocation, first, last uint64) *ChainBreak {
	b := &ChainBreak{Problem: "removed", Seq: first, FileLocation: location, Resume: last + 1}
	b.Message = fmt.Sprintf("records %d to %d were removed", first, last)
	if first == last {
		b.Message = fmt.Sprintf("record %d was removed", first)
	}
	return b
}

// parseDamageDetail returns the Detail of a record of KindDamage, and "" for any other line.
func parseDamageDetail(line []byte) string {
	if !bytes.Contains(line, []byte(`kind":"`+audit.KindDamage+`"`)) {
		return ""
	}
	if r, err := audit.DecodeRecord(line); err == nil && r.Kind == audit.KindDamage {
		return r.Detail
	}
	return ""
}
