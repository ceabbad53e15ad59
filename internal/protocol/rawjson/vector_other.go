//go:build !amd64

package rawjson

// skipValidContent returns an offset from i on, outside any escape, before which src is valid string content.
func skipValidContent(src []byte, i int) int { return skipPlainBytes(src, i) }

// unescapePrefix decodes a prefix of src that ends outside any escape to dst. Without vectors that prefix is empty.
func unescapePrefix(_, _ []byte) (written, read int) { return 0, 0 }
