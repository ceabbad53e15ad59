package detect

import "bytes"

// A yamlReader reads the values of YAML that are on the lines below their key.
type yamlReader struct {
	reader
	blockEnd int // the end of the last block
}

// A yamlLine is the content of a line, after its indentation and the dash of a list item.
type yamlLine struct {
	span
	indent           int // includes the dash
	isItem           bool
	isDocumentMarker bool
}

// parseYAMLLine parses the line whose content, with its indentation, starts at i.
func (c *cursor) parseYAMLLine(i, outer int) (line yamlLine) {
	c.Checkpoint()
	line.Start, line.isItem = c.consumePrefix(c.skipWhile(i, isBlank), "- ")
	_, line.isDocumentMarker = c.consumePrefix(i, "---")
	line.End, line.indent = c.findLineEnd(line.Start, outer), line.Start-i
	return line
}

// endsMapping reports whether line is outside a mapping whose keys have the given indent.
func (line yamlLine) endsMapping(indent int) bool {
	return line.indent < indent || line.indent == indent && line.isItem || line.isDocumentMarker
}

// readYAMLBlock reads the indented lines under a.key, whose line continues at i: a block scalar, a plain scalar or
// the items of a list. It reports whether the value is such a block.
func (rd *yamlReader) readYAMLBlock(a assignment, i int) bool {
	isScalar := isOneOf(rd.getCharAt(i), "|>")
	if isScalar {
		i = rd.skipWhile(i, func(r rune) bool { return isOneOf(r, "|>+- ") })
	}
	if !isLineEnd(rd.getCharAt(i)) || i < rd.blockEnd || !rd.startsLine(a.key.Start) {
		return false
	}
	indent := rd.getIndent(a.key.Start)
	a.syntax, a.outer = cellSyntax, rd.getOuterQuoteSize(i)
	var block span
	for next, more := rd.skipLineBreak(i); more; next, more = rd.skipLineBreak(i) {
		line := rd.parseYAMLLine(next, a.outer)
		start := rd.skipWhile(next, isBlank)
		rd.classifier.markIncompleteAt(start, a.key.Start)
		isOutside := start-next <= indent && (isScalar || !line.isItem || start-next < indent)
		if !isLineEnd(rd.getCharAt(start)) && isOutside {
			break
		}
		if !isScalar && !line.isItem && a.role != field {
			rd.readWrappedScalar(a, line.span)
			break
		}
		switch i = line.End; {
		case line.Empty():
		case !isScalar:
			rd.readYAMLItem(a, line.span)
		case block.Empty():
			block = span{Start: start, End: i}
		default:
			block.End = i
		}
	}
	rd.blockEnd = i
	rd.classifier.classifyValue(a, block, true)
	return true
}

// readWrappedScalar reads a line under a.key if it is one word, and not a nested key, a sentence or a statement.
func (rd *yamlReader) readWrappedScalar(a assignment, line span) {
	if !line.Empty() && line.Len() <= maxClassifiedBytes && !bytes.ContainsAny(rd.Raw[line.Start:line.End], " :(") {
		a.syntax = proseSyntax
		rd.readers.keyValue.readValue(a, line.Start)
	}
}

// readYAMLItem reads an item of a list, or for a configured field also the value of a nested key.
func (rd *yamlReader) readYAMLItem(a assignment, item span) {
	if key, _, nested := bytes.Cut(rd.Raw[item.Start:item.End], []byte(": ")); nested && a.role == field {
		item.Start += len(key) + len(": ")
	} else if nested || rd.getCharBefore(item.End) == ':' {
		return
	}
	rd.classifier.classifyItem(a, item)
}
