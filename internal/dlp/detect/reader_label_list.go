package detect

import (
	"math"
	"slices"
)

// A labelListReader reads the list under a label such as "phones", in brackets or as the items of YAML or Markdown.
// An item is a number, or an object with a member named in numberMembers.
type labelListReader struct {
	reader
	// ends holds the end of the last list at each level of nesting. Deeper lists are not read, so the time is linear.
	ends [4]int
}

// numberMembers name the number in an item such as {"type": "work", "value": "415-555-0132"}.
var numberMembers = newWordSet("number num no value")

// maxOpenLabelList is the size in bytes up to which a list that a streamed text ends in is read again with the next part.
const maxOpenLabelList = 64 << 10

// readLabelList reads the list that follows the label a.key and its separator, if one starts at or after from.
func (rd *labelListReader) readLabelList(a assignment, from int) {
	start := rd.skipWhile(from, isBlank)
	first := rd.getCharAt(start)
	level := slices.IndexFunc(rd.ends[:], func(end int) bool { return end <= start })
	if first != '[' && !isLineEnd(first) || level < 0 {
		return
	}
	if a.keyClass = rd.classifier.classifyHeading(a.key); !isPersonalLabel(a.role) {
		return
	}
	if a.syntax = cellSyntax; first == '[' {
		rd.ends[level] = rd.readers.list.readContainerValues(a, start)
	} else {
		rd.ends[level] = rd.readItemLines(a, start)
	}
	if rd.ends[level]-start <= maxOpenLabelList {
		rd.classifier.markIncompleteAt(rd.ends[level], a.key.Start)
	}
}

// readItemLines reads the items on the lines after the line break at i, and returns their end. Their indentation may
// vary, as in a typed list.
func (rd *labelListReader) readItemLines(a assignment, i int) int {
	a.outer = rd.getOuterQuoteSize(i)
	indent, nestedKeyIndent := 0, math.MaxInt // of the first item, and of the key whose block is being skipped
	for next, more := rd.skipLineBreak(i); more; next, more = rd.skipLineBreak(i) {
		line := rd.parseYAMLLine(next, a.outer)
		if line.Empty() && !line.isItem {
			i = line.End
			continue
		}
		if indent == 0 && line.isItem {
			indent = line.indent
		}
		if indent == 0 || line.indent < indent && !line.isItem {
			return line.Start
		}
		if i = line.End; line.indent > nestedKeyIndent {
			continue
		}
		if nestedKeyIndent = math.MaxInt; rd.getCharBefore(line.End) == ':' {
			nestedKeyIndent = line.indent
		}
		name := span{Start: line.Start, End: rd.skipAtMost(line.Start, isKeyChar)}
		if value, isMember := rd.consumePrefix(name.End, ": "); isMember && numberMembers.has(rd.decodeSpan(name)) {
			rd.classifier.classifyItem(a, span{Start: value, End: line.End})
		} else if line.isItem {
			rd.classifier.classifyItem(a, line.span)
		}
	}
	return i
}
