package rawjson

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
)

// IsEdited reports whether anything in the text that v belongs to has been edited.
func (v Value) IsEdited() bool { return v.doc != nil && len(v.doc.edits) > 0 }

// MaxEditedSize returns a size that v does not exceed with its edits applied. v must exist.
func (v Value) MaxEditedSize() int { return len(v.Raw()) + v.doc.addedBytes }

// Bytes returns v with the edits inside it applied. With none it copies nothing.
func (v Value) Bytes() []byte {
	if !v.IsEdited() {
		return v.Raw()
	}
	return v.Append(make([]byte, 0, v.MaxEditedSize()))
}

// Append appends v, with the edits inside it applied.
func (v Value) Append(dst []byte) []byte {
	if !v.IsEdited() {
		return append(dst, v.Raw()...)
	}
	return v.appendEdited(dst, nil)
}

// Chunks yields the result of Bytes in chunks, each with a flag that is true for the last. Short ranges are copied
// into buf and longer ones are yielded directly from the source, so a large text is never copied whole. A chunk is
// valid until the next one.
func (v Value) Chunks(buf []byte) iter.Seq2[[]byte, bool] {
	return func(yield func(chunk []byte, last bool) bool) {
		rest, more := v.Raw(), true
		if v.IsEdited() {
			rest = v.appendEdited(buf[:0], func(chunk []byte) { more = more && (len(chunk) == 0 || yield(chunk, false)) })
		}
		_ = more && yield(rest, true)
	}
}

// appendEdited appends v with its edits applied. If flush is not nil, it receives the output that exceeds the
// capacity of dst.
func (v Value) appendEdited(dst []byte, flush func([]byte)) []byte {
	d, n := v.doc, v.getNode()
	if d.isUnsorted {
		slices.SortStableFunc(d.edits, compareEdits)
		d.isUnsorted = false
	}
	// Starting at v makes rendering each element of a long list linear.
	first, _ := slices.BinarySearchFunc(d.edits, n.start, func(e edit, start uint32) int { return cmp.Compare(e.start, start) })
	src, edits, pos, mayHaveTrailingComma := d.src, d.edits[first:], n.start, false
	for i, e := range edits {
		if e.start > n.end {
			break
		}
		superseded := i+1 < len(edits) && e.start == edits[i+1].start && e.start < e.end && compareEdits(e, edits[i+1]) == 0
		ownRemoval := e.affectsCommas() && e.start == n.start
		if e.start < pos || e.end > n.end || superseded || ownRemoval {
			continue
		}
		run, text := src[pos:e.start], d.texts[e.text&^commasFlag]
		if mayHaveTrailingComma || len(dst)+len(run)+len(text) > cap(dst) {
			dst, run = prepareAppend(dst, run, len(text), mayHaveTrailingComma, flush)
			dst, text = prepareAppend(append(dst, run...), text, 0, false, flush)
			run = nil
		}
		dst = append(append(dst, run...), text...)
		pos, mayHaveTrailingComma = e.end, e.affectsCommas()
	}
	dst, run := prepareAppend(dst, src[pos:n.end], 0, mayHaveTrailingComma, flush)
	return append(dst, run...)
}

// prepareAppend precedes appending run, a range of the source or a text, and textSize more bytes to dst. It drops a
// comma that an edit left before a closing bracket, and passes to flush what does not fit. It returns what remains of
// dst and run.
func prepareAppend(dst, run []byte, textSize int, mayHaveTrailingComma bool, flush func([]byte)) (_, _ []byte) {
	if len(run) > 0 && mayHaveTrailingComma {
		dst = dropLastComma(dst, run[:cap(run)])
	}
	if flush == nil || len(dst)+len(run)+textSize <= cap(dst) {
		return dst, run
	}
	// A trailing comma stays in dst, so that dropLastComma can still remove it.
	end := len(run)
	for end > 0 && (run[end-1] == ',' || isSpace(run[end-1])) {
		end--
	}
	if end == 0 {
		return dst, run
	}
	flush(dst)
	flush(run[:end])
	return dst[:0], run[end:]
}

// compareEdits orders by position. At one position, insertions come first,
// then removals, then the longer edits.
func compareEdits(a, b edit) int {
	if a.start != b.start {
		return cmp.Compare(a.start, b.start)
	}
	return cmp.Or(cmp.Compare(a.getSortRank(), b.getSortRank()), cmp.Compare(b.end, a.end))
}

func (e edit) getSortRank() int {
	switch {
	case e.start == e.end:
		return 0
	case e.affectsCommas():
		return 1
	}
	return 2
}

// dropLastComma removes a comma from the end of out if rest closes the container.
func dropLastComma(out, rest []byte) []byte {
	if c := rest[skipSpace(rest, 0)]; c != ']' && c != '}' {
		return out
	}
	return bytes.TrimSuffix(trimTrailingSpace(out), []byte(","))
}
