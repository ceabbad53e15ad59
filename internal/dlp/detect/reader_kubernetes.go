package detect

import "bytes"

// A kubernetesReader reads Kubernetes Secrets, in which every value under data and stringData is a secret.
type kubernetesReader struct {
	reader
	secretBytesRead int
}

// maxSecretPasses bounds the bytes read for Secrets, as a multiple of the text's length. A Secret can contain a
// copy of itself in an annotation, so the same bytes are read more than once.
const maxSecretPasses = 8

var secretDataKeys = newWordSet("data stringdata")

// readKubernetesSecret reads the enclosing document if a.key is the value in "kind: Secret", and reports whether it is.
func (rd *kubernetesReader) readKubernetesSecret(a assignment) bool {
	if string(rd.Raw[a.key.Start:a.key.End]) != "Secret" {
		return false
	}
	kindEnd := rd.skipCharsBackward(a.key.Start, func(r rune) bool { return isOneOf(r, `"': `) })
	if !rd.hasSuffixAt(kindEnd, "kind") || !bytes.ContainsRune(rd.Raw[kindEnd:a.key.Start], ':') {
		return false
	}
	if rd.isOverBudget() {
		return true
	}
	a.syntax, a.inSecretDocument = cellSyntax, true
	kind := rd.skipCharsBackward(kindEnd, isKeyChar)
	if isQuote(rd.getCharAt(kindEnd)) {
		rd.readSecretObject(a, kind)
	} else if rd.startsLine(kind) {
		rd.readSecretYAML(a, kind)
	}
	return true
}

// readSecretObject reads the object of JSON or Python that has the key at offset kind.
func (rd *kubernetesReader) readSecretObject(a assignment, kind int) {
	open := kind
	for depth := 0; open > 0 && depth >= 0; {
		open--
		depth += boolToInt(rd.Raw[open] == '}') - boolToInt(rd.Raw[open] == '{')
	}
	rd.Checkpoint()
	if rd.secretBytesRead += kind - open; rd.Raw[open] != '{' {
		return
	}
	members, end, _ := rd.readers.list.appendListItems(nil, open, a.outer)
	rd.secretBytesRead += end - open
	rd.classifier.markIncompleteAt(end, open)
	for _, member := range members {
		key, value := rd.splitMember(member, a.outer)
		if !secretDataKeys.has(rd.decodeSpan(key)) || rd.getCharAt(value.Start) != '{' {
			continue
		}
		entries, _, _ := rd.readers.list.appendListItems(nil, value.Start, a.outer)
		for _, entry := range entries {
			if _, value := rd.splitMember(entry, a.outer); isQuote(rd.getCharAt(value.Start)) {
				rd.classifier.classifyItem(a, value)
			}
		}
	}
}

// splitMember returns the key of an object's member, without its quotes, and its value.
func (rd *kubernetesReader) splitMember(member span, outer int) (key, value span) {
	if !isQuote(rd.getCharAt(member.Start)) {
		return span{}, span{}
	}
	key, end := rd.parseString(member.Start, outer)
	return key, span{Start: rd.skipWhile(end, func(r rune) bool { return r == ':' || isSpace(r) }), End: member.End}
}

// readSecretYAML reads the mapping that has the key at offset kind.
func (rd *kubernetesReader) readSecretYAML(a assignment, kind int) {
	a.outer = rd.getOuterQuoteSize(rd.skipAtMost(a.key.End, func(r rune) bool { return isBlank(r) || r == '\'' }))
	indent := rd.getIndent(kind)
	start := rd.findMappingStart(kind, indent, a.outer)
	i, inData := start, false
	for more := true; more; i, more = rd.skipLineBreak(i) {
		line := rd.parseYAMLLine(i, a.outer)
		if line.Empty() || rd.getCharAt(line.Start) == '#' {
			i = line.End
			continue
		}
		if i > start && line.endsMapping(indent) {
			break
		}
		i = line.End
		colon := rd.skipAtMost(line.Start, func(r rune) bool { return r != ':' && !isLineEnd(r) })
		if line.indent == indent {
			inData = secretDataKeys.has(rd.Raw[line.Start:colon])
			if open, isFlow := rd.consumePrefix(colon, ": {"); isFlow && inData && !rd.isOverBudget() {
				rd.readFlowMapping(a, open-1)
			}
		} else if inData && colon < line.End {
			i = rd.readSecretEntry(a, line, rd.skipWhile(rd.AdvanceOffset(colon, 1), isBlank))
		}
	}
	rd.secretBytesRead += i - start
	rd.classifier.markIncompleteAt(i, start)
}

// readSecretEntry reads the value that starts at i in line, with the lines that continue it, and returns its end.
func (rd *kubernetesReader) readSecretEntry(a assignment, line yamlLine, i int) int {
	value := span{Start: i, End: line.End}
	if isOneOf(rd.getCharAt(i), "|>") {
		value.Start = line.End
	} else if comment := bytes.Index(rd.Raw[min(i, line.End):line.End], []byte(" #")); comment >= 0 &&
		!isQuote(rd.getCharAt(i)) {
		value.End = i + comment
	}
	for next, more := rd.skipLineBreak(line.End); more; next, more = rd.skipLineBreak(next) {
		below := rd.parseYAMLLine(next, a.outer)
		if next = below.End; below.Empty() {
			continue
		} else if below.indent <= line.indent {
			break
		}
		if value.Empty() {
			value.Start = below.Start
		}
		value.End = below.End
	}
	rd.classifier.classifyItem(a, value)
	return max(value.End, line.End)
}

// findMappingStart returns the start of the first line of the mapping that has a key at offset key.
func (rd *kubernetesReader) findMappingStart(key, indent, outer int) int {
	prefix := rd.getLinePrefix().kind
	lineStart := rd.findLineStart(key, 0, outer)
	start := rd.skipPrefix(lineStart, prefix)
	for line := rd.parseYAMLLine(start, outer); !line.isItem || line.indent != indent; {
		above, found := rd.findPreviousLine(lineStart, 0, outer)
		if !found {
			break
		}
		lineStart = above.Start
		content := rd.skipPrefix(lineStart, prefix)
		if line = rd.parseYAMLLine(content, outer); line.Empty() {
			continue
		} else if line.indent < indent || line.isDocumentMarker {
			break
		}
		start = content
	}
	rd.secretBytesRead += key - lineStart
	return start
}

// readFlowMapping reads the values of the mapping in flow style that opens at offset open.
func (rd *kubernetesReader) readFlowMapping(a assignment, open int) {
	entries, end, _ := rd.readers.list.appendListItems(nil, open, a.outer)
	rd.secretBytesRead += end - open
	for _, entry := range entries {
		if key, _, found := bytes.Cut(rd.Raw[entry.Start:entry.End], []byte(": ")); found {
			rd.classifier.classifyItem(a, span{Start: entry.Start + len(key) + len(": "), End: entry.End})
		}
	}
}

func (rd *kubernetesReader) isOverBudget() bool {
	return rd.secretBytesRead > maxSecretPasses*len(rd.Raw)
}
