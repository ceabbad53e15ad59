package detect

// A markupReader reads the elements of XML and the tables of HTML.
type markupReader struct {
	reader
	htmlTableEnd int // the end of the last table
}

// readElement reads the text of an XML element that is named, or has a name attribute, like a key.
func (rd *markupReader) readElement(a assignment, i int) {
	if a.quotedKey && !rd.hasSuffixAt(rd.skipCharsBackward(a.key.Start, isQuote), "name=", "key=") ||
		!a.quotedKey && !rd.isTagName(a.key.Start) {
		return
	}
	for limit := i + maxLookBack; rd.getCharAt(i) != '>'; _, i = rd.DecodeRuneAt(i) {
		if i >= min(limit, len(rd.Raw)) || rd.getCharAt(i) == '<' || rd.IsStringBoundary(i) {
			return
		}
	}
	rd.readElementText(a, rd.AdvanceOffset(i, 1))
}

// isTagName reports whether the key at offset name is the name of an element.
func (rd *markupReader) isTagName(name int) bool {
	return rd.getCharBefore(rd.skipCharsBackward(name, func(r rune) bool { return isKeyChar(r) || r == ':' })) == '<'
}

// readElementText reads the text or CDATA section that starts at i, up to the closing tag.
func (rd *markupReader) readElementText(a assignment, i int) {
	closer := "<"
	start, cdata := rd.consumePrefix(rd.skipSpace(i), "<![cdata[")
	if cdata {
		closer = "]]>"
	}
	end := start
	for ; end < len(rd.Raw) && !rd.IsStringBoundary(end); _, end = rd.DecodeRuneAt(end) {
		if _, found := rd.consumePrefix(end, closer); found {
			break
		}
	}
	if _, closed := rd.consumeAnyPrefix(end, "</", "]]>"); closed {
		a.syntax = cellSyntax
		rd.classifier.classifyValue(a, span{Start: start, End: rd.skipCharsBackward(end, isSpace)}, true)
	}
}

// readAdjacentCell reads the HTML cell after the one in which a.key ends at i, and reports whether there is one.
func (rd *markupReader) readAdjacentCell(a assignment, i int) bool {
	i, closed := rd.consumeAnyPrefix(i, "</td>", "</th>")
	i, opened := rd.consumePrefix(rd.skipSpace(i), "<td")
	if !closed || !opened {
		return false
	}
	i, opened = rd.consumePrefix(rd.skipAtMost(i, func(r rune) bool { return r != '>' && r != '<' }), ">")
	if a.syntax = proseSyntax; a.role == field {
		a.syntax = cellSyntax
	}
	if opened {
		rd.readers.keyValue.readValue(a, i)
	}
	return true
}

// readHTMLTable reads the rows below the one in which key is a heading.
func (rd *markupReader) readHTMLTable(key span) bool {
	start := key.Start
	for limit := max(rd.htmlTableEnd, start-maxHeader); ; _, start = rd.DecodeRuneBefore(start) {
		if _, found := rd.consumePrefix(start, "<tr"); found {
			break
		} else if start <= limit {
			rd.htmlTableEnd = max(rd.htmlTableEnd, key.End)
			return false
		}
	}
	cells, i, more := rd.appendHTMLCells(nil, start)
	columns := rd.classifier.classifyColumns(cells, rd.getMinOuterQuoteSize())
	for more {
		cells, i, more = rd.appendHTMLCells(cells[:0], i)
		rd.classifier.classifyRow(columns, cells)
	}
	rd.classifier.markIncompleteAt(i, start)
	rd.htmlTableEnd = i
	return true
}

// appendHTMLCells appends the first text of each cell from i to the end of the row, and reports whether the table
// continues.
func (rd *markupReader) appendHTMLCells(cells []span, i int) (_ []span, end int, more bool) {
	for i < len(rd.Raw) && !rd.IsStringBoundary(i) {
		r, next := rd.DecodeRuneAt(i)
		if r == '>' && len(cells) > 0 && cells[len(cells)-1].Empty() {
			start := rd.skipWhile(next, isSpace)
			next = start
			for rd.getCharAt(next) != '<' && next < len(rd.Raw) && !rd.IsStringBoundary(next) {
				_, next = rd.DecodeRuneAt(next)
			}
			cells[len(cells)-1] = span{Start: start, End: rd.skipCharsBackward(next, isSpace)}
		} else if r == '<' {
			if _, cell := rd.consumeAnyPrefix(next, "td", "th>", "th "); cell {
				cells = rd.appendSpan(cells, span{})
			} else if end, ends := rd.consumeAnyPrefix(next, "/tr", "/table"); ends {
				return cells, end, rd.hasSuffixAt(end, "tr")
			}
		}
		i = next
	}
	return cells, i, false
}
