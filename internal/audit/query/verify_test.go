package query_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit/query"
	"mcp-guardian/internal/audit/store"
	"mcp-guardian/internal/audit/store/storetest"
)

func TestVerifyReportsTheFirstBreak(t *testing.T) {
	var other []string
	storetest.NewClosedFixture(t).RewriteFirstSegment(func(lines []string) []string { other = lines; return lines })
	for expected, change := range map[string]func(l []string) []string{
		"edited 3 at line 3":    func(l []string) []string { l[2] = strings.Replace(l[2], "success", "denied", 1); return l },
		"edited 1 at line 1":    func(l []string) []string { l[0] = strings.Replace(l[0], `"seq":1`, `"seq":9`, 1); return l },
		"edited 5 at line 5":    func(l []string) []string { l[4] = "{}\n"; return l },
		"removed 1 at line 1":   func(l []string) []string { return l[1:] },
		"removed 2 at line 2":   func(l []string) []string { return slices.Delete(l, 1, 3) },
		"removed 5 at line 0":   func(l []string) []string { return l[:4] },
		"removed 1 at line 0":   func([]string) []string { return nil },
		"reordered 2 at line 2": func(l []string) []string { l[1], l[3] = l[3], l[1]; return l },
		"repeated 2 at line 4":  func(l []string) []string { return slices.Insert(l, 3, l[1]) },
		"inserted 3 at line 3":  func(l []string) []string { return slices.Insert(l, 2, strings.Replace(l[2], "t3", "t9", 2)) },
		"replaced 3 at line 3":  func(l []string) []string { l[2] = other[2]; return l },
		"replaced 5 at line 5":  func([]string) []string { return other },
		"intact 1-5": func(l []string) []string {
			return []string{"\uFEFF", strings.ReplaceAll(strings.Join(l, "\n"), "\n", "\r\n")}
		},
	} {
		f := storetest.NewClosedFixture(t)
		f.RewriteFirstSegment(change)
		if actual := storetest.SummarizeResult(f.VerifyLog()); actual != expected {
			t.Errorf("actual %q, expected %q", actual, expected)
		}
	}
}

func TestAnyChangedByteIsFoundInItsRecord(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	var original []string
	f.RewriteFirstSegment(func(lines []string) []string { original = lines; return lines })
	rapid.Check(t, func(rt *rapid.T) {
		lines := slices.Clone(original)
		n := rapid.IntRange(0, 4).Draw(rt, "line")
		line := []byte(lines[n])
		line[rapid.IntRange(0, len(line)-2).Draw(rt, "byte")] ^= byte(rapid.IntRange(1, 255).Draw(rt, "bits"))
		lines[n] = string(line)
		f.RewriteFirstSegment(func([]string) []string { return lines })
		if b := f.VerifyLog().Break; b == nil || b.Seq != uint64(n+1) {
			rt.Fatalf("%+v", b)
		}
	})
}

func TestTruncationIsDetectedAfterARestart(t *testing.T) {
	f := storetest.NewClosedFixture(t)
	f.RewriteFirstSegment(func(lines []string) []string { return lines[:3] })
	f.Open().CallTools("t6")
	storetest.AssertEqual(t, f.VerifyLog().Break.Message, "records 4 to 5 were removed")

	f = storetest.NewClosedFixture(t)
	f.RewriteFirstSegment(func(lines []string) []string { return lines[:3] })
	storetest.AssertNoError(t, os.Remove(store.GetHeadPath(f.GetLogDir())))
	storetest.AssertEqual(t, f.VerifyLog().Break.Problem, "head")
	f.Open().CallTools("t6")
	b := f.VerifyLog().Break
	storetest.AssertEqual(t, b.Problem, "damage")
	rest, err := query.VerifyLog(f.Keys, b.Resume, f.DataDir)
	storetest.AssertNoError(t, err)
	storetest.AssertEqual(t, storetest.SummarizeResult(rest), "intact 5-5")
}

func TestDeletedSegmentIsDetectedDespiteAForgedHead(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 1")
	f.FillSegments("a", "b")
	storetest.AssertNoError(t, f.Log.Close())
	storetest.AssertNoError(t, os.Remove(store.Segment(1).Path(f.GetLogDir())))
	head, err := os.ReadFile(store.GetHeadPath(f.GetLogDir()))
	storetest.AssertNoError(t, err)
	storetest.AssertNoError(t, os.WriteFile(store.GetHeadPath(f.GetLogDir()), []byte(strings.Replace(string(head), `"first":1`, `"first":2`, 1)), 0o600))
	storetest.AssertEqual(t, storetest.SummarizeResult(f.VerifyLog()), "removed 1 at line 1")
}

func TestFilesAreVerifiedWithoutTheHead(t *testing.T) {
	f := storetest.OpenFixture(t, "segment-size: 1")
	f.FillSegments("a", "b", "c", "d")
	for expected, segments := range map[string][2]store.Segment{"intact 2-3": {2, 3}, "removed 3 at line 1": {2, 4}} {
		v, err := query.VerifyLog(f.Keys, 0, segments[0].Path(f.GetLogDir()), segments[1].Path(f.GetLogDir()))
		storetest.AssertNoError(t, err)
		storetest.AssertEqual(t, storetest.SummarizeResult(v), expected)
		storetest.AssertEqual(t, v.Whole, false)
	}
}
