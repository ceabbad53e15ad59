package audit_test

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/audit/export/elastic"
	"mcp-guardian/internal/audit/store/storetest"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/visible"
)

// newFilledRecord returns a record in which no field of the body is zero.
func newFilledRecord(t testing.TB, text string) *audit.Record {
	r := &audit.Record{}
	for field, v := range reflect.ValueOf(r).Elem().Fields() {
		switch v.Interface().(type) {
		case time.Time:
			v.Set(reflect.ValueOf(time.Date(2027, 1, 2, 3, 48, 28, 120e6, time.UTC)))
		case []string:
			v.Set(reflect.ValueOf([]string{field.Name, text}))
		case []audit.Finding:
			v.Set(reflect.ValueOf([]audit.Finding{{Detector: field.Name, Count: 1}, {Detector: text, Count: 2}}))
		case bool:
			v.SetBool(true)
		case int, int64:
			v.SetInt(int64(len(field.Name)))
		case uint64, []byte:
		default:
			if v.Kind() == reflect.String {
				v.SetString(field.Name + text)
			} else if field.Name != "Replay" {
				t.Fatalf("this test does not know how to fill %s", field.Name)
			}
		}
	}
	r.Version, r.Replay, r.Key, r.Prev, r.Hash = audit.Version, []byte(`{"a":[1]}`), "", "", ""
	return r
}

func TestEveryFieldRoundTripsWithAnyText(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		expected := newFilledRecord(t, rapid.String().Draw(rt, "text"))
		line := append(expected.AppendBody(nil), '}')
		if bytes.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			rt.Fatalf("an invisible character is in %q", line)
		}
		actual, err := audit.DecodeRecord(line)
		if expected.Line = line; err != nil || !reflect.DeepEqual(actual, expected) {
			rt.Fatalf("%v\ngot  %+v\nexpected %+v", err, actual, expected)
		}
	})
}

func TestEveryFieldIsMappedAndDocumented(t *testing.T) {
	template, err := rawjson.Parse(elastic.BuildTemplate("x"), rawjson.Limits{})
	storetest.AssertNoError(t, err)
	manual, err := os.ReadFile("../../docs/audit.md")
	storetest.AssertNoError(t, err)
	for field := range reflect.TypeFor[audit.Record]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "-" && !template.Get("template", "mappings", "properties", name).Exists() {
			t.Errorf("%s is not in export/elastic/template.json", name)
		}
		if name != "-" && !bytes.Contains(manual, []byte("`"+name+"`")) {
			t.Errorf("%s is not in docs/audit.md", name)
		}
	}
}

func TestAnEmptyRecordHasTheFixedFields(t *testing.T) {
	line := append((&audit.Record{Timestamp: time.Date(2027, 1, 2, 4, 0, 0, 0, time.FixedZone("", 3600))}).AppendBody(nil), '}')
	storetest.AssertEqual(t, string(line), `{"version":1,"id":"","timestamp":"2027-01-02T03:00:00.000Z","kind":"","traceId":"","sessionId":"",`+
		`"userId":"","serverId":"","method":"","outcome":"","paramsSummary":"","resultSummary":"","policyBlocked":false,`+
		`"policyRule":null,"dlpRedacted":false,"durationMs":0,"forwarded":false,"userVerified":false}`)
}

func TestTheLargestRecordFitsInALine(t *testing.T) {
	worst := strings.Repeat("\x01", 1<<20)
	list := make([]string, 2*audit.MaxListItems)
	found := make([]chain.Finding, len(list))
	for i := range list {
		list[i], found[i].Detector = worst, worst
	}
	call := storetest.NewToolCall(t, "x")
	call.Server, call.Session, call.Method, call.Tool, call.Protocol = worst, worst, worst, worst, worst
	call.User = &chain.User{ID: worst, Issuer: worst, Subject: worst, ClientID: worst, Roles: list, Scopes: list}
	call.Scan = chain.ScanResult{Params: worst, Result: worst, Request: found, Reply: found}
	call.Decision = chain.Decision{Rule: worst, WouldDeny: list, Replay: `"` + strings.Repeat("\x7f", audit.MaxReplayBytes-2) + `"`}
	call.Facts.Labels = list

	f := storetest.OpenFixture(t, "")
	storetest.AssertNoError(t, f.FinishCall(f.ForwardCall(call), chain.Succeeded))
	r := f.ReadRecords()[0]
	if !r.FieldsTruncated || !r.ParamsTruncated || len(r.Tool) != audit.MaxNameBytes || len(r.Roles) != audit.MaxListItems || len(list[0]) != len(worst) {
		t.Errorf("cut %v and %v, a tool of %d bytes, %d roles", r.FieldsTruncated, r.ParamsTruncated, len(r.Tool), len(r.Roles))
	}
}

func TestTruncateUTF8EndsAtACharacterBoundary(t *testing.T) {
	storetest.AssertEqual(t, audit.TruncateUTF8("a中文", 3), "a")
	storetest.AssertEqual(t, audit.TruncateUTF8("a中文", 4), "a中")
	storetest.AssertEqual(t, audit.TruncateUTF8("😀😀", 7), "😀")
}

func TestAppendJSONStringMatchesTheGeneralEncoderAtEachOffset(t *testing.T) {
	check := func(text string) {
		expected := "x" + string(visible.EscapeJSON(rawjson.Quote(text)))
		if actual := string(audit.AppendJSONString([]byte("x"), text)); actual != expected {
			t.Fatalf("%q became %s, expected %s", text, actual, expected)
		}
	}
	for offset := range 18 {
		for c := range 256 {
			for _, neighbor := range []string{" ", "!", "#", "[", "]", "~", `"`, `\`} {
				prefix := strings.Repeat(neighbor, offset) + string([]byte{byte(c)})
				check(prefix)
				check(prefix + neighbor)
			}
		}
	}
}

func TestSecondEncodingHasTheLateFieldsAndEqualsAFreshOne(t *testing.T) {
	r := newFilledRecord(t, "first")
	var encoder audit.BodyEncoder
	encoder.AppendBody([]byte("prefix"), r)
	r.Outcome, r.ParamsSummary, r.ResultSummary, r.PolicyRevision, r.Detail = chain.Succeeded, "", "second", "second", "second"
	storetest.AssertEqual(t, string(encoder.AppendBody(nil, r)), string(r.AppendBody(nil)))
}
