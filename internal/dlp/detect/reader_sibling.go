package detect

import "mcp-guardian/internal/dlp/match"

// A siblingReader reads records in which one field has a name and another has its value: an object, a tag, or an
// item of YAML.
type siblingReader struct {
	reader
	recordEnd int // how far the last record was read
	tableEnd  int // the end of the last table of names and values
}

// maxRecordLength bounds the search for a sibling after a name.
const maxRecordLength = 1 << 10

var (
	// nameFields are the suffixes of the fields that contain a name.
	nameFields = []string{"name", "key", "label", "field", "variable", "setting", "property"}
	// nameAttributes contain a name only in a tag.
	nameAttributes = []string{"type", "id", "autocomplete"}
	valueFields    = newWordSet("value values val parametervalue defaultvalue currentvalue stringvalue")
)

// readSiblingValue reads the value field of the record in which a.key is the value of a name field. It reports
// whether there is one.
func (rd *siblingReader) readSiblingValue(a assignment) bool {
	a.key.Start = rd.skipCharsBackward(a.key.Start, func(r rune) bool { return isUserChar(r) || r == '/' }) // a parameter's path
	separator := rd.skipCharsBackward(a.key.Start, func(r rune) bool { return isQuote(r) || r == ' ' })
	r, fieldEnd := rd.DecodeRuneBefore(separator)
	if r != ':' && r != '=' || a.key.Start < rd.recordEnd {
		return false
	}
	fieldEnd = rd.skipCharsBackward(fieldEnd, func(r rune) bool { return isQuote(r) || r == ' ' })
	isAttribute := r == '=' && rd.hasSuffixAt(fieldEnd, nameAttributes...)
	if !isAttribute && !rd.hasSuffixAt(fieldEnd, nameFields...) {
		return false
	}
	start, opener := rd.findRecordStart(fieldEnd, a.outer)
	if isAttribute && opener != '<' {
		return false
	}
	if opener == 0 { // the fields after the name can still be read
		start = rd.skipCharsBackward(a.key.Start, isQuote)
	}
	value, found := rd.findValueField(start, a, opener)
	if found && opener == '<' && isKeyChar(rd.getCharAt(value)) { // an attribute without quotes
		end := rd.skipAtMost(value, func(r rune) bool { return r != '>' && !isSpace(r) && !isQuote(r) })
		a.syntax = cellSyntax
		rd.classifier.classifyItem(a, span{Start: value, End: end})
	} else if found {
		a.syntax, a.quotedKey = cellSyntax, a.quotedKey && opener == '{'
		rd.readers.keyValue.readValue(a, value)
	}
	return found
}

// findRecordStart returns the offset after the character that opens the record around i, and that character: a brace,
// the < of a tag, or the dash of a YAML item. The character is 0 if there is none within maxLookBack.
func (rd *siblingReader) findRecordStart(i, outer int) (start int, opener rune) {
	for depth, limit := 0, max(i-maxLookBack, rd.recordEnd); i > limit; {
		r, previous := rd.DecodeRuneBefore(i)
		switch {
		case isEnclosingQuote(r, previous, i, outer), r == '>':
			return i, 0
		case r == '}':
			depth++
		case r == '{' && depth > 0:
			depth--
		case r == '{', r == '<':
			return i, r
		case r == '-' && depth == 0 && rd.getCharAt(i) == ' ' && !isKeyChar(rd.getCharBefore(previous)):
			return i, r
		}
		i = previous
	}
	return i, 0
}

// findValueField returns the offset after the separator of the value field, in the record whose fields start at i.
func (rd *siblingReader) findValueField(i int, a assignment, opener rune) (int, bool) {
	indent := rd.getIndent(rd.skipCharsBackward(rd.skipCharsBackward(a.key.Start, func(r rune) bool { return isOneOf(r, `"': =`) }), isKeyChar))
	for depth := 0; i < a.key.End+maxRecordLength; {
		rd.recordEnd = max(rd.recordEnd, i)
		r, next := rd.DecodeRuneAt(i)
		switch {
		case isEnclosingQuote(r, i, next, a.outer), isRecordEnd(r, opener, depth):
			return i, false
		case isOneOf(r, "{[("):
			depth++
		case isOneOf(r, "}])"):
			depth--
		case isLineEnd(r):
			line, _ := rd.skipLineBreak(i)
			next = rd.skipWhile(line, isBlank)
			if isBlock := opener != '{' && opener != '<'; isBlock && i > a.key.Start &&
				(next-line < indent || isLineEnd(rd.getCharAt(next))) {
				return i, false
			}
		case isQuote(r) || isKeyChar(r):
			name := span{Start: i, End: rd.skipWhile(i, isKeyChar)}
			if next = name.End; isQuote(r) {
				name, next = rd.parseString(i, a.outer)
			}
			separator, value := rd.DecodeRuneAt(rd.skipWhile(next, isBlank))
			if depth > 0 || separator != ':' && separator != '=' {
				break
			}
			if valueFields.has(rd.decodeSpan(name)) || opener == '<' && rd.hasSuffixAt(name.End, " content") {
				return value, true
			}
			if opener == 0 && rd.hasSuffixAt(name.End, "name", "key") { // the next record
				return i, false
			}
		}
		i = max(next, i+1)
	}
	return i, false
}

// readNameValuePair reads a value field that directly follows its name at i: {"name": "DB_PASSWORD", "value": "..."}.
func (rd *siblingReader) readNameValuePair(a assignment, i int) bool {
	i, isSeparated := rd.consumeAnyPrefix(i, "</name>", "</key>", ",")
	if !isSeparated && rd.getCharBefore(a.key.Start) == '=' { // an attribute without quotes
		return false
	}
	i, tag := rd.consumePrefix(rd.skipSpace(i), "<")
	quote := rd.skipWhile(i, isQuote)
	i, ok := rd.consumeAnyPrefix(quote, "value", "parametervalue", "string")
	if !ok {
		return false
	}
	i = rd.skipWhile(rd.skipWhile(i, isQuote), isBlank)
	switch r, next := rd.DecodeRuneAt(i); {
	case r == '>' && tag:
		rd.readers.markup.readElementText(a, next)
	case r == ':' || r == '=':
		a.syntax = cellSyntax
		rd.readers.keyValue.readValue(a, next)
	default:
		return false
	}
	return true
}

// readNameValueTable reads the table around a.key, if that is a cell that ends at i. In such a table one column has
// names and another has their values.
func (rd *siblingReader) readNameValueTable(a assignment, i int) {
	r, next := rd.DecodeRuneAt(i)
	format := tableFormat{delimiter: normalizeDelimiter(r), outer: rd.getMinOuterQuoteSize()}
	if format.delimiter == 0 || a.key.Start < rd.tableEnd || format.delimiter != '|' && isSpace(rd.getCharAt(next)) {
		return
	}
	before := rd.getCharBefore(rd.skipCharsBackward(a.key.Start, func(r rune) bool {
		return r == '"' ||
			r == ' ' && format.delimiter == '|'
	}))
	if before != r && !isLineEnd(before) {
		return
	}
	start := rd.findBlockStart(a.key.Start, rd.tableEnd, &format.outer)
	var cells []span
	nameIndex, valueIndex, width := -1, -1, 0
	i = start
	for more := true; more && !isLineEnd(rd.getCharAt(i)); i, more = rd.skipLineBreak(i) {
		rd.Checkpoint()
		cells, i = rd.readers.table.appendRowCells(cells[:0], i, format)
		if nameIndex < 0 || valueIndex < 0 {
			nameIndex, valueIndex = rd.findNameValueColumns(cells, format.outer)
			width = len(cells)
		} else if len(cells) == width {
			row := assignment{key: rd.trimQuotes(cells[nameIndex], format.outer), syntax: cellSyntax, outer: format.outer}
			if row.keyClass = rd.classifier.classifyHeading(row.key); row.role != noRole {
				rd.classifier.classifyItem(row, cells[valueIndex])
			}
		}
	}
	rd.tableEnd = max(i, a.key.End)
}

// findNameValueColumns returns the indexes of the first name field and the value field among headings, or -1.
func (rd *siblingReader) findNameValueColumns(headings []span, outer int) (nameIndex, valueIndex int) {
	nameIndex, valueIndex = -1, -1
	for n, heading := range headings {
		switch heading = rd.trimQuotes(heading, outer); {
		case heading.Empty():
		case valueFields.has(rd.Raw[heading.Start:heading.End]), rd.hasSuffixAt(heading.End, "_value"):
			valueIndex = n
		case nameIndex < 0 && rd.hasSuffixAt(heading.End, nameFields...):
			nameIndex = n
		}
	}
	return nameIndex, valueIndex
}

// isRecordEnd reports whether r ends the record that opener opened. depth counts the brackets open inside it.
func isRecordEnd(r, opener rune, depth int) bool {
	return r == match.End || r == '>' && opener == '<' || depth == 0 && isOneOf(r, "}])")
}
