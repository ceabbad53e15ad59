package detect

import (
	"bytes"
	"regexp"
)

// Marker replaces a redacted value.
const Marker = "[REDACTED_BY_GUARDIAN]"

// TokenTag starts the sealed part of a token. The digit is the version of its format.
const TokenTag = "_g1"

var sealedPart = regexp.MustCompile(TokenTag + `[a-z2-7]{28}`)

// newMarkerTrigger returns the auxiliary detector that records the offset of each Marker.
func newMarkerTrigger() *Detector {
	return &Detector{
		regex:  regexp.QuoteMeta(Marker),
		inWord: true,
		confirm: func(s *scanState, m span) span {
			s.Acquire(SpanSize)
			s.Markers = append(s.Markers, m.Start)
			return span{}
		},
	}
}

func containsMarker(v []byte) bool { return bytes.Contains(v, []byte(Marker[1:len(Marker)-1])) }

func containsToken(v []byte) bool { return bytes.Contains(v, []byte(TokenTag)) && sealedPart.Match(v) }

// isRedacted reports whether v is a marker, a mask or a token.
func isRedacted(v []byte) bool {
	name, _, _ := bytes.Cut(v, []byte("]#")) // a key's marker may be numbered
	return string(bytes.Trim(name, "[]")) == Marker[1:len(Marker)-1] || bytes.Contains(v, []byte("***")) ||
		v[0] == '[' && v[len(v)-1] == ']' && containsToken(v)
}
