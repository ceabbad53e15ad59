package detect

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestBatchFindsWhatSeparateScansFind(t *testing.T) {
	sc := NewScanner(ListBuiltinDetectors())
	samples := []string{"Order:1:cursor", "\x00\x01 ann@example.com", "ann@", "example.com", "password=", Marker}
	for _, d := range sc.detectors {
		samples = slices.Concat(samples, d.hits, d.misses)
	}
	rapid.Check(t, func(t *rapid.T) {
		var in Input
		var expected []span
		for _, sample := range rapid.SliceOfN(rapid.SampledFrom(samples), 1, 300).Draw(t, "samples") {
			text := []byte(markRemover.Replace(sample))
			text = slices.Concat([]byte(strings.Repeat(" ", max(0, minBase64-len(text)))), text)
			blob := span{Start: len(in.Raw)}
			in.Raw = base64.StdEncoding.AppendEncode(in.Raw, text)
			blob.End = len(in.Raw)
			in.Raw, in.Blobs = append(in.Raw, ' '), append(in.Blobs, blob)
			if isText(text) && len(sc.ScanText(Input{Raw: text}, nil).Findings) > 0 {
				expected = append(expected, blob)
			}
		}
		var got []span
		for _, f := range sc.ScanText(in, nil).Findings {
			if f.Encoded != nil && slices.Contains(in.Blobs, f.Span) {
				got = append(got, f.Span)
			}
		}
		if !slices.Equal(got, expected) {
			t.Fatalf("%s: got %v, expected %v", in.Raw, got, expected)
		}
	})
}

func TestLateBase64FindingDoesNotInflateCapacity(t *testing.T) {
	sc := NewScanner([]*Detector{findBuiltinDetector(t, "email")})
	const count = 2 * manyFindings
	for encodedCount := 1; encodedCount <= 2; encodedCount++ { // the last one exceeds the capacity
		text := strings.Repeat("YW5uQGV4YW1wbGUuY29t ", encodedCount) + strings.Repeat("ann@example.com ", count+1-encodedCount)
		findings := sc.ScanText(Input{Raw: []byte(text)}, make([]Finding, 0, count)).Findings
		if len(findings) != count+1 || cap(findings) > 2*count {
			t.Errorf("got %d findings with capacity %d, expected %d with at most %d", len(findings), cap(findings), count+1, 2*count)
		}
	}
}
