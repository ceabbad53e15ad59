package rawjson

import "golang.org/x/sys/cpu"

var hasVectorKernel = cpu.X86.HasAVX2 && cpu.X86.HasBMI1 && cpu.X86.HasPOPCNT

// skipValidContent returns an offset from i on, outside any escape, before which src is valid string content.
func skipValidContent(src []byte, i int) int {
	if hasVectorKernel {
		return skipValidBlocks(src, i)
	}
	return skipPlainBytes(src, i)
}

// skipValidBlocks implements skipValidContent with AVX2, in blocks of 32 bytes. It returns the offset of the closing
// quote if that is in a whole block, and otherwise stops shortly before an invalid byte or the end of src.
//
//go:noescape
func skipValidBlocks(src []byte, i int) int

// unescapePrefix decodes a prefix of src that ends outside any escape to dst, which must be as long as src.
func unescapePrefix(dst, src []byte) (written, read int) {
	if hasVectorKernel {
		return unescapeBlocks(vectorUnescapeTables, dst[:len(src)], src)
	}
	return 0, 0
}

// unescapeBlocks implements unescapePrefix with AVX2. It stops before a block of 32 bytes that exceeds src or has any
// escape other than shortEscapes.
//
//go:noescape
func unescapeBlocks(t *unescapeTables, dst, src []byte) (written, read int)

type unescapeTables struct {
	hashOffsets         [16]byte     // by high nibble; see hashEscape
	escapes, decoded    [16]byte     // the indexes and values of shortEscapes, by hashEscape
	maskBytes, maskBits [32]byte     // for each byte of a block, the byte and the bit that it has in a mask
	compressions        [256][8]byte // by mask, the indexes of its clear bits
}

// hashEscape is a perfect hash of the indexes of shortEscapes.
func (t *unescapeTables) hashEscape(c byte) byte { return (c + t.hashOffsets[c>>4]) & 0xF }

var vectorUnescapeTables = func() *unescapeTables {
	t := &unescapeTables{hashOffsets: [16]byte{6: 2, 7: 3}}
	for c, decoded := range shortEscapes {
		if hash := t.hashEscape(byte(c)); decoded != 0 {
			t.escapes[hash], t.decoded[hash] = byte(c), decoded
		}
	}
	for i := range byte(len(t.maskBytes)) {
		t.maskBytes[i], t.maskBits[i] = i/8, 1<<(i%8)
	}
	for mask := range t.compressions {
		indexes := t.compressions[mask][:0]
		for i := range byte(8) {
			if mask>>i&1 == 0 {
				indexes = append(indexes, i)
			}
		}
	}
	return t
}()
