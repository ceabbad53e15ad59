package match

// vectorLength is the number of bytes that findRunAVX2 classifies in one iteration.
const vectorLength = 64

// runNibbles has, for each low nibble, a bit for each high nibble with which it forms a run byte.
var runNibbles = func() (table [16]byte) {
	for b := range byte(0x80) {
		if IsRunByte(b) {
			table[b&0xF] |= 1 << (b >> 4)
		}
	}
	return table
}()

// findRunAVX2 returns the offset of the first run, or an offset near the end of raw. In both cases no run starts
// before offset. raw has at least vectorLength bytes.
//
//go:noescape
func findRunAVX2(raw []byte, nibbles *[16]byte) (offset int, found bool)

// measureRunAVX2 is measureRunPortable for whole vectors of raw. isComplete is false if the run fills all of them.
//
//go:noescape
func measureRunAVX2(raw []byte, nibbles *[16]byte) (length int, counters uint64, isComplete bool)

// measureRun is measureRunPortable, in assembly if possible.
func measureRun(raw []byte) (length int, counters uint64) {
	if hasVectorKernels {
		var isComplete bool
		if length, counters, isComplete = measureRunAVX2(raw, &runNibbles); isComplete {
			return length, counters
		}
	}
	restLength, restCounters := measureRunPortable(raw[length:])
	return length + restLength, counters + restCounters
}

// findRun returns the offset of the first MinRunLength consecutive run bytes in raw, or -1.
func findRun(raw []byte) int {
	if !hasVectorKernels || len(raw) < vectorLength {
		return findRunPortable(raw)
	}
	offset, found := findRunAVX2(raw, &runNibbles)
	if found {
		return offset
	}
	if rest := findRunPortable(raw[offset:]); rest >= 0 {
		return offset + rest
	}
	return -1
}
