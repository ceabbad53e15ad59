package rawjson

import (
	"bytes"
	"slices"
)

// An edit replaces src[start:end] with one of the document's texts. Of overlapping edits the outer one applies, and
// of two with the same range the later one. A large document can have a million edits, so the struct is small and
// has no pointer.
type edit struct {
	start, end uint32
	text       uint32 // an index, and commasFlag
}

// commasFlag marks an edit that adds or removes a member or an element.
const commasFlag = 1 << 31

func (e edit) affectsCommas() bool { return e.text&commasFlag != 0 }

// recentTextCount is the number of latest texts that addEdit searches for a duplicate. Redactions repeat a few
// markers.
const recentTextCount = 4

// Replace replaces v with raw, which must be valid JSON. Like every edit, it does nothing on a missing value.
func (v Value) Replace(raw []byte) { v.Splice(0, len(v.Raw()), raw) }

// Splice replaces v.Raw()[from:to] with text, which must leave v valid JSON.
func (v Value) Splice(from, to int, text []byte) {
	if v.doc != nil {
		start := v.getNode().start
		v.doc.addEdit(start+uint32(from), start+uint32(to), text, 0)
	}
}

func (d *document) addEdit(start, end uint32, text []byte, flags uint32) {
	i, oldest := len(d.texts)-1, max(len(d.texts)-recentTextCount, 0)
	for i >= oldest && !bytes.Equal(d.texts[i], text) {
		i--
	}
	if i < oldest {
		// Extrapolate the capacity only from a sufficient sample.
		i = len(d.texts)
		if i == cap(d.texts) && i > 8*recentTextCount {
			d.texts = growSlice(d.texts, int(end), len(d.src))
		}
		d.texts = append(d.texts, text)
		d.textBytes += cap(text)
	}
	d.appendEdit(edit{start, end, uint32(i) | flags})
}

func (d *document) appendEdit(e edit) {
	if len(d.edits) == cap(d.edits) {
		d.edits = growSlice(d.edits, int(e.end), len(d.src)) // edits mostly come from left to right
	}
	if last := len(d.edits) - 1; last >= 0 && e.start <= d.edits[last].start {
		d.isUnsorted = d.isUnsorted || compareEdits(d.edits[last], e) > 0
	}
	d.edits = append(d.edits, e)
	d.addedBytes += max(len(d.texts[e.text&^commasFlag])-int(e.end-e.start), 0)
}

// EditMemory returns the number of bytes that the edits of v's text occupy. v must exist.
func (v Value) EditMemory() int {
	const editSize, sliceHeaderSize = 12, 24
	return cap(v.doc.edits)*editSize + cap(v.doc.texts)*sliceHeaderSize + v.doc.textBytes
}

// Set adds a member to the object v, or replaces the value of an existing one. A key can be added only once, because
// Get does not see an added member.
func (v Value) Set(key string, raw []byte) {
	if old := v.Get(key); old.Exists() {
		old.Replace(raw)
	} else if v.Kind() == Object {
		at := v.getNode().start + 1
		text := slices.Concat(Quote(key), []byte(":"), raw, []byte(","))
		v.doc.addEdit(at, at, text, commasFlag)
	}
}

// Remove deletes v from its array, or v and its key from its object.
func (v Value) Remove() {
	if v.doc == nil || v.index == 0 {
		return
	}
	n := v.getNode()
	n.link |= removedFlag
	src, start := v.doc.src, n.start
	if bytes.HasSuffix(trimTrailingSpace(src[:start]), []byte(":")) {
		start = v.doc.nodes[v.index-1].start
	}
	end, _ := skipLiteral(src, skipSpace(src, int(n.end)), ",")
	v.doc.addEdit(start, uint32(skipSpace(src, end)), nil, commasFlag)
}

func trimTrailingSpace(text []byte) []byte {
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}
