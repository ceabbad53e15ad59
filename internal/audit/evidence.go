package audit

import (
	"iter"
	"slices"
	"strings"
	"unicode"

	"mcp-guardian/internal/audit/capture"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/rawjson"
)

// redactedName replaces a table name that holds a redacted value.
const redactedName = "[REDACTED_BY_GUARDIAN]"

// minSecretLength is the length from which a run of letters and digits in a table name may be a secret.
const minSecretLength = 20

// captureBufferSize is the size of the buffer through which an edited message is copied to its capture file.
const captureBufferSize = 4 << 10

// setArgumentEvidence sets the fields that are derived from the arguments, unless capture leaves those out.
func (s *stage) setArgumentEvidence(r *Record, call *chain.Call) {
	scan, tables := &call.Scan, call.Decision.Tables
	if len(tables)+len(scan.ValueHashes) == 0 || !s.getCapture(call).IncludesArguments() {
		return
	}
	for _, hash := range scan.ValueHashes {
		r.ValueHashes = append(r.ValueHashes, s.hasher.BindValueHash(r.ID, hash))
	}
	r.ValuesTruncated = scan.ValueHashesTruncated
	r.SQLTables = r.truncateList(tables)
	if scan.ParamsRedacted && len(tables) > 0 {
		r.SQLTables = slices.Clone(r.SQLTables)
		summary := strings.ToLower(scan.Params)
		for i, table := range r.SQLTables {
			if s.mayHoldRedactedValue(table, summary, scan) {
				r.SQLTables[i] = redactedName
			}
		}
	}
}

// mayHoldRedactedValue reports whether table may be part of a value that was redacted from the lower-case summary.
// A name is folded and escaped, so scanning it alone would miss some values.
func (s *stage) mayHoldRedactedValue(table, summary string, scan *chain.ScanResult) bool {
	for part := range strings.SplitSeq(table, ".") {
		part = UnescapeTableName(part)
		if strings.Contains(summary, part) {
			continue
		}
		variants := part + " " + strings.ToUpper(part)
		if !scan.ParamsTruncated || !isPlainIdentifier(part) || s.dlp.RedactText(variants) != variants ||
			slices.Contains(scan.ValueHashes, s.hasher.HashValue([]byte(part))) {
			return true
		}
	}
	return false
}

// isPlainIdentifier reports whether name consists of short runs of letters and digits, separated by underscores.
// Any other name can hold a secret that a case-sensitive detector no longer finds after folding.
func isPlainIdentifier(name string) bool {
	runLength := 0
	for _, r := range name {
		runLength++
		if r == '_' {
			runLength = 0
		} else if runLength >= minSecretLength || !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return false
		}
	}
	return true
}

// captureParams stores the caller's params of a call that is about to be forwarded, if its server has capture: full.
func (s *stage) captureParams(r *Record, call *chain.Call) (err error) {
	if s.getCapture(call) != config.CaptureFull || call.Message == nil || !call.Message.Params.Exists() {
		return nil
	}
	chunks := iterateChunks(call.Message.Params)
	if original := call.Decision.OriginalParams; original != nil {
		chunks = slices.Values([][]byte{original})
	}
	r.ParamsCapture, err = s.writeCapture(r, call, capture.Params, chunks)
	return err
}

// setReplyEvidence digests the server's response as the client gets it, and stores it if the server has capture: full.
func (s *stage) setReplyEvidence(r *Record, call *chain.Call) (err error) {
	mode := s.getCapture(call)
	if call.Response == nil || !mode.IncludesResults() || isControlMessage(call) {
		return nil
	}
	reply := call.Response.Result
	if call.Response.IsError() {
		reply = call.Response.Error
	}
	if !reply.Exists() {
		return nil
	}
	r.ReplyDigest = s.hasher.DigestReply(r.ID, reply)
	if mode == config.CaptureFull {
		r.ResultCapture, err = s.writeCapture(r, call, capture.Result, iterateChunks(reply))
	}
	return err
}

func iterateChunks(body rawjson.Value) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for chunk := range body.Chunks(make([]byte, 0, captureBufferSize)) {
			if !yield(chunk) {
				return
			}
		}
	}
}

func (s *stage) writeCapture(r *Record, call *chain.Call, part capture.BodyPart, chunks iter.Seq[[]byte]) (string, error) {
	return s.writer.WriteCapture(call.User.Key, capture.Body{RecordID: r.ID, Part: part, Recipients: s.recipients, Chunks: chunks})
}
