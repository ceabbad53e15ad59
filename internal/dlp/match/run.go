package match

import "strings"

const (
	// MinRunLength is the length of the shortest run that a run pattern reports.
	MinRunLength = 16
	// runPunctuation holds the bytes of a run other than ASCII letters and digits.
	runPunctuation = "_+/.~-"
	// runSearchLength is the number of bytes that are searched between two checkpoints.
	runSearchLength = 1 << 16
)

// RunExpression is the regular expression of a run: the alphabet of base64, base64url and most API tokens.
const RunExpression = `[A-Za-z0-9` + runPunctuation + `]{16,}`

// NewRunPattern returns a pattern for the matches of RunExpression that may be random. It matches raw bytes, so an
// escape ends a run. All run patterns of a Set share one vectorized pass and use no prefilter bucket, which makes
// them the trigger for rule sets whose keywords would saturate the prefilter.
func NewRunPattern() *Pattern { return &Pattern{isRun: true} }

// Each byte of a run adds one to a 16-bit counter of its class.
const (
	digitCounter = 1 << (16 * iota)
	upperCounter
	lowerCounter
	punctuationCounter
)

// runCounters holds the counter of each byte, or 0 for a byte that ends a run.
var runCounters = func() (counters [256]uint64) {
	for b := range rune(len(counters)) {
		switch {
		case IsDigit(b):
			counters[b] = digitCounter
		case IsLetter(b) && b < 'a':
			counters[b] = upperCounter
		case IsLetter(b):
			counters[b] = lowerCounter
		case strings.ContainsRune(runPunctuation, b):
			counters[b] = punctuationCounter
		}
	}
	return counters
}()

// IsRunByte reports whether b can be part of a run.
func IsRunByte(b byte) bool { return runCounters[b] != 0 }

// findRunPortable returns the offset of the first MinRunLength consecutive run bytes in raw, or -1.
func findRunPortable(raw []byte) int {
	for start, verified := 0, 0; start+MinRunLength <= len(raw); {
		i := start + MinRunLength
		for i > verified && IsRunByte(raw[i-1]) {
			i--
		}
		if i == verified {
			return start
		}
		start, verified = i, start+MinRunLength
	}
	return -1
}

// measureRunPortable returns the length of the run that raw starts with, and the sum of its runCounters
// without that for punctuation.
func measureRunPortable(raw []byte) (length int, counters uint64) {
	for ; length < len(raw) && runCounters[raw[length]] != 0; length++ {
		counters += runCounters[raw[length]]
	}
	return length, counters % punctuationCounter
}

// readRun returns the length of the run that raw starts with, and whether it may be random. That excludes most
// identifiers and all numbers.
func readRun(raw []byte) (length int, mayBeRandom bool) {
	length, sum := measureRun(raw)
	digits, upper, lower := int(uint16(sum)), int(uint16(sum/upperCounter)), int(uint16(sum/lowerCounter))
	if length >= 1<<16 { // the counters have overflowed
		return length, true
	}
	// Words have one capital in five letters or fewer, and an identifier has few digits.
	hasRandomCase := lower >= 3 && upper >= 4 && 3*upper >= lower
	hasOneCase := (upper == 0 || lower == 0) && length-digits-upper-lower <= length/12
	return length, upper+lower > 0 && (digits > 2 || hasRandomCase || hasOneCase && (digits > 0 || length >= 32))
}

// visitRuns calls visit with each run in the searched ranges of t that may be random.
func (t *Text) visitRuns(visit func(Span)) {
	from := 0
	for _, gap := range t.Skip {
		t.visitRunsInRange(from, gap.Start, visit)
		from = gap.End
	}
	t.visitRunsInRange(from, len(t.Raw), visit)
}

func (t *Text) visitRunsInRange(from, to int, visit func(Span)) {
	for checkpoint := from + runSearchLength; to-from >= MinRunLength; {
		if from >= checkpoint {
			t.Checkpoint()
			checkpoint = from + runSearchLength
		}
		searched := t.Raw[from:min(to, from+runSearchLength)]
		offset := findRun(searched)
		if offset < 0 {
			from += len(searched) - (MinRunLength - 1)
			continue
		}
		length, mayBeRandom := readRun(t.Raw[from+offset : to])
		run := Span{from + offset, from + offset + length}
		from = run.End
		if !mayBeRandom {
			continue
		}
		if t.isInsideRune(run.Start) { // the n of \n
			_, run.Start = t.DecodeRuneAt(t.FindRuneStart(run.Start))
		}
		visit(run)
	}
}
