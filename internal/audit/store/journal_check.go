package store

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-guardian/internal/audit"
)

// journalTerminator follows the last entry of a journal file as a blank line. Each write overwrites it and
// appends a new one in the same system call, so a truncated file is detectable at no extra cost.
const journalTerminator = "\n"

// minPageSize divides the offset at which the kernel can abort the write of a killed process.
const minPageSize = 4096

// A journalCheckpoint is the head's reference to the current journal file.
// The zero value means that no call was in flight, or that the head predates the field.
type journalCheckpoint struct {
	name string // the file's base name
	size int64  // the bytes that were fsynced, without the terminator
}

// checkJournalFiles compares the journal files of the previous run with the head's checkpoint.
// It returns an event for each file that is missing, truncated or corrupt.
func checkJournalFiles(paths []string, checkpoint journalCheckpoint) ([]audit.Event, error) {
	var events []audit.Event
	addDamage := func(name, problem string) {
		events = append(events, newDamageEvent("journal", fmt.Sprintf(
			"the journal file %s %s, so calls that were in flight when the gateway stopped may have no record",
			name, problem)))
	}
	if checkpoint.name != "" && !slices.ContainsFunc(paths, checkpoint.matchesFileOrSuccessor) {
		addDamage(checkpoint.name, "is missing")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		name, size := filepath.Base(path), int64(len(data))
		switch {
		case hasCorruptEntry(data):
			addDamage(name, "is corrupt")
		case name != checkpoint.name, size > checkpoint.size && hasTerminator(data):
		case size > checkpoint.size && size%minPageSize == 0:
			events = append(events, audit.Event{Kind: audit.KindRepair, Action: "journal", Detail: fmt.Sprintf(
				"the last write to the journal file %s was interrupted at byte %d", name, size)})
		default:
			addDamage(name, fmt.Sprintf("is truncated at byte %d", size))
		}
	}
	return events, nil
}

// matchesFileOrSuccessor reports whether path is the checkpoint's file or a later one of the same run.
// The head is not fsynced at each rotation, so after a power failure it can name a file that was replaced.
func (c journalCheckpoint) matchesFileOrSuccessor(path string) bool {
	name := filepath.Base(path)
	runPrefix := c.name[:strings.LastIndexByte(c.name, '-')+1]
	return strings.HasPrefix(name, runPrefix) && name >= c.name
}

func hasTerminator(data []byte) bool {
	return string(data) == journalTerminator || bytes.HasSuffix(data, []byte("\n"+journalTerminator))
}

// hasCorruptEntry reports whether data holds a NUL byte, or a complete line that is not a signed JSON object.
func hasCorruptEntry(data []byte) bool {
	for line := range bytes.Lines(data) {
		if content := trimLine(line); len(content) > 0 && line[len(line)-1] == '\n' {
			if _, signed := ParseTrailer(content); !signed || parseRecordID(content) == "" {
				return true
			}
		}
	}
	return bytes.IndexByte(data, 0) >= 0
}
