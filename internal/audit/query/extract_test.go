package query_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store/storetest"
)

func writeExtract(t *testing.T, f *storetest.Fixture, rawQuery string) string {
	var out strings.Builder
	result, err := query.Exporter{Filter: parseFilter(t, rawQuery), Keys: f.Keys}.WriteExtract(&out, f.DataDir)
	if err != nil || result.Break != nil {
		t.Fatalf("%+v, %v", result, err)
	}
	return out.String()
}

func verifyText(t *testing.T, f *storetest.Fixture, text string) *query.VerifyResult {
	path := filepath.Join(t.TempDir(), "extract.jsonl")
	storetest.AssertNoError(t, os.WriteFile(path, []byte(text), 0o600))
	result, err := query.VerifyLog(f.Keys, 0, path)
	storetest.AssertNoError(t, err)
	return result
}

func TestExtractVerifiesAsUsersSaveIt(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	extract := writeExtract(t, f, "tool=t2&tool=t4")
	for _, text := range []string{extract, "\uFEFF" + strings.ReplaceAll(extract, "\n", "\r\n\r\n"), strings.TrimSpace(extract)} {
		result := verifyText(t, f, text)
		if result.Break != nil || result.Records != 2 || result.Extract.SearchedTo != 5 || len(result.Extract.Conditions) != 2 {
			t.Errorf("%+v, %+v", result, result.Break)
		}
	}
	for _, key := range []string{"value", "text", "-text"} {
		if strings.Contains(writeExtract(t, f, key+"=confidential"), "confidential") {
			t.Errorf("the extract holds the text of the filter %s", key)
		}
	}
}

func TestExtractWithoutHeaderAndFooterIsNoPieceOfTheLog(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	lines := slices.Collect(strings.Lines(writeExtract(t, f, "before=4")))
	for _, records := range [][]string{lines[1:4], lines[2:3]} {
		result := verifyText(t, f, strings.Join(records, ""))
		if result.Break == nil || result.Break.Message != "the start of the extract was removed" {
			t.Errorf("got %+v, expected a missing start", result)
		}
	}
	for i, record := range f.ReadRecords()[:3] {
		body, _, _ := strings.Cut(string(record.Line), `,"key":`)
		if !strings.HasPrefix(lines[i+1], body) || strings.Contains(strings.Join(lines, ""), record.Hash) {
			t.Errorf("expected record %d with all fields up to seq, and without its hash", record.Seq)
		}
	}
}

func TestEveryChangeOfAnExtractFails(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	lines := slices.Collect(strings.Lines(writeExtract(t, f, "before=4"))) // consecutive records, which form a valid chain
	otherLines := slices.Collect(strings.Lines(writeExtract(t, f, "tool=t1&tool=t2&tool=t5")))
	storetest.AssertEqual(t, len(lines), 5)
	for i, line := range lines {
		changes := map[string][]string{
			"removed":  slices.Delete(slices.Clone(lines), i, i+1),
			"repeated": slices.Insert(slices.Clone(lines), i, line),
			"edited":   slices.Replace(slices.Clone(lines), i, i+1, strings.Replace(line, `":`, `": `, 1)),
			"inserted": slices.Insert(slices.Clone(lines), i+1, otherLines[3]),
		}
		if i > 0 {
			changes["shortened"] = lines[:i]
			changes["swapped"] = slices.Concat(lines[:i-1], []string{line, lines[i-1]}, lines[i+1:])
		}
		if otherLines[i] != line {
			changes["replaced"] = slices.Replace(slices.Clone(lines), i, i+1, otherLines[i])
		}
		for name, changed := range changes {
			if verifyText(t, f, strings.Join(changed, "")).Break == nil {
				t.Errorf("the extract verifies with line %d %s", i+1, name)
			}
		}
	}
}

func TestExportStopsAtABreakInItsRange(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	f.RewriteFirstSegment(func(lines []string) []string { return slices.Delete(lines, 2, 3) })
	for expected, exporter := range map[string]query.Exporter{
		"removed 3 at line 3": {Filter: parseFilter(t, "tool=t1")},
		"intact 1-2":          {Filter: parseFilter(t, "before=3")},
		"intact 4-5":          {FromSeq: 4},
	} {
		exporter.Keys = f.Keys
		result, err := exporter.WriteExtract(io.Discard, f.DataDir)
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, storetest.SummarizeResult(result), expected)
	}
}
