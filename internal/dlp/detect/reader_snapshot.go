package detect

// A snapshotReader reads accessibility snapshots of web pages, as Playwright and Chrome DevTools write them.
type snapshotReader struct {
	reader
	snapshotEnd int // the end of the last value
}

// newSnapshotTrigger returns the auxiliary detector that matches the role of an input field, or a call that fills one.
func newSnapshotTrigger() *Detector {
	return &Detector{regex: `(?:textbox|spinbutton) ["\[]|(?:fill|type|pressSequentially|sendKeys|send_keys)\(['"]`, confirm: visitSnapshotField}
}

// readSnapshotField reads the value of the field or call that starts with the match m.
func (rd *snapshotReader) readSnapshotField(m span) span {
	last, start := rd.DecodeRuneBefore(m.End)
	if rd.IsStringBoundary(start) {
		return span{}
	}
	rd.setAnchor(m.Start)
	a := assignment{syntax: cellSyntax, outer: rd.getMinOuterQuoteSize()}
	if last == '"' {
		a.outer = m.End - start - 1
	}
	switch {
	case rd.getCharBefore(start) == '(':
		rd.readFillCall(a, m.Start, start)
	case last == '"':
		a.key = span{Start: m.End, End: rd.skipAtMost(m.End, func(r rune) bool { return r != '"' && !isLineEnd(r) })}
		if r, next := rd.DecodeRuneAt(a.key.End); r == '"' && !rd.IsStringBoundary(a.key.End) {
			rd.readFieldValue(a, next)
		}
	default: // a field without a name, whose caption is the text node above it
		lineStart := rd.findLineStart(m.Start, max(0, m.Start-maxLookBack), a.outer)
		if line, found := rd.findPreviousLine(lineStart, max(0, lineStart-maxLookBack), a.outer); found {
			a.key.End = rd.skipCharsBackward(line.End, func(r rune) bool { return isOneOf(r, `":* `) })
			a.key.Start = rd.skipWhile(rd.skipCharsBackward(a.key.End, func(r rune) bool {
				return isCaptionChar(r) &&
					r != ':'
			}), isBlank)
			a.outer = rd.getOuterQuoteSize(line.End)
			rd.readFieldValue(a, start)
		}
	}
	return span{}
}

// readFillCall reads the string that opens at quote, in a call whose name starts at method. Its key is the last string
// of the locator, as in the code that Playwright reports: getByRole('textbox', { name: 'Password' }).fill('value').
func (rd *snapshotReader) readFillCall(a assignment, method, quote int) {
	if !rd.hasSuffixAt(method, ").") || quote < rd.snapshotEnd {
		return
	}
	r, captionEnd := rd.DecodeRuneBefore(rd.skipCharsBackward(method, isCaptionChar))
	a.key = span{Start: rd.skipCharsBackward(captionEnd, isCaptionChar), End: captionEnd}
	if a.keyClass = rd.classifier.classifyCaption(a.key); isQuote(r) && a.role != noRole {
		_, rd.snapshotEnd = rd.parseString(quote, a.outer)
		rd.classifier.classifyItem(a, span{Start: quote, End: rd.snapshotEnd})
	}
}

// readFieldValue reads the value after the attributes that start at i, if the caption a.key has a role:
// textbox "Password" [ref=e3]: value, or textbox "Password" value="value".
func (rd *snapshotReader) readFieldValue(a assignment, i int) {
	if a.keyClass = rd.classifier.classifyCaption(a.key); a.role == noRole {
		return
	}
	i = rd.skipAtMost(i, func(r rune) bool { return r != ':' && r != '"' && !isLineEnd(r) })
	switch r, next := rd.DecodeRuneAt(i); {
	case r == '"' && rd.hasSuffixAt(i, " value=") && !isEnclosingQuote(r, i, next, a.outer):
		_, end := rd.parseString(i, a.outer)
		rd.classifier.classifyItem(a, span{Start: i, End: end})
	case r == ':' && next >= rd.snapshotEnd:
		start := rd.skipSnapshotProperties(rd.skipWhile(next, isBlank), a.outer)
		rd.snapshotEnd = rd.findLineEnd(start, a.outer)
		rd.classifier.classifyItem(a, span{Start: start, End: rd.snapshotEnd})
	}
}

// skipSnapshotProperties returns the start of a field's value. A field with a placeholder has it in a child node.
func (rd *snapshotReader) skipSnapshotProperties(i, outer int) int {
	line, found := rd.skipLineBreak(i)
	if !found {
		return i
	}
	child, found := rd.consumePrefix(rd.skipWhile(line, isBlank), "- /placeholder:")
	if !found {
		return i
	}
	if text, found := rd.consumePrefix(rd.skipSpace(rd.findLineEnd(child, outer)), "- text: "); found {
		return text
	}
	return i
}

func isCaptionChar(r rune) bool { return !isQuote(r) && !isLineEnd(r) }
