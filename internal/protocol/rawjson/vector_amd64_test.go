package rawjson

import (
	"strings"
	"testing"
)

func TestVectorKernelReachesClosingQuoteThroughEveryEscape(t *testing.T) {
	if !hasVectorKernel {
		t.Skip("the CPU lacks an instruction of the kernel")
	}
	content := strings.Repeat(`é\"\\\/\b\f\n\r\t\u0123\u4567\u89ab\ucdef\uABCD\uEF00x`, 33)
	if end := skipValidBlocks([]byte(content+`"`+strings.Repeat("\n", 32)), 0); end != len(content) {
		t.Errorf("stopped at %d, expected %d", end, len(content))
	}
}

func TestVectorKernelDecodesEveryShortEscape(t *testing.T) {
	if !hasVectorKernel {
		t.Skip("the CPU lacks an instruction of the kernel")
	}
	src := []byte(strings.Repeat(`é\"\\\/\b\f\n\r\tn`, 32))
	dst := make([]byte, len(src))
	written, read := unescapePrefix(dst, src)
	if expected := strings.Repeat("é\"\\/\b\f\n\r\tn", 32); read != len(src) || string(dst[:written]) != expected {
		t.Errorf("read %d of %d bytes, and wrote %q", read, len(src), dst[:written])
	}
}
