package dlp

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	// omissionFormat replaces the middle of a shortened value. Its operands are a count and a unit.
	omissionFormat = "…[%d %s omitted]…"
	// maxOmissionSize bounds an omission with its JSON punctuation.
	maxOmissionSize = 40
	// minValueShare is the size below which a value is not shortened further. A container whose values do not fit at
	// that size loses its middle items.
	minValueShare = 64
	// maxEscapeSize is the length of an escaped surrogate pair.
	maxEscapeSize = 12
)

// A summaryShortener writes a redacted value as valid JSON within a size limit. It shortens the longest values first and
// keeps both ends of each, so that a long argument does not displace another.
type summaryShortener struct {
	*redactor
	unscanned []match.Span // media data, of which only the first mediaPrefixSize bytes are known to be binary
}

// A containerItem is an element of an array, whose key is missing, or a member of an object.
type containerItem struct {
	key, value         rawjson.Value
	keySize, valueSize int
}

// getSize returns the size of the item and its punctuation, if key and value are each shortened to share.
func (item containerItem) getSize(share int) int {
	size := min(item.keySize, share) + min(item.valueSize, share) + len(",")
	if item.key.Exists() {
		size += len(":")
	}
	return size
}

// measureValue returns the size of the redacted v, or a size above limit. It uses the spare capacity of out.
func (s summaryShortener) measureValue(out []byte, v rawjson.Value, limit int) int {
	if !v.Exists() {
		return 0
	}
	return len(s.appendSummary(out, v, len(out)+limit)) - len(out)
}

// appendValue appends at most limit bytes of v. limit is at least minValueShare, unless v fits.
func (s summaryShortener) appendValue(out []byte, v rawjson.Value, limit int) []byte {
	current, rest := s.current, s.rest
	if whole := s.appendSummary(out, v, len(out)+limit); len(whole)-len(out) <= limit {
		return whole
	}
	s.current, s.rest = current, rest
	switch span := s.getSpan(v); v.Kind() {
	case rawjson.Object:
		return append(s.appendItems(append(out, '{'), v, limit-len("{}")), '}')
	case rawjson.Array:
		return append(s.appendItems(append(out, '['), v, limit-len("[]")), ']')
	case rawjson.String:
		return s.appendEnds(out, match.Span{Start: span.Start + 1, End: span.End - 1}, limit)
	default: // a long number becomes a string
		return s.appendEnds(out, span, limit)
	}
}

// appendEnds appends a string of at most limit bytes with both ends of content.
func (s summaryShortener) appendEnds(out []byte, content match.Span, limit int) []byte {
	headSize := (limit - maxOmissionSize) / 2
	tailSize := headSize
	if slices.Contains(s.unscanned, content) {
		headSize, tailSize = min(headSize, mediaPrefixSize), 0
	}
	raw := s.text.Raw[content.Start:content.End]
	head := match.Span{Start: content.Start, End: content.Start + findBoundaryBefore(raw, headSize)}
	tail := match.Span{Start: content.Start + findBoundaryAfter(raw, len(raw)-tailSize), End: content.End}
	tail.Start = max(tail.Start, head.End)

	// A marker can be longer than its value, so each end is trimmed again after redaction.
	out = append(out, '"')
	start := len(out)
	out = s.appendStringContent(out, head, start+headSize+maxEscapeSize) // so that the escape at headSize is whole
	out = out[:start+findBoundaryBefore(out[start:], headSize)]
	out = fmt.Appendf(out, omissionFormat, tail.Start-head.End, "bytes")
	start = len(out)
	out = s.appendStringContent(out, tail, start+(tail.Len()+1)*len(Marker))
	excess := findBoundaryAfter(out[start:], len(out)-start-tailSize)
	return append(slices.Delete(out, start, start+excess), '"')
}

// appendItems appends the items of container in at most limit bytes.
func (s summaryShortener) appendItems(out []byte, container rawjson.Value, limit int) []byte {
	items, headCount, omittedCount := s.selectItems(out, container, limit)
	if omittedCount > 0 {
		limit -= maxOmissionSize
	}
	share := findLargestShare(items, limit)
	start := len(out)
	for i := 0; i <= len(items); i++ {
		if i == headCount && omittedCount > 0 {
			out = fmt.Appendf(out, `"`+omissionFormat+`"`, omittedCount, "items")
			if container.Kind() == rawjson.Object {
				out = append(out, ":0"...)
			}
			out = append(out, ',')
		}
		if i == len(items) {
			break
		}
		if items[i].key.Exists() {
			out = append(s.appendValue(out, items[i].key, share), ':')
		}
		out = append(s.appendValue(out, items[i].value, share), ',')
	}
	return out[:max(start, len(out)-len(","))]
}

// selectItems returns the measured items of container that fit in limit at minValueShare each. If not all do,
// omittedCount items are left out after the first headCount.
func (s summaryShortener) selectItems(out []byte, container rawjson.Value, limit int) (items []containerItem, headCount, omittedCount int) {
	current, rest := s.current, s.rest
	defer func() { s.current, s.rest = current, rest }()
	total := 0
	for range iterateItems(container) {
		total++
	}
	// An item takes at least two bytes, so no more than maxPerEnd of either end can be selected.
	maxPerEnd, index := limit/2+1, 0
	for item := range iterateItems(container) {
		if index < maxPerEnd || index >= total-maxPerEnd {
			item.keySize = s.measureValue(out, item.key, limit)
			item.valueSize = s.measureValue(out, item.value, limit)
			items = append(items, item)
		}
		index++
	}
	if sumSizes(items, minValueShare) <= limit {
		return items, len(items), 0
	}
	remaining, tailCount := limit-maxOmissionSize, 0
	for {
		next, count := headCount, &headCount
		if tailCount < headCount {
			next, count = len(items)-1-tailCount, &tailCount
		}
		remaining -= items[next].getSize(minValueShare)
		if remaining < 0 {
			return slices.Delete(items, headCount, len(items)-tailCount), headCount, total - headCount - tailCount
		}
		*count++
	}
}

func iterateItems(container rawjson.Value) func(yield func(containerItem) bool) {
	return func(yield func(containerItem) bool) {
		for key, value := range container.Members() {
			if !yield(containerItem{key: key, value: value}) {
				return
			}
		}
		for value := range container.Elements() {
			if !yield(containerItem{value: value}) {
				return
			}
		}
	}
}

func sumSizes(items []containerItem, share int) (size int) {
	for _, item := range items {
		size += item.getSize(share)
	}
	return size
}

// findLargestShare returns the largest size to which the longer keys and values can be shortened such that items
// fit in limit. It is at least minValueShare.
func findLargestShare(items []containerItem, limit int) int {
	low, high := minValueShare, limit
	for low < high {
		if middle := (low + high + 1) / 2; sumSizes(items, middle) <= limit {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return low
}

// findBoundaries returns the nearest offsets at or before and at or after offset that split neither a character nor
// an escape of content, which is the inside of a JSON string.
func findBoundaries(content []byte, offset int) (before, after int) {
	offset = min(max(offset, 0), len(content))
	after = max(0, offset-2*maxEscapeSize)
	for after > 0 && content[after-1] == '\\' { // only the start of a run of backslashes is known to start an escape
		after--
	}
	for after < offset {
		_, size := utf8.DecodeRune(content[after:])
		if content[after] == '\\' {
			_, size = rawjson.DecodeEscape(content[after:])
		}
		before, after = after, after+size
	}
	if after == offset {
		return offset, offset
	}
	return before, after
}

func findBoundaryBefore(content []byte, offset int) int {
	before, _ := findBoundaries(content, offset)
	return before
}

func findBoundaryAfter(content []byte, offset int) int {
	_, after := findBoundaries(content, offset)
	return after
}
