package keyword

// A nibbleFilter is a coarser form of the prefilter, which vector instructions can apply to 32 offsets at once. For
// each index in the window it has two tables, by a byte's low and high nibble. Their entries have a bit for each group
// in which a keyword can have such a byte at that index.
type nibbleFilter [windowSize]struct{ low, high [16]byte }

func (f *nibbleFilter) addCodes(index, group int, codes []byte) {
	for _, code := range codes {
		f[index].low[code&0xF] |= 1 << group
		f[index].high[code>>4] |= 1 << group
	}
}
