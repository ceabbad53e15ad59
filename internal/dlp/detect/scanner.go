package detect

import (
	"slices"
	"sync"

	"mcp-guardian/internal/dlp/match"
)

// A Scanner runs a fixed list of detectors. It is safe for concurrent use.
type Scanner struct {
	detectors []*Detector // in the order of set's patterns
	set       *match.PatternSet
	byRole    [roleCount]*Detector
	keyRules  keyRuleIndex
}

// NewScanner prepares a scanner.
func NewScanner(detectors []*Detector) *Scanner {
	keyRules, nameTrigger := newKeyRuleIndex(detectors)
	sc := &Scanner{detectors: slices.Clone(detectors), keyRules: keyRules}
	sc.detectors = slices.DeleteFunc(sc.detectors, func(d *Detector) bool { return d.pattern == nil })
	columns, encodings := getAuxiliaryDetectors()[0], getAuxiliaryDetectors()[1:]
	for _, d := range detectors {
		for _, r := range d.roles {
			sc.byRole[r] = d
		}
	}
	if slices.ContainsFunc(detectors, func(d *Detector) bool { return d.Group == PII }) {
		sc.detectors = append(sc.detectors, columns)
	}
	if sc.byRole[password] != nil || sc.byRole[credential] != nil {
		sc.detectors = append(sc.detectors, getExtraKeyTriggers()...)
	}
	if len(detectors) > 0 {
		sc.detectors = append(sc.detectors, encodings...)
	}
	if len(keyRules) > 0 {
		sc.detectors = append(sc.detectors, nameTrigger)
	}
	// The readers require matches in order of offset, which holds only within the first pass of a match.Set.
	slices.SortStableFunc(sc.detectors, func(a, b *Detector) int { return boolToInt(a.isUserDefined) - boolToInt(b.isUserDefined) })
	patterns := make([]*match.Pattern, len(sc.detectors))
	for i, d := range sc.detectors {
		if patterns[i] = d.pattern; sc.byRole[field] == nil && (d == sc.byRole[password] || d == sc.byRole[credential]) {
			patterns[i] = d.pattern.WithWordEnd(endsKeyWord) // see readKey
		}
	}
	sc.set = match.NewSet(patterns)
	return sc
}

// A Finding is one sensitive value, or base64 that holds some.
type Finding struct {
	match.Span
	Detector *Detector // nil for base64
	Encoded  *Base64Content
}

// Input is a text to scan.
type Input struct {
	match.Text
	// Blobs are spans of the text that may be base64 as a whole.
	Blobs []match.Span
	// Reserved, if set, reports whether the key at an offset belongs to a protocol
	// and not to the data, so that it is not a configured field.
	Reserved func(offset int) bool

	depth       int  // of base64
	ansiRemoved bool // its ANSI codes have been removed
}

// Result is what a scan found.
type Result struct {
	// Findings are ordered by their start. They may overlap.
	Findings []Finding
	// Open, unless it is -1, is the start of a key block or a list that the text ends in.
	Open int
	// Header is the header of the table that the text ends in, if it does.
	Header match.Span
	// Markers holds the start of each Marker, and of base64 that has one inside.
	Markers []int
}

// scanState is the state of one scan.
type scanState struct {
	classifier
	readers   readerSet
	ansiCodes []span
	batch     *base64Batch

	// The state of validators.
	base64End       int  // the end of the last decoded run
	privateKeyEnd   int  // the end of the last key block
	userinfoEnd     int  // the @ after the last password in a URL
	providerWordEnd int  // the end of the last word that was tested for a provider's token
	keywordFreeEnd  int  // no keyword of a provider starts between the last look-back and this offset
	emailEnd        int  // the end of the last address
	emailPrefix     span // the last address without a known top-level domain, unless a valid one has followed
	cardEnd         int  // the end of the last card number
	mobile          span // the last Chinese mobile number
}

func newScanState() *scanState {
	return &scanState{keyCache: new(keyCache), batch: new(base64Batch)}
}

var searchPool = sync.Pool{New: func() any { return newScanState() }}

// maxKeptBuffer bounds the buffer that a search retains in searchPool.
const maxKeptBuffer = 1 << 12

// ScanText finds the sensitive values in a text. The findings are appended to buf[:0].
func (sc *Scanner) ScanText(in Input, buf []Finding) Result {
	s := searchPool.Get().(*scanState)
	s.initializeState(sc, in, buf)
	sc.set.VisitMatches(&s.Text, s)
	result, colours := s.finalizeResult(), s.ansiCodes
	s.releaseState()
	if len(colours) > 0 && !in.ansiRemoved {
		return sc.scanWithoutANSICodes(in, colours, result.Findings)
	}
	return result
}

func (s *scanState) releaseState() {
	if cap(s.buf) <= maxKeptBuffer {
		buf, cache, batch := s.buf, s.keyCache, s.batch
		*s = scanState{}
		s.buf, s.keyCache, s.batch = buf, cache, batch
		searchPool.Put(s)
	}
}

func (s *scanState) initializeState(sc *Scanner, in Input, buf []Finding) {
	s.scanner, s.Input, s.Findings, s.Open, s.lastLabel.at = sc, in, buf[:0], -1, -1
	s.search = s
	clear(s.keyCache.isUsed[:])
	s.readers.initializeReaders(&s.classifier)
	for _, blob := range in.Blobs {
		s.Checkpoint()
		s.scanBlob(blob)
	}
}

// MayStartAt implements match.Visitor.
func (s *scanState) MayStartAt(n, offset int) bool {
	return s.scanner.detectors[n].mayStartAt(s, offset)
}

// maxRetry is the length of the longest rejected match inside which another may start.
const maxRetry = 256

// Visit implements match.Visitor.
func (s *scanState) Visit(n int, m span) (resume int, taken bool) {
	d := s.scanner.detectors[n]
	if len(s.ansiCodes) > 0 && !s.ansiRemoved && d.regex != ansiCodeRegex { // the text will be scanned again
		return len(s.Raw), false
	}
	value := m
	if d.confirm != nil {
		value = d.confirm(s, m)
	}
	if value.Empty() {
		if d.resume != nil {
			return d.resume(s, m), false
		}
		if !d.inWord && m.Len() <= maxRetry {
			return m.Start + 1, false
		}
		return m.End, false
	}
	if d.Group == PII && value.Start == m.Start {
		s.recordPhoneItem(m.Start)
		s.addPersonalFinding(d, value)
	} else {
		s.addFinding(d, value)
	}
	if d.inWord {
		return m.End, false
	}
	return max(value.End, m.Start+1), value == s.mobile // which no other detector's value starts with
}

const manyFindings, maxGrowth = 1 << 10, 16

// The bytes that a scan charges to its match.MemoryMeter for each item that it keeps.
const (
	FindingSize    = 32
	SpanSize       = 32 // with the spare capacity of its slice
	encodedSize    = 64
	bareNumberSize = 96 // with the spare capacity of its slice, and its index in a column
)

func (s *scanState) finalizeResult() Result {
	s.scanBatch()
	if len(s.bareNumbers) > 0 {
		s.readers.number.readNumberContexts()
		s.Findings = slices.DeleteFunc(s.Findings, Finding.Empty)
		s.Release(len(s.bareNumbers) * bareNumberSize)
	}
	s.bareNumbers = nil
	s.readers.number.findOpenHeader()
	if s.isUnsorted {
		slices.SortStableFunc(s.Findings, func(a, b Finding) int {
			s.Checkpoint()
			return a.Start - b.Start
		})
		s.Findings = slices.Compact(s.Findings)
	}
	return s.Result
}
