package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"slices"
	"time"
)

// The errors of FindOffsets and ReadTotals, besides those of the file system.
var (
	ErrInvalid = errors.New("the index is corrupt or does not match its segment")
	// ErrScanRequired means that the index is valid, but cannot answer the request.
	ErrScanRequired = errors.New("the index does not cover the request, so the segment must be scanned")
)

// A Query selects the lines that have, for each of its items, one of that item's terms.
type Query [][]Term

type indexReader struct {
	file   *os.File
	size   int64
	header []byte
}

func openReader(segmentPath, indexPath string) (*indexReader, error) {
	segment, err := os.Stat(segmentPath)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(indexPath)
	if err != nil {
		return nil, err
	}
	r := &indexReader{file: file, header: make([]byte, headerSize)}
	info, statErr := file.Stat()
	_, readErr := file.ReadAt(r.header, 0)
	fields, checksum := r.header[:headerSize-crc32.Size], r.header[headerSize-crc32.Size:]
	if statErr != nil || readErr != nil || !bytes.HasPrefix(fields, encodeIdentity(segment)) ||
		crc32.ChecksumIEEE(fields) != binary.BigEndian.Uint32(checksum) {
		file.Close()
		return nil, ErrInvalid
	}
	r.size = info.Size()
	return r, nil
}

// IsCurrent reports whether the file at indexPath has a valid header for the segment as it is now.
func IsCurrent(segmentPath, indexPath string) bool {
	r, err := openReader(segmentPath, indexPath)
	if err == nil {
		r.file.Close()
	}
	return err == nil
}

// IsOutsidePeriod reports whether a current index shows that no record of the segment is from since, inclusive, to
// until, exclusive. A zero until means no limit.
func IsOutsidePeriod(segmentPath, indexPath string, since, until time.Time) bool {
	r, err := openReader(segmentPath, indexPath)
	if err != nil {
		return false
	}
	defer r.file.Close()
	start, end := r.getPeriod()
	return !end.After(since) || !until.IsZero() && !start.Before(until)
}

// getPeriod returns the bounds of the segment's timestamps. start is inclusive and end exclusive.
func (r *indexReader) getPeriod() (start, end time.Time) {
	earliest, latest := binary.BigEndian.Uint64(r.header[periodOffset:]), binary.BigEndian.Uint64(r.header[periodOffset+8:])
	return time.UnixMilli(int64(earliest)), time.UnixMilli(int64(latest) + 1)
}

// FindOffsets returns the offsets of the lines that query, which must not be empty, may select, in ascending order.
func FindOffsets(segmentPath, indexPath string, query Query) (offsets []uint32, err error) {
	r, err := openReader(segmentPath, indexPath)
	if err != nil {
		return nil, err
	}
	defer r.file.Close()
	if err := r.checkRegularLines(); err != nil {
		return nil, err
	}
	for i, terms := range query {
		var union []uint32
		for _, term := range terms {
			if union, err = r.appendOffsets(union, term); err != nil {
				return nil, err
			}
		}
		slices.Sort(union)
		if i == 0 {
			offsets = slices.Compact(union)
			continue
		}
		offsets = slices.DeleteFunc(offsets, func(offset uint32) bool {
			_, isFound := slices.BinarySearch(union, offset)
			return !isFound
		})
	}
	return offsets, nil
}

// checkRegularLines returns ErrScanRequired if the segment has a line that the index does not represent.
func (r *indexReader) checkRegularLines() error {
	irregular, err := r.appendOffsets(nil, NewTerm(fieldIrregularLine, ""))
	if len(irregular) > 0 {
		return ErrScanRequired
	}
	return err
}

func (r *indexReader) readSection(number int) ([]byte, error) {
	field := identitySize + number*sectionFieldSize
	start, end := int64(headerSize), int64(binary.BigEndian.Uint32(r.header[field:]))
	if number > 0 {
		start = int64(binary.BigEndian.Uint32(r.header[field-sectionFieldSize:]))
	}
	if start > end || end > r.size {
		return nil, ErrInvalid
	}
	section := make([]byte, end-start)
	if _, err := r.file.ReadAt(section, start); err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE(section) != binary.BigEndian.Uint32(r.header[field+4:]) {
		return nil, ErrInvalid
	}
	return section, nil
}

// appendOffsets appends the offsets of the entries of term.
func (r *indexReader) appendOffsets(offsets []uint32, term Term) ([]uint32, error) {
	bucket, err := r.readSection(term.getBucket())
	if err != nil {
		return nil, err
	} else if len(bucket)%entrySize != 0 {
		return nil, ErrInvalid
	}
	for entry := range slices.Chunk(bucket, entrySize) {
		if Term(binary.BigEndian.Uint32(entry)) == term {
			offsets = append(offsets, binary.BigEndian.Uint32(entry[4:]))
		}
	}
	return offsets, nil
}
