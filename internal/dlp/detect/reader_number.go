package detect

import (
	"bytes"
	"cmp"
	"slices"

	"mcp-guardian/internal/dlp/match"
)

// A numberReader reads the column, list or key of each bare number that a scan has found. Any heading can name an id
// or an amount, so no pattern could match them all. It costs nothing in a text without such a number.
type numberReader struct {
	reader
	numberListEnd   int                       // the end of the last list
	numberTableEnds [len(tableDelimiters)]int // the end of the last table, by delimiter
}

const (
	// maxNumberKeys bounds the distinct keys whose other values are read. Each takes one pass over the text.
	maxNumberKeys = 16
	// maxNumberColumns bounds the columns of a table whose numbers are collected.
	maxNumberColumns = 1 << 10
)

// tableDelimiters lists the delimiters of text tables. A space stands for aligned columns.
const tableDelimiters = ",;\t| "

// readNumberContexts passes the column, list or key of each bare number to the classifier.
func (rd *numberReader) readNumberContexts() {
	slices.SortFunc(rd.classifier.bareNumbers, func(a, b bareNumber) int { return a.Start - b.Start })
	var keys [][]byte
	var hasListRows, hasHTMLRows bool
	for _, number := range rd.classifier.bareNumbers {
		rd.Checkpoint()
		before := rd.getCharBefore(rd.skipCharsBackward(number.Start, func(r rune) bool { return r == ' ' || isQuote(r) }))
		after := rd.skipAtMost(number.End, func(r rune) bool { return isOneOf(r, " .0") || isQuote(r) })
		if _, isCell := rd.consumePrefix(after, "</td"); isCell {
			hasHTMLRows = true
			continue
		}
		if key := rd.Raw[number.Start-number.keyLen : number.Start]; len(key) > 0 {
			if len(keys) < maxNumberKeys && !slices.ContainsFunc(keys, func(k []byte) bool { return bytes.Equal(k, key) }) {
				keys = append(keys, key)
				rd.readKeyNumbers(key)
			}
			continue
		}
		if isOneOf(before, ",[(\n") && isOneOf(rd.getCharAt(rd.skipAtMost(after, isSpace)), ",])") {
			hasListRows = true
			rd.readNumberList(number.span)
		}
		rd.readNumberTable(number.Start, cmp.Or(normalizeDelimiter(rd.getCharAt(after)), normalizeDelimiter(before), ' '))
	}
	if hasListRows {
		rd.readNumberListTables()
	}
	if hasHTMLRows {
		rd.readNumberHTMLTables()
	}
}

// readKeyNumbers reads every number that follows key, which includes its separator.
func (rd *numberReader) readKeyNumbers(key []byte) {
	// A column is a table column whose heading has a role.
	var column numberColumn
	for i := 0; ; {
		at := bytes.Index(rd.Raw[i:], key)
		if at < 0 {
			break
		}
		isWholeKey := !isKeyChar(rd.getCharBefore(i + at))
		if i += at + len(key); isWholeKey {
			rd.Checkpoint()
			rd.classifier.addCell(&column, span{Start: i, End: rd.skipAtMost(i, match.IsDigit)})
		}
	}
	rd.classifier.classifyNumberColumn(&column)
}

// minListLength is the item count from which a list without a key is treated as a column and not as a row.
const minListLength = 8

// readNumberList reads the list around number, if it has only numbers.
func (rd *numberReader) readNumberList(number span) {
	if number.Start < rd.numberListEnd {
		return
	}
	inList := func(r rune) bool { return match.IsDigit(r) || isSpace(r) || isOneOf(r, `,"'`) }
	start := number.Start
	for r, previous := rd.DecodeRuneBefore(start); inList(r) &&
		start > rd.numberListEnd; r, previous = rd.DecodeRuneBefore(start) {
		start = previous
	}
	rd.numberListEnd = rd.skipWhile(number.End, inList)
	bracket, open := rd.DecodeRuneBefore(start)
	if !isOneOf(bracket, "[(") {
		return
	}
	key, _ := rd.classifier.findNumberKey(open)
	column := numberColumn{class: rd.classifier.getNumberClass(key)}
	for i := start; i < rd.numberListEnd; {
		item := span{Start: rd.skipWhile(i, func(r rune) bool { return inList(r) && !match.IsDigit(r) })}
		item.End = rd.skipWhile(item.Start, match.IsDigit)
		rd.classifier.addCell(&column, item)
		i = max(item.End, i+1)
	}
	if len(column.matches)+column.failures < minListLength {
		column.failures = 0
	}
	rd.classifier.classifyNumberColumn(&column)
}
