package rawjson

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The reference is a document without a Workspace, which keeps each splice as an edit of its own.
func TestMergedSplicesRenderLikeSeparateOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var items []string
		for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 900, 5000, 150_000}), 1, 4).Draw(t, "sizes") {
			items = append(items, `"`+strings.Repeat("ab, ", size)+`"`)
		}
		src := []byte("[" + strings.Join(items, ",") + strings.Repeat(",1", rapid.IntRange(0, 200).Draw(t, "numbers")) + "]")
		workspace := NewWorkspace()
		defer workspace.Release()
		merged, err := Parse(src, Limits{Workspace: workspace})
		if err != nil {
			t.Fatal(err)
		}
		separate := mustParse(t, string(src))
		values := [][]Value{slices.Collect(merged.Elements()), slices.Collect(separate.Elements())}
		for _, index := range rapid.Permutation([]int{0, 1, 2, 3}[:len(items)]).Draw(t, "order") {
			steps := rapid.SliceOfN(rapid.SampledFrom([]int{3, 40, 700, 1100}), 1, 5).Draw(t, "steps")
			texts := rapid.SliceOfN(rapid.SampledFrom([]string{"", "x", "[MARKER],"}), 1, 3).Draw(t, "texts")
			interruption, isRemoved := rapid.IntRange(0, 20).Draw(t, "interruption"), rapid.IntRange(0, 5).Draw(t, "removal") == 0
			for _, elements := range values {
				v := elements[index]
				splicer := v.NewSplicer()
				for n, from := 0, 1; from+3 < len(v.Raw()); n, from = n+1, from+steps[n%len(steps)] {
					splicer.Splice(from, from+3, []byte(texts[n%len(texts)]))
					if n == interruption {
						splicer.Flush()
						v.Bytes() // sorts the edits
					}
				}
				splicer.Flush()
				if isRemoved {
					v.Remove()
				}
			}
		}
		var joined []byte
		for chunk := range merged.Chunks(make([]byte, rapid.SampledFrom([]int{0, 50, 1 << 16}).Draw(t, "buffer size"))) {
			joined = append(joined, chunk...)
		}
		if expected := separate.Bytes(); !bytes.Equal(merged.Bytes(), expected) || !bytes.Equal(joined, expected) ||
			len(expected) > merged.MaxEditedSize() {
			t.Fatalf("got %.200s in chunks and %.200s whole, expected %.200s", joined, merged.Bytes(), expected)
		}
	})
}

func TestCloseSplicesBecomeOneEdit(t *testing.T) {
	root, err := Parse([]byte(`"`+strings.Repeat("secret, ", 1000)+`"`), Limits{Workspace: new(Workspace)})
	if err != nil {
		t.Fatal(err)
	}
	splicer := root.NewSplicer()
	for row := range 1000 {
		splicer.Splice(1+8*row, 7+8*row, []byte("gone"))
	}
	splicer.Flush()
	if got := root.Bytes(); len(root.doc.edits) != 1 || string(got) != `"`+strings.Repeat("gone, ", 1000)+`"` {
		t.Errorf("got %d edits and %.50s, expected one edit", len(root.doc.edits), got)
	}
}

func TestWorkspaceRetainsLittleMoreThanItsDocumentReports(t *testing.T) {
	workspace := new(Workspace)
	for _, itemCount := range []int{100_000, 60_000, 1000, 0} {
		src := []byte(`["` + strings.Repeat("a", 2000) + `"` + strings.Repeat(",1", itemCount) + "]")
		root, err := Parse(src, Limits{Workspace: workspace})
		if err != nil {
			t.Fatal(err)
		}
		for range 3 { // an empty text must not be charged as the first again
			splicer := slices.Collect(root.Elements())[0].NewSplicer()
			splicer.Splice(1, 2, nil)
			splicer.Flush()
		}
		if retained := cap(workspace.nodes) * nodeSize; retained > 2*root.IndexMemory() {
			t.Errorf("%d items: the workspace retains %d bytes for an index of %d", itemCount, retained, root.IndexMemory())
		}
		if retained := cap(workspace.spliced); retained > root.EditMemory() || root.EditMemory() > retained+1<<10 {
			t.Errorf("%d items: the workspace retains %d bytes for edits of %d", itemCount, retained, root.EditMemory())
		}
		workspace.spliced = workspace.spliced[:0]
	}
}
