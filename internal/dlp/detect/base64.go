package detect

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
)

// Base64Content is the decoded text of some base64, with its findings.
type Base64Content struct {
	Text     []byte
	Findings []Finding
	Encoding *base64.Encoding
}

const (
	// minBase64 is the length of the shortest base64 that is decoded.
	minBase64 = 16
	// maxBase64Depth bounds base64 inside base64. Each level is a quarter shorter, so no message reaches this depth,
	// and all levels together are at most four times as long as the first.
	maxBase64Depth = 64
	// maxShortBase64 is the length of the longest base64 that is decoded without a test of its first characters.
	maxShortBase64 = 256
	// minWrapped is the length of the shortest line after which base64 continues.
	minWrapped = 60
)

// newBase64Trigger returns the auxiliary detector that matches base64 of text by its first characters.
func newBase64Trigger() *Detector {
	const (
		ascii = `[CDI-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][A-Za-z0-9+/]`
		han   = `[56][A-Za-z0-9+/]{2}[A-Za-z0-9+/]`
	)
	return &Detector{
		regex:      `(?:` + ascii + `[CDI-Za-f56]|` + han + `[56CDI-Za-f]|eyL[k-p].|77u/.)[\w+/-]{11}|base64,`,
		mayStartAt: func(s *scanState, i int) bool { return !s.isBlobStart(i) || s.getCharAt(i) == 'b' }, // scanBlob has run
		confirm: func(s *scanState, m span) span {
			if s.getCharBefore(m.End) == ',' {
				m.Start = m.End
			} else if isOneOf(s.getCharBefore(m.Start), "+_-") {
				return span{}
			}
			if m.Start >= s.base64End && !s.isBlobStart(m.Start) && s.startsAsText(m.Start) {
				run := s.findBase64Run(m.Start)
				s.base64End = run.End
				s.scanBase64(run)
			}
			return span{}
		},
	}
}

func (s *scanState) isBlobStart(i int) bool {
	for len(s.Blobs) > 0 && s.Blobs[0].End <= i {
		s.Blobs = s.Blobs[1:]
	}
	return len(s.Blobs) > 0 && s.Blobs[0].Start == i
}

// scanBlob scans the decoded text of blob, if it is base64 of text.
func (s *scanState) scanBlob(blob span) {
	code := s.Raw[blob.Start:min(blob.End, len(s.Raw))] // blob.End still counts the removed ANSI codes inside it
	isShort := minBase64 <= len(code) && len(code) <= maxShortBase64 && len(code)%4 == 0
	if isShort && s.addToBatch(blob, code, base64.StdEncoding) {
		return
	}
	if s.startsAsText(blob.Start) {
		s.scanBase64(s.findBase64Run(blob.Start))
	}
}

func isBase64URL(r rune) bool { return isBase64(r) || r == '-' || r == '_' }

var base64Bytes = newByteClass(isBase64URL)

// skipBase64 is skip for runs that may be megabytes long.
func (s *scanState) skipBase64(i int) int {
	for {
		i = s.skipBytes(i, base64Bytes)
		r, next := s.DecodeRuneAt(i)
		if !isBase64URL(r) {
			return i
		}
		i = next
	}
}

// startsAsText reports whether the first minBase64 characters at i decode to text.
func (s *scanState) startsAsText(i int) bool {
	var code [minBase64]byte
	for n := range code {
		r, next := s.DecodeRuneAt(i)
		if r == '-' || r == '_' {
			r = rune("+/"[boolToInt(r == '_')])
		}
		if !isBase64(r) && (r != '=' || n < minBase64-2) {
			return false
		}
		code[n], i = byte(r), next
	}
	var plain [minBase64]byte
	n, err := base64.StdEncoding.Decode(plain[:], code[:])
	return err == nil && isText(plain[:n])
}

// findBase64Run returns the base64 that starts at i, with its further lines and its padding.
func (s *scanState) findBase64Run(start int) span {
	end := s.skipBase64(start)
	for line := start; end-line >= minWrapped && end-line < 2*minWrapped; {
		next, ok := s.consumeAnyPrefix(end, "\r\n", "\n", "\r") // with a prefix, the lines could not be decoded as one
		more := s.skipBase64(next)
		if !ok || more == next || !s.endsLine(more) && s.getCharAt(more) != '=' {
			break
		}
		line, end = next, more
	}
	end, _ = s.consumeAnyPrefix(end, "==", "=")
	return span{Start: start, End: end}
}

func (s *scanState) scanBase64(run span) {
	if s.depth == maxBase64Depth {
		return
	}
	code := s.Raw[run.Start:run.End]
	s.Acquire(2 * len(code)) // for an unescaped copy and the decoded text
	defer s.Release(2 * len(code))
	if bytes.IndexByte(code, '\\') >= 0 || bytes.IndexByte(code, '%') >= 0 {
		code = s.AppendDecoded(make([]byte, 0, len(code)), run)
	}
	encoding := detectEncoding(code)
	if len(code) <= maxShortBase64 {
		s.addToBatch(run, code, encoding)
		return
	}
	// Binary data can start like text by chance, but rarely for this many bytes.
	var buf [maxShortBase64]byte
	if head, _ := encoding.AppendDecode(buf[:0], code[:maxShortBase64]); !isText(head) {
		return
	}
	text, err := encoding.AppendDecode(make([]byte, 0, encoding.DecodedLen(len(code))), code)
	if err == nil && isText(text) {
		s.scanDecodedText(run, text, encoding)
	}
}

// scanDecodedText scans text, to which run decodes. A finding retains text.
func (s *scanState) scanDecodedText(run span, text []byte, encoding *base64.Encoding) {
	inner := s.scanner.ScanText(Input{Raw: text, Meter: s.Meter, depth: s.depth + 1}, nil)
	if len(inner.Markers) > 0 {
		s.Markers = append(s.Markers, run.Start)
	}
	if len(inner.Findings) > 0 {
		s.Acquire(encodedSize + cap(text) + min(cap(inner.Findings), manyFindings)*FindingSize)
		s.addFinding(nil, run).Encoded = &Base64Content{text, inner.Findings, encoding}
	}
}

func detectEncoding(code []byte) *base64.Encoding {
	padded, bare := base64.StdEncoding, base64.RawStdEncoding
	if bytes.IndexByte(code, '-') >= 0 || bytes.IndexByte(code, '_') >= 0 {
		padded, bare = base64.URLEncoding, base64.RawURLEncoding
	}
	if bytes.HasSuffix(code, []byte("=")) ||
		(len(code)-bytes.Count(code, []byte("\n"))-bytes.Count(code, []byte("\r")))%4 == 0 {
		return padded
	}
	return bare
}

// isText accepts any encoding that extends ASCII, and the escape codes of a terminal.
func isText(data []byte) bool {
	const allowed = 1<<'\t' | 1<<'\n' | 1<<'\r' | 1<<'\f' | 1<<'\b' | 1<<0x1B
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i := 0; i < len(data); i += 8 {
		word := data[max(0, min(i, len(data)-8)):] // the last overlaps the one before it
		if len(word) >= 8 {
			if w := binary.LittleEndian.Uint64(word); (w-ones*' ')&^w&highs == 0 { // it has no control character
				continue
			}
			word = word[:8]
		}
		for _, b := range word {
			if b < ' ' && uint32(allowed)>>b&1 == 0 {
				return false
			}
		}
	}
	return !bytes.HasPrefix(data, []byte("%PDF-")) // whose offsets a replacement would break
}
