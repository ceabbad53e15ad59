package dlp

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/chain"
)

func scanParams(t *testing.T, stage *Stage, params string) chain.ScanResult {
	t.Helper()
	call := newToolCall("q")
	if _, err := runRequest(t, stage, call, params); err != nil {
		t.Fatal(err)
	}
	return call.Scan
}

func TestParamsAreWholeUpToTheLimit(t *testing.T) {
	stage := newStage(t, "", "")
	for excess, isTruncated := range []bool{false, true} {
		params := `{"a":"` + strings.Repeat(".", maxParamsSummary+excess-len(`{"a":""}`)) + `"}`
		if scan := scanParams(t, stage, params); scan.ParamsTruncated != isTruncated || (scan.Params == params) == isTruncated {
			t.Errorf("%d bytes over the limit: ParamsTruncated is %v, with %d bytes", excess, scan.ParamsTruncated, len(scan.Params))
		}
	}
}

func TestLongArgumentsDoNotDisplaceOthers(t *testing.T) {
	ids, medium := strings.Repeat("12345, ", 20_000), strings.Repeat("medium ", 300)
	params := `{"arguments":{"ids":[1,` + ids + `2],"sql":"SELECT a IN (` + ids + `0) FROM payroll",` +
		`"` + strings.Repeat("key ", 9000) + `":1,"note":"` + medium + `","to":"a@b.com"},"name":"q"}`
	actual := scanParams(t, newStage(t, "", ""), params).Params
	for _, expected := range []string{
		`"ids":[1,12345,`, ` items omitted]…",12345,`, `12345,2]`, `"sql":"SELECT a IN (12345`, ` bytes omitted]…`,
		`0) FROM payroll"`, `"note":"` + medium + `"`, `"to":"` + Marker + `"},"name":"q"}`,
	} {
		if !strings.Contains(actual, expected) {
			t.Errorf("the summary lacks %q", expected)
		}
	}
	if len(actual) < maxParamsSummary*9/10 {
		t.Errorf("the summary uses only %d bytes", len(actual))
	}
}

// drawLargeValue returns JSON whose strings hold escapes, multi-byte characters and email addresses.
func drawLargeValue(t *rapid.T, depth int) string {
	count := rapid.SampledFrom([]int{0, 1, 3, 40, 700, 3001}).Draw(t, "count")
	switch kind := rapid.IntRange(0, min(depth, 1)*3+1).Draw(t, "kind"); kind {
	case 0:
		parts := rapid.SampledFrom([]string{`\\`, `\"`, `\ud83d\ude00`, `\u00fc`, "密", "x", " zq@zq.com ", ` zq\u0040zq.com `})
		return `"` + strings.Repeat(strings.Join(rapid.SliceOfN(parts, 1, 4).Draw(t, "parts"), ""), count) + `"`
	case 1:
		return "1" + strings.Repeat("0", count)
	case 2:
		return "[" + strings.Repeat(`"zq@zq.com", `, count) + drawLargeValue(t, depth-1) + "]"
	default:
		var members strings.Builder
		for i := range count * (kind - 3) {
			fmt.Fprintf(&members, `"k%d":true,`, i)
		}
		return "{" + members.String() + `"a":` + drawLargeValue(t, depth-1) + `, "b":` + drawLargeValue(t, depth-1) + "}"
	}
}

func TestShortenedParamsAreValidBoundedAndRedacted(t *testing.T) {
	stage := newStage(t, "", "")
	rapid.Check(t, func(rt *rapid.T) {
		params := `{"arguments":{"a":` + drawLargeValue(rt, 3) + `,"b":` + drawLargeValue(rt, 3) + `},"name":"q"}`
		actual := scanParams(t, stage, params).Params
		if len(actual) > maxParamsSummary || !jsontext.Value(actual).IsValid() || strings.Contains(actual, "zq") ||
			!strings.HasSuffix(actual, `"name":"q"}`) {
			rt.Fatalf("the summary has %d bytes: %s", len(actual), actual)
		}
	})
}

func TestSummaryOmitsTheUnscannedPartOfMedia(t *testing.T) {
	image := base64.StdEncoding.EncodeToString([]byte("\x89PNG" + strings.Repeat("\x00\xff", mediaPrefixSize/2)))
	params := `{"content":{"type":"image","data":"` + image + strings.Repeat(" zq@zq.com", minMedia) + `"}}`
	if actual := scanParams(t, newStage(t, "", ""), params).Params; strings.Contains(actual, "zq") {
		t.Errorf("the summary is %s", actual)
	}
}
