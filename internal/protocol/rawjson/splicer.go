package rawjson

// maxMergedGap is the most bytes between two splices that are merged. A longer range is cheaper to skip than to copy.
const maxMergedGap = 1 << 10

// A Splicer replaces many ranges of one string, from left to right. If the document has a Workspace, it merges close
// ranges into one edit, so that each rendering copies them at once. No later edit may start between those ranges.
type Splicer struct {
	v        Value
	raw      []byte
	from, to int    // the range of raw that merged replaces
	merged   []byte // the text of the edit that Flush adds, or nil
}

// NewSplicer returns a Splicer for v, which must exist. Call Flush before the document's next edit or rendering.
func (v Value) NewSplicer() Splicer { return Splicer{v: v, raw: v.Raw()} }

// Splice is Value.Splice. It returns true if it extended the previous edit, which leaves EditMemory unchanged.
func (s *Splicer) Splice(from, to int, text []byte) (isMerged bool) {
	if gap := from - s.to; uint(gap) <= maxMergedGap && gap+len(text) < cap(s.merged)-len(s.merged) {
		s.merged, s.to = append(append(s.merged, s.raw[s.to:from]...), text...), to
		return true
	}
	s.startEdit(from, to, text)
	return false
}

func (s *Splicer) startEdit(from, to int, text []byte) {
	s.Flush()
	if d := s.v.doc; d.workspace != nil && len(s.raw) > maxMergedGap {
		if free := d.getFreeSplicedBytes(); cap(free) >= len(text)+maxMergedGap {
			s.from, s.to, s.merged = from, to, free
			s.merged = append(s.merged, text...)
			return
		}
	}
	s.v.Splice(from, to, text)
}

// Flush adds the edit that s is extending, if there is one. EditMemory may then grow.
func (s *Splicer) Flush() {
	if s.merged == nil {
		return
	}
	d, start := s.v.doc, s.v.getNode().start
	d.workspace.spliced = d.workspace.spliced[:len(d.workspace.spliced)+len(s.merged)]
	d.texts, s.merged = append(d.texts, s.merged), nil
	d.appendEdit(edit{start + uint32(s.from), start + uint32(s.to), uint32(len(d.texts) - 1)})
}

// getFreeSplicedBytes returns the unused capacity of d.workspace.spliced, which the first call allocates.
func (d *document) getFreeSplicedBytes() []byte {
	w := d.workspace
	if !d.usesSpliced {
		if size := getSplicedSize(len(d.src)); size > cap(w.spliced) {
			w.spliced = make([]byte, 0, size)
		}
		d.usesSpliced = true
		d.textBytes += cap(w.spliced)
	}
	return w.spliced[len(w.spliced):]
}
