package detect

import (
	"bytes"
	"slices"

	"mcp-guardian/internal/dlp/match"
)

// A numberTable holds the columns of the table being read.
type numberTable struct {
	headings []span // empty if the table has no header
	columns  []numberColumn
}

// startTable classifies the columns collected so far, and starts a table with the given headings and width.
func (rd *numberReader) startTable(table *numberTable, headings []span, width int) {
	for i := range table.columns {
		rd.classifier.classifyNumberColumn(&table.columns[i])
	}
	width = min(width, maxNumberColumns)
	table.headings = append(table.headings[:0], headings[:min(width, len(headings))]...)
	table.columns = slices.Grow(table.columns[:0], width)[:width]
	for i, heading := range table.headings {
		table.columns[i].class = rd.classifier.getNumberClass(heading)
	}
}

// addRow adds cells to the columns of table, in order.
func (rd *numberReader) addRow(table *numberTable, cells []span, outer int) {
	rd.Checkpoint()
	for i, cell := range cells[:min(len(cells), len(table.columns))] {
		rd.classifier.addCell(&table.columns[i], rd.trimQuotes(cell, outer))
	}
}

// readNumberTable reads the consecutive lines around offset as text tables with the given delimiter.
func (rd *numberReader) readNumberTable(offset int, delimiter rune) {
	tableEnd := &rd.numberTableEnds[bytes.IndexRune([]byte(tableDelimiters), delimiter)]
	if offset < *tableEnd {
		return
	}
	format := tableFormat{delimiter: delimiter, outer: rd.getMinOuterQuoteSize()}
	start := rd.findBlockStart(offset, *tableEnd, &format.outer)
	*tableEnd = max(rd.readNumberRows(start, format), offset+1)
}

// readNumberRows reads the lines from start up to a blank one, and returns their end.
func (rd *numberReader) readNumberRows(start int, format tableFormat) int {
	start = rd.skipHeaderPrefix(start, format)
	var table numberTable
	var cells []span
	var header span // from the start of its line
	i := start
	for more := true; more && !isLineEnd(rd.getCharAt(i)); i, more = rd.skipLineBreak(i) {
		line := i
		if end, isSeparator := rd.readers.table.skipSeparatorLine(i); isSeparator {
			i = end
			continue
		}
		cells, i = rd.appendNumberCells(cells[:0], i, format)
		switch {
		case rd.isHeaderRow(cells, format) && (len(cells) > 1 || len(table.columns) <= 1 || format.delimiter == ' '):
			header = span{Start: line, End: i}
			if format.delimiter == ' ' && len(cells) > 1 && !bytes.Contains(rd.Raw[line:i], []byte("  ")) {
				cells = cells[:0] // a sentence, which ends the table
			}
			rd.startTable(&table, cells, len(cells))
		case format.delimiter == ' ' && len(table.headings) > 0 && len(cells) != len(table.headings):
			rd.addAlignedRow(&table, cells, line-header.Start)
		case len(cells) == len(table.columns):
			rd.addRow(&table, cells, format.outer)
		case len(table.headings) == 0 && (format.delimiter != ' ' || len(cells) == 1):
			rd.startTable(&table, nil, len(cells))
			rd.addRow(&table, cells, format.outer)
		}
	}
	if i == len(rd.Raw) && len(table.headings) > 0 && rd.classifier.Header.Empty() {
		rd.readers.table.setOpenHeader(header)
	}
	rd.startTable(&table, nil, 0)
	return i
}

// appendNumberCells is appendRowCells, except that one space separates aligned cells.
func (rd *numberReader) appendNumberCells(cells []span, i int, format tableFormat) (_ []span, end int) {
	if format.delimiter != ' ' {
		return rd.readers.table.appendRowCells(cells, i, format)
	}
	end = rd.findLineEnd(i, format.outer)
	for i = rd.skipWhile(i, isBlank); i < end && len(cells) < maxNumberColumns; i = rd.skipWhile(i, isBlank) {
		cell := span{Start: i, End: i}
		for r, next := rd.DecodeRuneAt(i); i < end && !isBlank(r); r, next = rd.DecodeRuneAt(i) {
			i, cell.End = next, next
		}
		cells = append(cells, cell)
	}
	return cells, end
}

var emptyCellWords = newWordSet("null nil none nan n/a")

// isHeaderRow reports whether no cell is a number or a null. If so, it removes the quotes from cells.
func (rd *numberReader) isHeaderRow(cells []span, format tableFormat) bool {
	for i, cell := range cells {
		name := rd.trimQuotes(cell, format.outer)
		if name.Empty() {
			if isBorder := i == 0 || i == len(cells)-1 && format.delimiter == '|'; !isBorder {
				return false
			}
		} else if text := rd.Raw[name.Start:name.End]; isNumber(text) || i > 0 && emptyCellWords.has(text) {
			return false
		}
	}
	for i, cell := range cells {
		cells[i] = rd.trimQuotes(cell, format.outer)
	}
	return len(cells) > 0
}

// addAlignedRow adds each cell to the last column whose heading it overlaps. shift is the distance between the starts
// of the row and the header.
func (rd *numberReader) addAlignedRow(table *numberTable, cells []span, shift int) {
	rd.Checkpoint()
	for _, cell := range cells {
		n, _ := slices.BinarySearchFunc(table.headings, cell.End-shift, func(h span, end int) int { return h.Start - end })
		if n > 0 && table.headings[n-1].End > cell.Start-shift {
			rd.classifier.addCell(&table.columns[n-1], cell)
		}
	}
}

// findOpenHeader sets Header if a streamed text ends in a table, whose later rows may contain bare numbers.
func (rd *numberReader) findOpenHeader() {
	last, found := rd.findPreviousLine(len(rd.Raw), 0, 0)
	if !found || rd.JSON || rd.depth > 0 || !rd.classifier.Header.Empty() {
		return
	}
	line, delimiter, digits := rd.Raw[last.Start:last.End], ' ', 0
	for _, b := range line {
		if digits = (digits + 1) * boolToInt(match.IsDigit(rune(b))); digits == minLongNumber {
			break
		}
	}
	if digits < minLongNumber {
		return
	}
	if at := bytes.IndexAny(line, "|│,;\t"); at >= 0 {
		delimiter = normalizeDelimiter(rd.getCharAt(last.Start + at))
	}
	rd.readNumberTable(last.Start, delimiter)
}

// readNumberListTables reads every table that is written as a list of headings and a list of rows.
func (rd *numberReader) readNumberListTables() {
	rd.readers.list.resetListTables()
	rd.prefix = linePrefix{kind: noPrefix}
	var table numberTable
	for open := 0; open < len(rd.Raw); open = max(open+1, rd.readers.list.rowsEnd) {
		at := bytes.IndexAny(rd.Raw[open:], "[(")
		if at < 0 {
			break
		}
		rd.Checkpoint()
		open += at
		first := rd.skipAtMost(open+1, isSpace)
		outer := rd.getMinOuterQuoteSize()
		if r, next := rd.DecodeRuneAt(rd.skipAtMost(first, func(r rune) bool { return r == '{' || isSpace(r) })); r == '"' {
			outer = bytes.Count(rd.Raw[first:next], []byte(`\`)) - bytes.Count(rd.Raw[first:next], []byte(`\n`))
		} else if r != '\'' && r != '`' && !match.IsLetter(r) {
			continue
		}
		if header, found := rd.readers.list.parseListHeader(open, max(outer, 0)); found {
			rd.startTable(&table, header.headings, len(header.headings))
			rd.readers.list.readListTableRows(header, func(cells []span) { rd.addRow(&table, cells, header.outer) })
		}
	}
	rd.startTable(&table, nil, 0)
}

// readNumberHTMLTables reads every row of HTML.
func (rd *numberReader) readNumberHTMLTables() {
	var table numberTable
	var cells []span
	for i := 0; i < len(rd.Raw); {
		var more bool
		cells, i, more = rd.readers.markup.appendHTMLCells(cells[:0], i)
		if rd.isHeaderRow(cells, tableFormat{}) {
			rd.startTable(&table, cells, len(cells))
		} else {
			rd.addRow(&table, cells, rd.getMinOuterQuoteSize())
		}
		if !more {
			rd.startTable(&table, nil, 0)
			_, i = rd.DecodeRuneAt(i)
		}
	}
}

// skipHeaderPrefix sets the line prefix for the table whose first line is at start, and returns the prefix's end.
// A number counts as a prefix only if a name follows it, as in a header.
func (rd *numberReader) skipHeaderPrefix(start int, format tableFormat) int {
	inFirstCell := func(r rune) bool { return !isLineEnd(r) && (format.delimiter == ' ' || r != format.delimiter) }
	rd.setAnchor(rd.skipAtMost(start, inFirstCell))
	if prefix := rd.getLinePrefix(); prefix.Start == start && isNameChar(rd.getCharAt(prefix.End)) {
		return prefix.End
	}
	rd.prefix = linePrefix{kind: noPrefix}
	return start
}
