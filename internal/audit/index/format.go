// Package index builds and reads the index of one complete segment, which maps terms to the offsets of lines.
//
// An index only selects candidates: a search reads each from the segment and matches it again. An index that is
// missing, corrupt or older than its segment is not used.
//
// The file consists of a header and sections, which are 256 buckets of entries and the totals,
// in big-endian byte order:
//
//	header: magic, the segment's size and modification time, for each section its end and CRC-32,
//	        the earliest and the latest timestamp in Unix milliseconds, the header's CRC-32
//	entry:  the hash of a term (4 bytes) and the offset of a line (4 bytes)
//
// Entries are sorted. A bucket is the entries whose hash has the same first byte, so a lookup reads one bucket.
// The totals (totals.go) count the calls by tool, role and outcome.
package index

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
)

const (
	magic = "mcp-guardian index 3\n"
	// MaxSegmentBytes is the size of the largest segment that is indexed, which bounds the memory of a build.
	MaxSegmentBytes = 1 << 30

	bucketCount      = 256
	totalsSection    = bucketCount // the sections before it are the buckets
	entrySize        = 8
	identitySize     = len(magic) + 16
	sectionFieldSize = 8
	periodOffset     = identitySize + (totalsSection+1)*sectionFieldSize
	headerSize       = periodOffset + 16 + crc32.Size
)

// A Field is an indexed property of a record.
type Field byte

// The indexed fields. The last three have the empty value.
const (
	FieldID Field = iota + 1
	FieldTrace
	FieldUser
	FieldServer
	FieldTool
	fieldTable          // by its unqualified name
	fieldWord           // of the params of a record with fieldUnlistedTables
	fieldUnlistedTables // see audit.Record.HasUnlistedTables
	fieldUnlistedWords  // a record with fieldUnlistedTables whose params are truncated or have too many words
	fieldIrregularLine  // a line that is not in the gateway's own encoding
)

// A Term is the hash of a field and a value. Different values can have the same term.
type Term uint32

// NewTerm returns the term of value in field, which is the 32-bit FNV-1a hash of both.
func NewTerm[S string | []byte](field Field, value S) Term {
	const offsetBasis, prime = 2166136261, 16777619
	hash := (offsetBasis ^ uint32(field)) * prime
	for i := range len(value) {
		hash = (hash ^ uint32(value[i])) * prime
	}
	return Term(hash)
}

func (t Term) getBucket() int { return int(t >> 24) }

// encodeIdentity returns the start of the header, which binds an index to one state of its segment.
func encodeIdentity(segment fs.FileInfo) []byte {
	identity := binary.BigEndian.AppendUint64([]byte(magic), uint64(segment.Size()))
	return binary.BigEndian.AppendUint64(identity, uint64(segment.ModTime().UnixNano()))
}
