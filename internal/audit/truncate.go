package audit

import "unicode/utf8"

// The size limits of record fields, most of which the caller controls. DLP applies lower limits to the summaries.
const (
	MaxNameBytes   = 256
	maxListItems   = 256
	MaxParamsBytes = 64 << 10
	MaxResultBytes = 8 << 10
	maxReplayBytes = 64 << 10
)

// truncateField truncates s to MaxNameBytes, and sets FieldsTruncated if s is longer.
func (r *Record) truncateField(s string) string {
	r.FieldsTruncated = r.FieldsTruncated || len(s) > MaxNameBytes
	return TruncateUTF8(s, MaxNameBytes)
}

// truncateList applies maxListItems to list and truncateField to its items, without modifying list.
func (r *Record) truncateList(list []string) []string {
	if len(list) > maxListItems {
		list, r.FieldsTruncated = list[:maxListItems], true
	}
	for i, s := range list {
		if len(s) > MaxNameBytes {
			return append(append(list[:i:i], r.truncateField(s)), r.truncateList(list[i+1:])...)
		}
	}
	return list
}

// TruncateUTF8 returns the longest prefix of s that has at most n bytes and ends at a character boundary.
func TruncateUTF8(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(s[n]); back++ {
		n--
	}
	return s[:n]
}
