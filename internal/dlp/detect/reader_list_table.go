package detect

import "bytes"

// Tables that are written as lists: {"columns": [...], "rows": [[...]]}, [[headings], [row]] and SQL's INSERT and COPY.

// A listHeader is a list of headings.
type listHeader struct {
	span
	headings []span
	outer    int  // see isEnclosingQuote
	isFirst  bool // it is the first item of the list of rows
	isSQL    bool
}

// readListTable reads the rows that belong to the list of headings that contains a.key, and reports whether there
// are any.
func (rd *listReader) readListTable(a assignment) bool {
	if a.key.Start < rd.rowsEnd {
		return false
	}
	open := rd.findOpeningBracket(a.key.Start, max(rd.rowsEnd, a.key.Start-maxHeader))
	if open < 0 {
		rd.rowsEnd = a.key.End
		return false
	}
	header, found := rd.parseListHeader(open, a.outer)
	if !found {
		return false
	}
	columns := rd.classifier.classifyColumns(header.headings, header.outer)
	if len(columns) == 0 {
		return false
	}
	if line, isDump := rd.consumePrefix(header.End, " from stdin;"); isDump && header.isSQL {
		format := tableFormat{'\t', rd.getOuterQuoteSize(line), len(header.headings)}
		rd.readers.table.readTableRows(span{Start: open, End: line}, format, columns)
		return true
	}
	return rd.readListTableRows(header, func(cells []span) { rd.classifier.classifyRow(columns, cells) })
}

// resetListTables prepares another pass over the text.
func (rd *listReader) resetListTables() {
	rd.rowsEnd, rd.listTableEnd, rd.nextRows, rd.balanced = 0, 0, 0, span{}
}

// parseListHeader parses the list that opens at offset open, if its position makes it a list of headings.
func (rd *listReader) parseListHeader(open, outer int) (header listHeader, found bool) {
	if rd.getCharAt(open) == '(' && !rd.JSON {
		outer = 0
	}
	isNamed := rd.isColumnList(open)
	header = listHeader{outer: outer, isFirst: rd.getCharBefore(rd.skipCharsBackward(open, isSpace)) == '['}
	header.isSQL = rd.getCharAt(open) == '(' && !header.isFirst && !isNamed
	if !isNamed && !header.isFirst && (!header.isSQL || !rd.isAfterInsert(open)) {
		return header, false
	}
	header.Start = open
	header.headings, header.End, found = rd.appendListItems(nil, open, outer)
	if rd.rowsEnd = header.End; !found {
		rd.classifier.markIncompleteAt(header.End, open)
		return header, false
	}
	for i, heading := range header.headings {
		name := rd.findHeadingName(heading, outer)
		if header.isFirst && (name == heading || bytes.ContainsAny(rd.decodeSpan(name), `\|[{^$'`)) {
			return header, false // code
		}
		header.headings[i] = name
	}
	return header, true
}

// readListTableRows calls visit with the cells of each row that belongs to header, and reports whether there are any.
func (rd *listReader) readListTableRows(header listHeader, visit func(cells []span)) (found bool) {
	var i int
	switch {
	case header.isFirst:
		i, _ = rd.consumePrefix(rd.skipSpace(header.End), ",")
	case header.isSQL:
		i, _ = rd.consumePrefix(rd.skipSpace(header.End), "values")
	default:
		i = rd.findRows(header.span)
	}
	if i < 0 {
		return false
	}
	var cells []span
	for more := true; more; i, more = rd.consumePrefix(rd.skipSpace(i), ",") {
		if i = rd.skipSpace(i); !isOneOf(rd.getCharAt(i), "[(") {
			break
		}
		var closed bool
		cells, i, closed = rd.appendListItems(cells[:0], i, header.outer)
		if len(cells) != len(header.headings) && closed && !found {
			break
		}
		for n, cell := range cells {
			if isOneOf(rd.getCharAt(cell.Start), "[{") || rd.getCharBefore(cell.End) == ')' {
				cells[n] = rd.findFirstString(cell, header.outer)
			}
		}
		visit(cells)
		found = true
	}
	rd.classifier.markIncompleteAt(i, header.Start)
	rd.rowsEnd, rd.listTableEnd = max(rd.rowsEnd, i), max(rd.listTableEnd, min(i, header.Start))
	return found
}

// maxHeader bounds the search for the start of a list of headings, and for its rows.
const maxHeader = 1 << 14

var listSyntaxBytes = newByteClass(func(r rune) bool { return isOneOf(r, "[]();=") })

// findOpeningBracket returns the bracket that opens the list around i, or -1.
func (rd *listReader) findOpeningBracket(i, floor int) int {
	for start, depth := i, 0; i > floor; {
		if i == rd.balanced.End && !rd.balanced.Empty() {
			i = rd.balanced.Start
			continue
		}
		if i--; !listSyntaxBytes[rd.Raw[i]] { // the comparisons of the switch would be mispredicted
			continue
		}
		switch rd.Raw[i] {
		case ']', ')':
			depth++
		case '[', '(':
			if depth--; depth < 0 {
				if start-i > maxLookBack {
					rd.balanced = span{Start: i + 1, End: start}
				}
				return i
			}
		case ';', '=':
			return -1
		}
	}
	return -1
}

var headerKeys = []string{"columns", "column", "cols", "names", "fields", "header", "headers", "headings", "schema", "meta", "metadata", "keys", "description"}

func (rd *listReader) isColumnList(open int) bool {
	end := rd.skipCharsBackward(open, func(r rune) bool { return isSpace(r) || isOneOf(r, `"':=`) })
	return rd.hasSuffixAt(end, headerKeys...) && end < open
}

func (rd *listReader) isAfterInsert(open int) bool {
	table := rd.skipCharsBackward(rd.skipCharsBackward(open, isSpace), func(r rune) bool { return isUserChar(r) || isQuote(r) })
	return rd.hasSuffixAt(rd.skipCharsBackward(table, isSpace), "into", "copy")
}

// findHeadingName returns the name in heading, which is a string or an object with a name member.
func (rd *listReader) findHeadingName(heading span, outer int) span {
	if rd.getCharAt(heading.Start) != '{' {
		return rd.trimQuotes(heading, outer)
	}
	members, _, _ := rd.appendListItems(nil, heading.Start, outer)
	for _, member := range members {
		key, end := rd.parseString(member.Start, outer)
		if rd.hasSuffixAt(key.End, "name", "text", "field", "label", "title") &&
			!rd.hasSuffixAt(key.End, "typename", "type_name", "tablename", "table_name") {
			member.Start = rd.skipWhile(end, func(r rune) bool { return r == ':' || isSpace(r) })
			return rd.trimQuotes(member, outer)
		}
	}
	return span{}
}

// findFirstRow returns the start of the first row if a list of lists opens at i, or else -1.
func (rd *listReader) findFirstRow(i int) int {
	if rd.Raw[i] == '[' {
		if row := rd.skipSpace(i + 1); isOneOf(rd.getCharAt(row), "[(") {
			return row
		}
	}
	return -1
}

// findRows returns the start of the rows of header, or -1. It prefers rows in the same object.
func (rd *listReader) findRows(header span) int {
	after, outside := rd.findRowsAfter(header.End)
	if after >= 0 && !outside {
		return after
	}
	before, sibling := rd.findRowsBefore(header.Start)
	if before >= 0 && (sibling || after < 0) {
		return before
	}
	return after
}

// findRowsAfter finds rows after a header that ends at i, and reports whether its object has closed by then.
func (rd *listReader) findRowsAfter(i int) (row int, outside bool) {
	for rd.nextRows = max(rd.nextRows, i); rd.nextRows < min(len(rd.Raw), i+maxHeader) &&
		rd.findFirstRow(rd.nextRows) < 0; {
		rd.nextRows++
	}
	if rd.nextRows == i+maxHeader {
		return -1, false
	}
	start := i
	for depth, limit := 0, min(len(rd.Raw), i+maxHeader); i < limit && depth > -2; i++ {
		if row = rd.findFirstRow(i); row >= 0 {
			return row, outside
		}
		if rd.Raw[i] == '}' && depth == 0 && isOneOf(rd.getCharAt(rd.skipWhile(i+1, func(r rune) bool {
			return r == ',' ||
				isSpace(r)
		})), "{]") {
			break // the next result starts
		}
		depth += boolToInt(rd.Raw[i] == '{') - boolToInt(rd.Raw[i] == '}')
		outside = outside || depth < 0
	}
	rd.classifier.markIncompleteAt(i, start)
	rd.rowsEnd = max(rd.rowsEnd, min(i, start+maxLookBack))
	return -1, false
}

// findRowsBefore finds rows that end just before their header, as they do where keys are sorted,
// and reports whether no object closes between the two.
func (rd *listReader) findRowsBefore(header int) (row int, sibling bool) {
	from := max(0, header-maxLookBack)
	last := bytes.LastIndexByte(rd.Raw[from:header], ']') + from
	if last < from || rd.getCharBefore(rd.skipCharsBackward(last, isSpace)) != ']' {
		return -1, false
	}
	if open := rd.findOpeningBracket(last, rd.listTableEnd); open >= 0 {
		return rd.findFirstRow(open), bytes.IndexByte(rd.Raw[last:header], '}') < 0
	}
	rd.listTableEnd = last
	return -1, false
}

// findFirstString returns the string in a cell such as Decimal('1.5') or ["a"], so that its brackets are kept.
func (rd *listReader) findFirstString(c span, outer int) span {
	i := c.Start
	for i < c.End && !isQuote(rd.getCharAt(i)) {
		_, i = rd.DecodeRuneAt(i)
	}
	if i == c.End || rd.getCharAt(c.Start) == '{' {
		return span{}
	}
	_, end := rd.parseString(i, outer)
	return span{Start: i, End: end}
}
