package keyword

import (
	"bytes"
	"fmt"
	"sync"

	"mcp-guardian/internal/protocol/rawjson"
)

// MaxDepth bounds the nesting of JSON encoded inside JSON strings. Each level is searched completely.
const MaxDepth = 8

// ErrTooDeep reports nesting beyond MaxDepth, so the search is incomplete.
var ErrTooDeep = fmt.Errorf("a string contains JSON nested more than %d levels deep", MaxDepth)

// A Search collects the keywords in the values of one request.
type Search struct {
	found    []string
	scanners [MaxDepth + 1]textScanner // one for each level
	buffers  [MaxDepth + 1][]byte
	tooDeep  bool
}

var searchPool = sync.Pool{New: func() any { return new(Search) }}

// maxPooledBufferSize is the capacity in bytes of the largest buffer that is returned to searchPool.
const maxPooledBufferSize = 2 << 20

// NewSearch returns a pooled Search. The caller must call Finish.
func NewSearch() *Search { return searchPool.Get().(*Search) }

// Finish returns the names of the keywords found, sorted, and returns s to its pool.
func (s *Search) Finish() ([]string, error) {
	found, tooDeep := s.found, s.tooDeep
	s.found, s.tooDeep = nil, false
	for i, buffer := range s.buffers {
		if cap(buffer) > maxPooledBufferSize {
			s.buffers[i] = nil
		}
	}
	searchPool.Put(s)
	if tooDeep {
		return nil, ErrTooDeep
	}
	return found, nil
}

// ScanText searches text for the keywords of m. Unlike ScanValue, it decodes no escapes.
func (s *Search) ScanText(m *Matcher, text []byte) {
	s.scanners[0].Matcher, s.scanners[0].found = m, &s.found
	s.scanners[0].scanChunk(text)
	s.scanners[0].endText()
}

// ScanValue searches every key and string of a value for the keywords of m.
func (s *Search) ScanValue(m *Matcher, v rawjson.Value) {
	s.scanners[0].Matcher, s.scanners[0].found = m, &s.found
	s.scanValueTree(v)
	s.scanners[0].endText()
}

// scanValueTree searches v. It keeps partial matches after a string, so a keyword can span array elements.
func (s *Search) scanValueTree(v rawjson.Value) {
	top := &s.scanners[0]
	if v.Kind() == rawjson.String {
		raw := v.Raw()
		s.scanStringLiteral(0, raw[1:len(raw)-1])
		return
	}
	top.endText()
	for item := range v.Elements() {
		s.scanValueTree(item)
	}
	for key, value := range v.Members() {
		s.scanValueTree(key)
		top.endText()
		s.scanValueTree(value)
		top.endText()
	}
	top.endText()
}

// scanStringLiteral searches text, the content of a JSON string, and then the JSON strings embedded in it.
func (s *Search) scanStringLiteral(depth int, text []byte) {
	escaped := bytes.IndexByte(text, '\\') >= 0
	if escaped {
		s.buffers[depth] = rawjson.AppendUnescaped(s.buffers[depth][:0], text)
		text = s.buffers[depth]
	}
	s.scanners[depth].scanChunk(text)
	if escaped && bytes.IndexByte(text, '"') >= 0 {
		s.scanEmbeddedStrings(depth+1, text)
	}
}

// scanEmbeddedStrings searches the JSON string literals in text. text need not be valid JSON, because it may be
// truncated or part of a shell command.
func (s *Search) scanEmbeddedStrings(depth int, text []byte) {
	if depth > MaxDepth {
		s.tooDeep = true
		return
	}
	level := &s.scanners[depth]
	level.Matcher, level.found = s.scanners[0].Matcher, &s.found
	// A literal without escapes was already searched as part of text. It is scanned again only if another array
	// element follows, because a keyword can span both.
	var pending []byte
	for {
		open := bytes.IndexByte(text, '"')
		if open < 0 {
			break
		}
		between := text[:open]
		var inside []byte
		inside, text = cutLiteral(text[open+1:])
		follows := string(bytes.TrimSpace(between)) == "," && !startsWithColon(text)
		if !follows {
			level.endText()
		} else if pending != nil {
			level.scanChunk(pending)
		}
		pending = inside
		if follows || bytes.IndexByte(inside, '\\') >= 0 {
			pending = nil
			s.scanStringLiteral(depth, inside)
		}
	}
	level.endText()
}

// startsWithColon reports whether text starts with ":" after white space, which makes the preceding string a key.
func startsWithColon(text []byte) bool {
	for _, c := range text {
		if c != ' ' && c != '\t' && c != '\r' && c != '\n' {
			return c == ':'
		}
	}
	return false
}

// cutLiteral splits text at the first quote that is not escaped.
func cutLiteral(text []byte) (inside, rest []byte) {
	for from := 0; ; {
		i := bytes.IndexByte(text[from:], '"')
		if i < 0 {
			return text, nil
		}
		inside, from = text[:from+i], from+i+1
		if backslashes := len(inside) - len(bytes.TrimRight(inside, `\`)); backslashes%2 == 0 {
			return inside, text[from:]
		}
	}
}
