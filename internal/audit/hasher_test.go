package audit_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/seal"
)

func parseJSON(t testing.TB, text string) rawjson.Value {
	v, err := rawjson.Parse([]byte(text), rawjson.Limits{})
	storetest.AssertNoError(t, err)
	return v
}

func TestReplyDigestCoversEditedBytesRecordAndKey(t *testing.T) {
	hashers := audit.NewHashers(seal.Keys{storetest.Key, "another " + storetest.Key})
	rapid.Check(t, func(rt *rapid.T) {
		lengths := rapid.SliceOfN(rapid.IntRange(1, 80_000), 3, 3).Draw(rt, "lengths")
		edited := parseJSON(t, fmt.Sprintf(`{"a":%q,"b":0,"c":%q}`, strings.Repeat("x", lengths[0]), strings.Repeat("x", lengths[1])))
		edited.Get("b").Replace(rawjson.Quote(strings.Repeat("x", lengths[2])))
		text, digest := string(edited.Bytes()), hashers[0].DigestReply("id", edited)
		if actual := hashers[0].DigestReply("id", parseJSON(t, text)); actual != digest {
			rt.Fatalf("the same bytes have the digests %s and %s", actual, digest)
		}
		offset := rapid.IntRange(0, strings.LastIndexByte(text, 'x')).Draw(rt, "offset")
		modified := parseJSON(t, text[:offset]+strings.Replace(text[offset:], "x", "y", 1))
		if hashers[0].DigestReply("id", modified) == digest || hashers[0].DigestReply("id2", edited) == digest ||
			hashers[1].DigestReply("id", edited) == digest {
			rt.Fatal("the digest does not depend on each of the bytes, the record ID and the key")
		}
	})
}

// "audit show --reply" recomputes the digests of stored records, so a digest must be equal in every version.
func TestReplyDigestMatchesKnownValues(t *testing.T) {
	hasher := audit.NewHashers(seal.Keys{storetest.Key})[0]
	for size, expected := range map[int]string{
		100:     "6da1a09758f2ba72d241ee775bc4ff9e",
		5000:    "e2873bd9e8875b716b06d8b2f3eb4a40",
		100_000: "f2ac6cc8a1abcefe40411e8c18bc1ce6",
	} {
		if actual := hasher.DigestReply("id", parseJSON(t, `"`+strings.Repeat("x", size)+`"`)); actual != expected {
			t.Errorf("a string of %d bytes has the digest %s, expected %s", size, actual, expected)
		}
	}
}

func TestValueHashIgnoresOnlyFormatting(t *testing.T) {
	hasher := audit.NewHashers(seal.Keys{storetest.Key})[0]
	for pair, isEqual := range map[[2]string]bool{
		{"Li.Wei@Example.com ", "li.wei@example.com"}: true,
		{"4111-1111-1111-1111", "4111 1111 11111111"}: true,
		{"+1 (415) 555-0132", "14155550132"}:          true,
		{"li.wei@example.com", "liwei@example.com"}:   false,
		{"10.1.11.1", "10.11.1.1"}:                    false,
	} {
		if (hasher.HashValue([]byte(pair[0])) == hasher.HashValue([]byte(pair[1]))) != isEqual {
			t.Errorf("%q: expected equality to be %v", pair, isEqual)
		}
	}
}

func TestArgumentEvidenceIsUnlinkableRedactedAndFollowsCapture(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	for _, server := range []string{"db", "arguments", "results", "none"} {
		call := storetest.NewToolCall(t, "query")
		call.Server, call.Decision.Tables = server, []string{"akiasecret", "sales.orders"}
		call.Scan.Params, call.Scan.ParamsRedacted = `{"sql":"SELECT 1 FROM Sales.Orders, [REDACTED_BY_GUARDIAN]"}`, true
		call.Scan.ValueHashes = []string{f.Log.GetHasher().HashValue([]byte("AKIASECRET"))}
		storetest.AssertNoError(t, f.FinishCall(call, chain.Succeeded))
	}
	records := f.ReadRecords()
	storetest.AssertEqual(t, fmt.Sprint(records[0].SQLTables), "[[REDACTED_BY_GUARDIAN] sales.orders]")
	if records[0].ValueHashes[0] == records[1].ValueHashes[0] {
		t.Error("two records have the same hash for one value")
	}
	for _, r := range records[2:] {
		storetest.AssertEqual(t, len(r.SQLTables)+len(r.ValueHashes), 0)
	}
}

func TestOnlyPlainTableNamesFromOmittedParamsAreRecorded(t *testing.T) {
	f := storetest.OpenFixture(t, "")
	call := storetest.NewToolCall(t, "query")
	call.Server, call.Decision.Tables = "db", []string{
		"eyjhbgcioijiuzi1nij9.eyjzdwiioijhbgljzsj9", "export%3fkey%3daizasya1", "hr.customer_subscription_history",
	}
	call.Scan.Params = `{"sql":"SELECT '[REDACTED_BY_GUARDIAN]'…[20000 bytes omitted]…"}`
	call.Scan.ParamsRedacted, call.Scan.ParamsTruncated = true, true
	storetest.AssertNoError(t, f.FinishCall(call, chain.Succeeded))
	storetest.AssertEqual(t, fmt.Sprint(f.ReadRecords()[0].SQLTables),
		"[[REDACTED_BY_GUARDIAN] [REDACTED_BY_GUARDIAN] hr.customer_subscription_history]")
}

func BenchmarkDigestReply(b *testing.B) {
	hasher := audit.NewHashers(seal.Keys{storetest.Key})[0]
	for _, size := range []int{1 << 10, 64 << 10, 1 << 20} {
		reply := parseJSON(b, `"`+strings.Repeat("x", size)+`"`)
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				hasher.DigestReply("3ka5czilhlyzs5gg-000000000001", reply)
			}
		})
	}
}
