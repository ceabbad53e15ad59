package query

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/visible"
)

// An extract consists of a signed header line, the selected records, and a signed footer line with the SHA-256 of all
// lines before it. The records are signed again for the extract, so that they cannot pass as a piece of the log.
const (
	extractHeaderPrefix = `{"extract":`
	extractFooterPrefix = `{"extractEnd":`
)

// An ExtractHeader says how the records of an extract were selected.
type ExtractHeader struct {
	Version    int       `json:"version"`
	Created    time.Time `json:"created"`
	Conditions []string  `json:"conditions"`
	// The range of the log that was verified and searched, and its inconclusive records. The footer stores these.
	ExtractRange `json:",inline"`
}

// An ExtractRange describes the records from which an extract was selected.
type ExtractRange struct {
	SearchedFrom      uint64 `json:"searchedFrom,omitzero"`
	SearchedTo        uint64 `json:"searchedTo,omitzero"`
	InconclusiveCount int    `json:"inconclusive,omitzero"`
}

type extractFooter struct {
	Records      uint64 `json:"records"`
	SHA256       string `json:"sha256"`
	ExtractRange `json:",inline"`
}

func isExtractMetadata(line []byte) bool {
	return bytes.HasPrefix(line, []byte(extractHeaderPrefix)) || bytes.HasPrefix(line, []byte(extractFooterPrefix))
}

// isExtract reports whether path is a regular file that starts with a line of an extract.
func isExtract(keys seal.Keys, path string) (hasExtractLine bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // reading a pipe would consume it
		return false
	}
	_ = store.ScanLines([]string{path}, func(_ store.FileLocation, line []byte) bool { // the verification reports the error
		_, err := store.NewSigner(keys, store.PurposeExtract).VerifyLine(line)
		hasExtractLine = err == nil || isExtractMetadata(line)
		return false
	})
	return hasExtractLine
}

// An Exporter writes extracts.
type Exporter struct {
	Filter   Filter
	Keys     seal.Keys // verify the log; the first signs the extract
	FromSeq  uint64    // the first record to verify and search; 0 means the log's first
	Progress ProgressFunc
}

// WriteExtract verifies the chain in paths, without using indexes, and writes the records that match to out. If the
// result has a Break, it describes the log and out is incomplete. Otherwise it describes the extract.
func (e Exporter) WriteExtract(out io.Writer, paths ...string) (*VerifyResult, error) {
	signer, digest, m := store.NewSigner(e.Keys, store.PurposeExtract), sha256.New(), e.Filter.compileMatcher()
	hashedOut := io.MultiWriter(out, digest)
	header := &ExtractHeader{Version: audit.Version, Created: time.Now().UTC().Truncate(time.Second), Conditions: e.Filter.ListConditions()}
	writeErr := writeMetadata(hashedOut, signer, extractHeaderPrefix, header)
	result := &VerifyResult{Extract: header}
	v := newVerifier(e.Keys, e.FromSeq, e.Progress)
	v.visitVerified = func(line []byte, trailer store.Trailer) bool {
		seq := trailer.Link.Seq
		switch _, outcome, err := m.evaluateLine(line); {
		case err != nil:
			writeErr = fmt.Errorf("record %d: %w", seq, err)
		case outcome == inconclusive:
			header.InconclusiveCount++
		case outcome == matched && writeErr == nil:
			result.addRecord(seq)
			_, writeErr = fmt.Fprintf(hashedOut, "%s\n", signer.ResignLine(line, trailer, v.signer))
		}
		return writeErr == nil && m.isInSeqRange(seq+1)
	}
	source, err := v.verifyChain(paths)
	if err = cmp.Or(err, writeErr); err != nil || source.Break != nil {
		return source, err
	}
	header.SearchedFrom, header.SearchedTo = source.First, source.Last
	result.Hash = hex.EncodeToString(digest.Sum(nil))
	return result, writeMetadata(out, signer, extractFooterPrefix, extractFooter{result.Records, result.Hash, header.ExtractRange})
}

func (r *VerifyResult) addRecord(seq uint64) {
	r.Records++
	r.First, r.Last = cmp.Or(r.First, seq), seq
}

func writeMetadata[T *ExtractHeader | extractFooter](out io.Writer, signer *store.Signer, prefix string, metadata T) error {
	encoded, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	_, err = out.Write(signer.SignLine(append([]byte(prefix), visible.EscapeJSON(encoded)...)))
	return err
}

type extractVerifier struct {
	signer   *store.Signer
	digest   hash.Hash
	result   VerifyResult
	metadata struct {
		Header *ExtractHeader `json:"extract"`
		Footer *extractFooter `json:"extractEnd"`
	}
}

func verifyExtract(keys seal.Keys, path string) (*VerifyResult, error) {
	v := &extractVerifier{signer: store.NewSigner(keys, store.PurposeExtract), digest: sha256.New()}
	err := store.ScanLines([]string{path}, func(location store.FileLocation, line []byte) bool {
		if problem, message := v.checkLine(line); problem != "" {
			v.result.Break = &ChainBreak{Problem: problem, FileLocation: location, Message: message}
		}
		return v.result.Break == nil
	})
	header, footer := v.metadata.Header, v.metadata.Footer
	switch {
	case err != nil:
		return nil, err
	case header != nil && header.Version > audit.Version:
		return nil, audit.UnsupportedVersionError(header.Version)
	case v.result.Break != nil:
		return &VerifyResult{Break: v.result.Break}, nil
	case footer == nil:
		return &VerifyResult{Break: &ChainBreak{Problem: "removed", Message: "the end of the extract was removed"}}, nil
	}
	header.ExtractRange = footer.ExtractRange
	v.result.Extract, v.result.Hash = header, footer.SHA256
	return &v.result, nil
}

// checkLine returns the ChainBreak.Problem and the message for line, or empty strings.
func (v *extractVerifier) checkLine(line []byte) (problem, message string) {
	trailer, err := v.signer.VerifyLine(line)
	switch {
	case errors.Is(err, store.ErrUnknownKey):
		return "key", "this line is not from an extract, or is signed with a key that is not configured"
	case err != nil:
		return "edited", fmt.Sprintf("this line of the extract was edited: %v", err)
	case v.metadata.Footer != nil:
		return "inserted", "this line follows the end of the extract"
	case v.metadata.Header == nil && !bytes.HasPrefix(line, []byte(extractHeaderPrefix)):
		return "removed", "the start of the extract was removed"
	case isExtractMetadata(line):
		if problem, message = v.checkMetadata(line); problem != "" {
			return problem, message
		}
	case trailer.Link.Seq <= v.result.Last:
		return "reordered", fmt.Sprintf("record %d follows record %d", trailer.Link.Seq, v.result.Last)
	default:
		v.result.addRecord(trailer.Link.Seq)
	}
	v.digest.Write(line)
	v.digest.Write([]byte("\n"))
	return "", ""
}

func (v *extractVerifier) checkMetadata(line []byte) (problem, message string) {
	if err := json.Unmarshal(line, &v.metadata); err != nil {
		return "edited", "this line is neither the header nor the footer of an extract"
	}
	switch footer := v.metadata.Footer; {
	case footer == nil:
	case footer.Records > v.result.Records:
		return "removed", fmt.Sprintf("the extract had %d records, and now has %d", footer.Records, v.result.Records)
	case footer.SHA256 != hex.EncodeToString(v.digest.Sum(nil)):
		return "replaced", "lines of the extract were added or replaced: they do not match its SHA-256"
	}
	return "", ""
}
