package store_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
)

func TestScanFileBackwardReturnsAllLinesInReverse(t *testing.T) {
	var expected []string
	for _, n := range []int{1, store.MaxLineBytes - 1, 0, store.MaxLineBytes / 2, store.MaxLineBytes / 2, 3, 0} {
		expected = append(expected, strings.Repeat("x", n))
	}
	path, text := filepath.Join(t.TempDir(), "lines"), strings.Join(expected, "\n")
	storetest.AssertNoError(t, os.WriteFile(path, []byte(text), 0o600))
	var actual []string
	storetest.AssertNoError(t, store.ScanFileBackward(path, func(line []byte, offset int64) bool {
		actual = append(actual, text[offset:][:len(line)])
		return true
	}))
	slices.Reverse(actual)
	storetest.AssertEqual(t, slices.Equal(actual, expected), true)
}

func TestCursorReturnsOnlyCompleteLines(t *testing.T) {
	dir := t.TempDir()
	out, err := os.Create(store.Segment(1).Path(dir))
	storetest.AssertNoError(t, err)
	defer out.Close()
	c := store.NewCursor(dir, 0)
	defer c.Close()
	for _, step := range [][2]string{{"wh", ""}, {"ole\n", "whole"}} {
		_, err := out.WriteString(step[0])
		storetest.AssertNoError(t, err)
		line, err := c.ReadLine(store.GetMaxPosition())
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, string(line), step[1])
	}
}

func TestListFilesFailsForADirectoryWithoutALog(t *testing.T) {
	_, err := store.ListFiles(t.TempDir())
	storetest.AssertContains(t, fmt.Sprint(err), "there is no audit log")
}
