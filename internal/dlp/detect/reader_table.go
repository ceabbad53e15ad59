package detect

import (
	"bytes"
	"slices"

	"mcp-guardian/internal/dlp/match"
)

// A tableReader reads tables with a row on each line: CSV, TSV, Markdown and console output.
type tableReader struct {
	reader
	lineEnd, tableEnd int // the ends of the last candidate header and of the last table
}

// typicalWidth is the number of cells for which a row needs no allocation.
const typicalWidth = 16

// A tableFormat describes the rows of a text table.
type tableFormat struct {
	delimiter rune // a space means two or more
	outer     int
	width     int
}

func normalizeDelimiter(r rune) rune {
	switch r {
	case ',', ';', '\t', '|':
		return r
	case '│', '┃':
		return '|'
	}
	return 0
}

// readTextTable reads the table whose header contains key, and reports whether there is one.
func (rd *tableReader) readTextTable(key span) bool {
	if key.Start < max(rd.lineEnd, rd.tableEnd) {
		return false
	}
	header, g, ok := rd.findHeaderLine(key)
	if !ok {
		return false
	}
	if g.delimiter == ' ' && rd.readDataFrame(header, g.outer) {
		return true
	}
	headings, _ := rd.appendRowCells(make([]span, 0, typicalWidth), header.Start, g)
	if g.width = len(headings); !rd.areHeadings(headings, g) || !rd.startsTable(header, g) {
		return false
	}
	columns := rd.classifier.classifyColumns(headings, g.outer)
	if len(columns) == 0 || g.width == 1 && columns[0].role == maybePassword {
		return false
	}
	rd.readTableRows(header, g, columns)
	return true
}

// readDataFrame reads a table as pandas prints it: each row starts with its index,
// and each cell ends under the end of its heading, perhaps one space from the next.
func (rd *tableReader) readDataFrame(header span, outer int) (found bool) {
	i, more := rd.skipLineBreak(header.End)
	if rd.getCharAt(header.Start) != ' ' || !match.IsDigit(rd.getCharAt(i)) {
		return false
	}
	var headings []span
	for i := rd.skipWhile(header.Start, isBlank); i < header.End; i = rd.skipWhile(i, isBlank) {
		heading := span{Start: i, End: rd.skipWhile(i, isUserChar)}
		if heading.Empty() || len(headings) == 0 && i-header.Start < 2 {
			return false
		}
		headings, i = append(headings, heading), heading.End
	}
	columns, cells := rd.classifier.classifyColumns(headings, outer), make([]span, len(headings))
	for ; more && len(columns) > 0 && match.IsDigit(rd.getCharAt(i)); i, more = rd.skipLineBreak(i) {
		column := header.Start
		for n, heading := range headings {
			start := i
			for ; column < heading.End; column++ {
				r, next := rd.DecodeRuneAt(i)
				if isLineEnd(r) || isEnclosingQuote(r, i, next, outer) {
					return found
				}
				i = next
			}
			if n == 0 {
				start = rd.skipWhile(start, match.IsDigit)
			}
			if cells[n] = (span{Start: rd.skipWhile(start, isBlank), End: i}); rd.getCharAt(start) != ' ' ||
				rd.getCharBefore(i) == ' ' {
				return found
			}
		}
		if i = rd.skipWhile(i, isBlank); !rd.endsLine(i) {
			return found
		}
		rd.classifier.classifyRow(columns, cells)
		rd.tableEnd, found = i, true
	}
	if found && i == len(rd.Raw) {
		rd.setOpenHeader(header)
	}
	return found
}

// readTableRows classifies the rows below header, until two consecutive lines do not match its format.
func (rd *tableReader) readTableRows(header span, g tableFormat, columns []column) {
	var cells []span
	i, more := rd.skipLineBreak(header.End)
	firstRow := i
	for mismatches := 0; more && mismatches < 2 && i < len(rd.Raw); i, more = rd.skipLineBreak(i) {
		start := i
		if end, isSeparator := rd.skipSeparatorLine(i); isSeparator {
			if i = end; start == firstRow {
				header.End = end
			}
			continue
		}
		cells, i = rd.appendRowCells(cells[:0], i, g)
		switch {
		case i == start && g.delimiter == ',':
			mismatches = 1 // some programs write a blank line after each row
		case i == start || !g.acceptsCellCount(len(cells)):
			mismatches++
		case mismatches > 0 && (g.delimiter == '|' || g.delimiter == ' ' ||
			!bytes.ContainsAny(rd.Raw[start:i], "0123456789@")):
			mismatches++ // another table starts
		default:
			rd.classifier.classifyRow(columns, cells[g.countIndexCells(len(cells)):])
			rd.tableEnd, mismatches = i, 0
		}
	}
	if rd.skipWhile(max(rd.tableEnd, header.End), isSpace) == len(rd.Raw) {
		rd.setOpenHeader(header)
	}
}

// acceptsCellCount reports whether a line with that many cells is a row. CSV rows often vary in length.
func (g tableFormat) acceptsCellCount(cells int) bool {
	return cells-g.countIndexCells(cells) == g.width || g.delimiter != ' ' && cells > max(2, g.width/2)
}

// countIndexCells returns the number of leading cells without a heading, such as a data frame's index.
func (g tableFormat) countIndexCells(cells int) int {
	return boolToInt(g.delimiter == ' ' && cells == g.width+1)
}

func isHeadingChar(r rune) bool {
	return r > 0x7F || isKeyChar(r) || normalizeDelimiter(r) != 0 || isOneOf(r, " \"'`./#*()%?")
}

var (
	headingBytes          = newByteClass(isHeadingChar)
	uncountedHeadingBytes = newByteClass(func(r rune) bool { return isHeadingChar(r) && normalizeDelimiter(r) == 0 && !isOneOf(r, "()") })
	wordBytes             = newByteClass(func(r rune) bool { return r > ' ' && normalizeDelimiter(r) == 0 })
	spaceBytes            = newByteClass(func(r rune) bool { return r == ' ' })
)

// findHeaderLine returns the line around key and its format, if it has only characters that occur in headings.
func (rd *tableReader) findHeaderLine(key span) (line span, g tableFormat, ok bool) {
	line.End = rd.skipBytes(key.End, headingBytes)
	for r, next := rd.DecodeRuneAt(line.End); isHeadingChar(r) &&
		!rd.IsStringBoundary(line.End); r, next = rd.DecodeRuneAt(line.End) {
		line.End = rd.skipBytes(next, headingBytes)
	}
	if rd.lineEnd = line.End; !isOneOf(rd.getCharAt(line.End), "\r\n") {
		return line, g, false
	}
	if rd.followsCommentMarker(key.Start) {
		return line, g, false
	}
	g.outer = rd.getOuterQuoteSize(line.End)
	var counts [0x80]int32
	prefixEnd := rd.getLinePrefix().End
	for line.Start = line.End; ; {
		line.Start = rd.SkipBytesBackward(line.Start, prefixEnd, uncountedHeadingBytes)
		r, start := rd.DecodeRuneBefore(line.Start)
		if isLineEnd(r) || r == '\uFEFF' || isEnclosingQuote(r, start, line.Start, g.outer) ||
			r == ':' && start < key.Start || line.Start == prefixEnd {
			break
		}
		if r < 0x80 && !headingBytes[r] && !isHeadingChar(r) {
			return line, g, false
		}
		counts[max(normalizeDelimiter(r), r*rune(boolToInt(r < 0x80)))]++
		line.Start = start
	}
	text := bytes.TrimRight(rd.Raw[line.Start:line.End], " ;")
	if g.delimiter = slices.MaxFunc([]rune{'|', ',', ';', '\t'}, func(a, b rune) int { return int(counts[a] - counts[b]) }); counts[g.delimiter] == 0 {
		g.delimiter = ' '
	}
	code := counts['('] != counts[')'] || bytes.HasSuffix(text, []byte(")")) && g.delimiter != '|' ||
		rd.getCharAt(line.Start) == '\t'
	return line, g, !code
}

// areHeadings removes the quotes from cells, and reports whether all are names.
func (rd *tableReader) areHeadings(cells []span, g tableFormat) bool {
	// A spreadsheet writes unnamed columns too, and no space around its delimiters.
	exported := g.delimiter != '|' && len(cells) > 2 && rd.getCharBefore(cells[0].Start) != ' ' &&
		rd.getCharBefore(cells[1].Start) != ' '
	for i, cell := range cells {
		cells[i] = rd.trimQuotes(cell, g.outer)
		name := rd.decodeSpan(cells[i])
		switch {
		case bytes.Count(name, []byte(" ")) > 4, bytes.ContainsAny(name, "\"`"), bytes.Contains(name, []byte("//")), g.delimiter != ',' && bytes.ContainsAny(name, "',"),
			bytes.Count(name, []byte("(")) != bytes.Count(name, []byte(")")):
			return false
		case cell.Empty() && i > 0 && !exported && (g.delimiter != '|' || !cells[0].Empty()):
			return false // the line continues, as in code
		case g.delimiter == ' ' && (typeWords.has(name) || bytes.ContainsAny(name, "./#*(") ||
			bytes.Count(name, []byte(" ")) > 1):
			return false
		}
	}
	return true
}

// startsTable reports whether header is the first line of a table, and not a later row, prose or code.
func (rd *tableReader) startsTable(header span, g tableFormat) bool {
	next, _ := rd.skipLineBreak(header.End)
	if end, isSeparator := rd.skipSeparatorLine(next); isSeparator {
		// One column above a separator line is a title, unless that line is wider on both sides, as psql draws it.
		return (g.width > 1 || rd.getCharAt(header.Start) == ' ' && end-next >= header.Len()) && !rd.isBoxedRow(header.Start)
	}
	if g.width == 1 {
		return rd.startsColumn(header, next)
	}
	if end := rd.skipCharsBackward(header.Start, isLineEnd); end < header.Start && header.Start-end < 2*(next-header.End) {
		above, _ := rd.appendRowCells(make([]span, 0, typicalWidth), rd.skipCharsBackward(end, func(r rune) bool { return !isLineEnd(r) }), g)
		hasBorder := g.delimiter == '|' && normalizeDelimiter(rd.getCharBefore(end)) == '|' // even if it exceeds maxLookBack
		if hasBorder || len(above) == g.width && (g.delimiter == '|' || !above[g.width-1].Empty()) {
			return false
		}
	}
	if next = rd.skipWhile(next, isLineEnd); next == len(rd.Raw) {
		return true
	}
	first, end := rd.appendRowCells(make([]span, 0, typicalWidth), next, g)
	if g.delimiter != '|' && bytes.Contains(rd.Raw[header.Start:header.End], []byte{byte(g.delimiter), ' '}) {
		if line := rd.decodeSpan(span{Start: next, End: end}); bytes.ContainsAny(line, "=(){}") || isProse(line) ||
			rd.startsImport(header.Start) {
			return false
		}
	}
	return len(first)-g.countIndexCells(len(first)) == g.width
}

// startsColumn is startsTable for a single column, which counts only where a text starts with it.
func (rd *tableReader) startsColumn(header span, row int) bool {
	first := rd.Raw[row:rd.findLineContentEnd(row)]
	return !isOneOf(rd.getCharBefore(header.Start), "\r\n:") && rd.skipWhile(header.Start, isKeyChar) == header.End &&
		!bytes.ContainsRune(first, ' ') && !containsMarker(first) && !isLineEnd(rd.getCharAt(row))
}

func (rd *tableReader) startsImport(line int) bool {
	_, is := rd.consumeAnyPrefix(rd.skipWhile(line, isBlank), "from ", "import ", "return ", "global ", "select ")
	return is
}

// isBoxedRow reports whether a separator line and another row precede the line at i.
func (rd *tableReader) isBoxedRow(i int) bool {
	start := rd.skipCharsBackward(i, func(r rune) bool { return isSeparatorChar(r) || isLineEnd(r) })
	return bytes.Contains(rd.Raw[start:i], []byte("--")) &&
		normalizeDelimiter(rd.getCharAt(rd.skipWhile(start, isBlank))) == '|' && !isLineEnd(rd.getCharBefore(start))
}

func isSeparatorChar(r rune) bool { return isOneOf(r, "-=+|: \t") || 0x2500 <= r && r <= 0x257F }

// skipSeparatorLine returns the end of the line at i, and whether it is a separator such as |---|---|.
func (rd *tableReader) skipSeparatorLine(i int) (int, bool) {
	end := rd.skipWhile(i, isSeparatorChar)
	return end, isLineEnd(rd.getCharAt(end)) && bytes.ContainsAny(rd.decodeSpan(span{Start: i, End: end}), "-=─━")
}

// appendRowCells appends the cells of the line at i, without the space around them, and returns the line's end.
func (rd *tableReader) appendRowCells(cells []span, i int, g tableFormat) ([]span, int) {
	cell, inQuotes := span{Start: i, End: i}, false
	for {
		r, next := rd.DecodeRuneAt(i)
		if next-i > 1 && r < 0x80 && r != ' ' && rd.Raw[i] != '\\' {
			r = '%' // an encoded or full-width comma does not separate cells
		}
		switch {
		case r == match.End, isEnclosingQuote(r, i, next, g.outer), isLineEnd(r) && (!inQuotes || cell.Len() > maxLine):
			return rd.appendSpan(cells, cell), i
		case normalizeDelimiter(r) == g.delimiter && !inQuotes && (r != '|' || rd.getCharBefore(i) != '\\'):
			cells, cell = rd.appendSpan(cells, cell), span{Start: next, End: next}
		case r == ' ':
			if next = rd.skipBytes(next, spaceBytes); cell.Empty() {
				cell = span{Start: next, End: next}
			}
		case g.delimiter == ' ' && i > cell.End+1:
			cells, cell = rd.appendSpan(cells, cell), span{Start: i, End: next}
		default:
			inQuotes = inQuotes != (r == '"' && g.delimiter != '|' && rd.getCharAt(cell.Start) == '"')
			next = rd.skipBytes(next, wordBytes)
			cell.End = next
		}
		i = next
	}
}

// setOpenHeader sets Header to the lines of header, with their prefix and their last line break.
func (rd *tableReader) setOpenHeader(header span) {
	if prefix := rd.getLinePrefix(); prefix.End == header.Start && !prefix.Empty() {
		header.Start = prefix.Start
	}
	header.End, _ = rd.consumeAnyPrefix(header.End, "\r\n", "\n", "\r")
	rd.classifier.Header = header
}

// followsCommentMarker reports whether only plain heading characters are between a // and i. Most keys in source code
// that could be headings are in comments, and this test is much faster than decoding the line.
func (rd *tableReader) followsCommentMarker(i int) bool {
	raw := rd.Raw[max(0, i-maxLookBack):i]
	for n := len(raw) - 1; n > 0 && headingBytes[raw[n]]; n-- {
		if raw[n] == '/' && raw[n-1] == '/' {
			return true
		}
	}
	return false
}
