package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/match"
)

// A listReader reads lists and objects in brackets, as JSON, Python and SQL write them. Its offsets keep the time linear.
type listReader struct {
	reader
	listEnd      int  // the end of the last list or object under a key
	rowsEnd      int  // the end of the last header or rows
	listTableEnd int  // no rows before this offset belong to a later header
	nextRows     int  // no list of lists starts between the last header and this offset
	balanced     span // a long span whose brackets are all closed
}

// appendListItems appends the items of the list that opens at i. It returns the list's end, and whether it has a
// closing bracket.
func (rd *listReader) appendListItems(items []span, i, outer int) (_ []span, end int, closed bool) {
	_, i = rd.DecodeRuneAt(i)
	item := span{}
	for depth := 1; ; {
		r, next := rd.DecodeRuneAt(i)
		switch {
		case r == match.End || isEnclosingQuote(r, i, next, outer):
			return items, i, false
		case isQuote(r):
			_, next = rd.parseString(i, outer)
		case r == '\n' || r == '\r':
			next, _ = rd.skipLineBreak(i)
		case isOneOf(r, "([{"):
			depth++
		case isOneOf(r, ")]}"):
			depth--
		}
		switch {
		case depth == 0 && item.Empty():
			return items, next, true
		case depth == 0:
			return rd.appendSpan(items, item), next, true
		case depth == 1 && r == ',':
			items, item = rd.appendSpan(items, item), span{}
		case isSpace(r):
		case item.Empty():
			item = span{Start: i, End: next}
		default:
			item.End = next
		}
		i = next
	}
}

// valueWords name the member that holds a wrapped value, also in DynamoDB and Firestore.
var valueWords = newWordSet("value s stringvalue")

// readContainer reads the list or object at i. A configured field takes every value in it. A secret takes the items,
// and a member named in valueWords.
func (rd *listReader) readContainer(a assignment, i int) bool {
	start := rd.skipSpace(rd.AdvanceOffset(i, 1))
	if first := rd.getCharAt(start); !a.quotedKey && !isQuote(first) || isUpper(first) {
		return false // a placeholder, a marker or code
	}
	if !rd.readers.keyValue.isDoubleQuotedKey(a) && rd.isClosingQuote(start) || i < rd.listEnd {
		return true
	}
	a.syntax = cellSyntax
	rd.listEnd = rd.readContainerValues(a, i)
	rd.classifier.markIncompleteAt(rd.listEnd, a.key.Start)
	return true
}

// readContainerValues classifies the values in the list or object that opens at i, and returns its end.
func (rd *listReader) readContainerValues(a assignment, i int) int {
	start := rd.skipSpace(rd.AdvanceOffset(i, 1))
	if r, next := rd.DecodeRuneAt(start); r == '"' { // whose backslashes give the nesting depth of the list
		a.outer = max(a.outer, (bytes.Count(rd.Raw[start:next], []byte(`\`))+1)/2)
	}
	isList := rd.getCharAt(i) == '['
	depth, valueDepth := 0, boolToInt(isList)
	for {
		r, next := rd.DecodeRuneAt(i)
		switch {
		case r == match.End || isEnclosingQuote(r, i, next, a.outer):
			return next
		case r == '\n' || r == '\r':
			next, _ = rd.skipLineBreak(i)
		case isOneOf(r, "[{"):
			depth++
		case isOneOf(r, "]}"):
			if depth--; depth == 1 && isList {
				valueDepth = 1
			}
		case isQuote(r), match.IsAlnum(r), r == '-':
			if next = rd.skipWhile(i, isUserChar); next == i {
				_, next = rd.parseString(i, a.outer)
			}
			item := span{Start: i, End: next}
			if rd.getCharAt(rd.skipWhile(next, isSpace)) == ':' {
				valueDepth = depth * boolToInt(rd.isValueMember(a, item, depth))
			} else if a.role == field || depth == valueDepth && !match.IsLetter(r) {
				rd.classifier.classifyItem(a, item)
			}
		}
		if i = next; depth == 0 {
			return i
		}
	}
}

// isValueMember reports whether the member named key, inside depth brackets, holds a value of a.key.
func (rd *listReader) isValueMember(a assignment, key span, depth int) bool {
	name := rd.decodeSpan(rd.trimQuotes(key, a.outer))
	if isPersonalLabel(a.role) {
		return depth == 2 && numberMembers.has(name)
	}
	return depth == 1 && valueWords.has(name)
}
