package jsonrpc

import (
	"bytes"

	"mcp-guardian/internal/protocol/rawjson"
)

// maxScannedMemberSize bounds the top-level member, in bytes, that an IDScanner buffers.
const maxScannedMemberSize = 1024

// An IDScanner finds the id of an oversized or malformed message in constant memory, so that an error response can
// carry that id.
type IDScanner struct {
	depth            int
	inString, escape bool
	member           []byte // the start of the current top-level member
	id               []byte
	hasMethod        bool
}

// ScanID returns an IDScanner that has scanned data.
func ScanID(data []byte) *IDScanner {
	s := new(IDScanner)
	s.scanBytes(data)
	return s
}

// ID returns the id, or nil if none has been seen.
func (s *IDScanner) ID() []byte { return s.id }

// HasMethod reports whether the message is a request or a notification.
func (s *IDScanner) HasMethod() bool { return s.hasMethod }

func (s *IDScanner) scanBytes(data []byte) {
	for i := 0; i < len(data); i++ {
		if s.inString && !s.escape && s.depth > 1 {
			// Fast path: skip to the next quote or backslash of a nested string.
			for i < len(data)-1 && data[i] != '"' && data[i] != '\\' {
				i++
			}
		}
		c := data[i]
		switch {
		case s.escape:
			s.escape = false
		case s.inString:
			s.escape, s.inString = c == '\\', c != '"'
		case c == '"':
			s.inString = true
		case c == '{' || c == '[':
			s.depth++
			continue
		case c == '}' || c == ']':
			s.depth--
			if s.depth == 0 {
				s.endMember()
			}
			continue
		case c == ',' && s.depth == 1:
			s.endMember()
			continue
		case c <= ' ':
			continue
		}
		if s.depth == 1 && len(s.member) < maxScannedMemberSize {
			s.member = append(s.member, c)
		}
	}
}

func (s *IDScanner) endMember() {
	if raw, ok := bytes.CutPrefix(s.member, []byte(`"id":`)); ok && len(s.member) < maxScannedMemberSize {
		if id, _ := rawjson.Parse(raw, rawjson.Limits{}); BuildIDKey(id) != "" {
			s.id = bytes.Clone(raw)
		}
	}
	s.hasMethod = s.hasMethod || bytes.HasPrefix(s.member, []byte(`"method":`))
	s.member = s.member[:0]
}
