package index

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/protocol/rawjson"
)

// maxLineBytes is the size of the longest line that a build parses. A longer one is irregular.
const maxLineBytes = 1 << 20

// ErrSegmentTooLarge means that a segment exceeds MaxSegmentBytes.
var ErrSegmentTooLarge = errors.New("the segment is too large to index")

// Write builds the index of the segment at segmentPath, and replaces the file at indexPath with it.
func Write(ctx context.Context, segmentPath, indexPath string) error {
	// The file is created first, so that a reader without write permission does no work.
	file, err := os.CreateTemp(filepath.Dir(indexPath), filepath.Base(indexPath)+".*")
	if err != nil {
		return err
	}
	content, err := buildIndex(ctx, segmentPath)
	if err == nil {
		_, err = file.Write(content)
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), indexPath)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// IsMisleading reports whether a search would use the index at indexPath although it differs from a new build.
func IsMisleading(ctx context.Context, segmentPath, indexPath string) (bool, error) {
	if !IsCurrent(segmentPath, indexPath) {
		return false, nil
	}
	stored, err := os.ReadFile(indexPath)
	if err != nil {
		return false, err
	}
	expected, err := buildIndex(ctx, segmentPath)
	return err == nil && !bytes.Equal(stored, expected), err
}

func buildIndex(ctx context.Context, segmentPath string) ([]byte, error) {
	segment, err := os.Open(segmentPath)
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	info, err := segment.Stat()
	if err != nil {
		return nil, err
	} else if info.Size() > MaxSegmentBytes {
		return nil, fmt.Errorf("%s: %w", segmentPath, ErrSegmentTooLarge)
	}
	b := indexBuilder{earliest: math.MaxInt64}
	lines := bufio.NewReaderSize(io.LimitReader(segment, info.Size()), maxLineBytes)
	for ctx.Err() == nil {
		line, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
		if len(line) == 0 {
			return b.encodeFile(info), nil
		}
		b.addLine(line)
		b.offset += uint32(len(line))
	}
	return nil, ctx.Err()
}

type indexBuilder struct {
	buckets   [bucketCount][]uint64 // unsorted entries
	totals    totalsBuilder
	offset    uint32            // of the current line
	workspace rawjson.Workspace // of the current line

	earliest, latest int64 // timestamps in Unix milliseconds
}

func (b *indexBuilder) addTerm(term Term) {
	bucket := &b.buckets[term.getBucket()]
	*bucket = append(*bucket, uint64(term)<<32|uint64(b.offset))
}

func (b *indexBuilder) addIrregularLine() {
	b.addTerm(NewTerm(fieldIrregularLine, ""))
	b.earliest, b.latest = time.Time{}.UnixMilli(), math.MaxInt64/2 // the line can have any timestamp
}

func (b *indexBuilder) addLine(line []byte) {
	root, err := rawjson.Parse(line, rawjson.Limits{Workspace: &b.workspace})
	if err != nil || !bytes.HasPrefix(line, []byte(audit.BodyPrefix)) {
		b.addIrregularLine()
		return
	}
	var r audit.Record
	var params rawjson.Value
	for key, value := range root.Members() {
		if isTotalsKey(key.Text()) {
			b.totals.addKeyMember(key, value)
		}
		switch string(key.Text()) {
		case "timestamp":
			_ = r.Timestamp.UnmarshalText(value.Text()) // it stays zero on error
		case "count":
			r.Count, _ = strconv.Atoi(string(value.Raw()))
		case "id":
			b.addTerm(NewTerm(FieldID, value.Text()))
		case "traceId":
			b.addTerm(NewTerm(FieldTrace, value.Text()))
		case "userId":
			b.addTerm(NewTerm(FieldUser, value.Text()))
		case "serverId":
			b.addTerm(NewTerm(FieldServer, value.Text()))
		case "tool":
			b.addTerm(NewTerm(FieldTool, value.Text()))
		case "sqlTables":
			for table := range value.Elements() {
				r.SQLTables = append(r.SQLTables, table.Str())
				b.addTerm(NewTerm(fieldTable, audit.GetUnqualifiedName(audit.UnescapeTableName(table.Str()))))
			}
		case "paramsSummary":
			params = value
		case "paramsCut":
			r.ParamsTruncated = true
		case "fieldsCut":
			r.FieldsTruncated = true
		}
	}
	b.totals.addRecord(&r, b.offset)
	b.earliest, b.latest = min(b.earliest, r.Timestamp.UnixMilli()), max(b.latest, r.Timestamp.UnixMilli())
	if len(r.SQLTables) == 0 || r.HasUnlistedTables() {
		r.ParamsSummary = params.Str()
	}
	if r.HasUnlistedTables() {
		b.addUnlistedTables(&r)
	}
}

func (b *indexBuilder) encodeFile(segment fs.FileInfo) []byte {
	header, totals := encodeIdentity(segment), b.totals.appendSection(nil)
	size := headerSize + len(totals)
	for _, entries := range b.buckets {
		size += entrySize * len(entries)
	}
	content := make([]byte, headerSize, size)
	for section := range totalsSection + 1 {
		start := len(content)
		if section == totalsSection {
			content = append(content, totals...)
		} else {
			slices.Sort(b.buckets[section])
			content, _ = binary.Append(content, binary.BigEndian, b.buckets[section]) // a []uint64 always encodes
		}
		header = binary.BigEndian.AppendUint32(header, uint32(len(content)))
		header = binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(content[start:]))
	}
	header = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(header, uint64(b.earliest)), uint64(b.latest))
	copy(content, binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(header)))
	return content
}
