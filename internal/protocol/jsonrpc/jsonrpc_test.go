package jsonrpc

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"mcp-guardian/internal/protocol/rawjson"
)

var testLimits = Limits{rawjson.Limits{Depth: 200, Values: 1000}, 100, 400}

func TestParseStrictRejectsAmbiguousMessages(t *testing.T) {
	var keys []string
	for i := range 40 {
		keys = append(keys, fmt.Sprintf(`"k%d":0`, i))
	}
	call := func(params string) string { return `{"jsonrpc":"2.0","id":1,"method":"m","params":` + params + `}` }
	for text, expected := range map[string]string{
		call(`{"a":[{"b":1,"\u0062":2}]}`):                "appears twice",
		call(`{` + strings.Join(keys, ",") + `,"k30":1}`): "appears twice",
		call(`{` + strings.Join(keys, ",") + `,"k3":1}`):  "appears twice",
		call(`{` + strings.Join(keys, ",") + `}`):         "",
		call(`["drop"]`):         "params must be an object",
		call(`null`):             "",
		call("{\"a\":\"\xff\"}"): "UTF-8",
		call(`{"a":"\ud83d"}`):   "",
		call(`{"a":1e400,"b":-` + strings.Repeat("9", 100) + `}`): "",
		call(`{"a":1e401}`):                                          "exponent",
		call(`{"a":1E-99999999999999999999}`):                        "exponent",
		call(`{"a":0.` + strings.Repeat("9", 100) + `}`):             "digits",
		`{"jsonrpc":"2.0","id":1,"method":"ping","Method":"x"}`:      `spelled "method"`,
		`{"jsonrpc":"2.0","id":1,"method":"ping","paramſ":{}}`:       `spelled "params"`,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","result":{}}`: "not both",
		`{"jsonrpc":"2.0","id":null,"method":"ping"}`:                "string or a number",
		`{"jsonrpc":"2.0","id":1,"method":["ping"]}`:                 "needs a method",
		`{"id":1,"method":"ping"}`:                                   `"2.0"`,
		`"ping"`:                                                     "needs a method",
	} {
		_, err := ParseStrict([]byte(text), testLimits)
		if expected == "" && err != nil || expected != "" && !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%.90s: got %v, expected %q", text, err, expected)
		}
	}
}

// assertStrictParseInvariants checks that an accepted message is forwarded unchanged, has no duplicate keys, and has
// the same id, method and params for a case-insensitive parser.
func assertStrictParseInvariants(t interface{ Fatalf(string, ...any) }, data []byte) {
	m, err := ParseStrict(data, testLimits)
	if err != nil {
		return
	}
	if !bytes.Equal(m.Bytes(), bytes.TrimSpace(data)) {
		t.Fatalf("forwarded %q", m.Bytes())
	}
	if !jsontext.Value(data).IsValid(jsontext.AllowInvalidUTF8(true)) {
		t.Fatalf("accepted duplicate keys in %q", data)
	}
	var server struct {
		ID, Params json.RawMessage
		Method     string
	}
	if err := json.Unmarshal(data, &server); err != nil || server.Method != m.Method ||
		!bytes.Equal(server.ID, m.ID.Raw()) || !bytes.Equal(server.Params, m.Params.Raw()) {
		t.Fatalf("parsed %s with %s, but a server reads %+v (%v)", m.Method, m.Params.Raw(), server, err)
	}
	if id := ScanID(data).ID(); id != nil && !bytes.Equal(id, m.ID.Raw()) {
		t.Fatalf("scanned the id %s, expected %s", id, m.ID.Raw())
	}
}

func TestParseStrictPreservesAcceptedMessages(t *testing.T) {
	members := rapid.SampledFrom([]string{
		`"id":1`, `"id":"a,\"}"`, `"ID":2`, `"method":"ping"`, `"method":"tools/call"`, `"Method":"x"`, `"m\u0065thod":"y"`,
		`"params":{"id":5}`, `"params":{"a":1,"a":2}`, `"PARAMS":{}`, `"result":{}`, `"other":[{"method":"z"}]`,
	})
	rapid.Check(t, func(t *rapid.T) {
		assertStrictParseInvariants(t, []byte(`{"jsonrpc":"2.0",`+strings.Join(rapid.SliceOfN(members, 1, 4).Draw(t, "members"), " , ")+`}`))
	})
}

func FuzzParseStrict(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":"1","method":"tools/call","params":{"name":"a","arguments":{"b":[1e3]}}}`))
	f.Add([]byte(`{"jsonrpc":"2.0","id":0,"error":{"code":1}}`))
	f.Fuzz(func(t *testing.T, data []byte) { assertStrictParseInvariants(t, data) })
}

func TestEquivalentIDsHaveEqualKeys(t *testing.T) {
	key := func(id string) string {
		v, _ := rawjson.Parse([]byte(id), rawjson.Limits{})
		return BuildIDKey(v)
	}
	for _, pair := range [][2]string{{`1`, `1.0`}, {`0`, `-0`}, {`"a"`, `"\u0061"`}, {`9007199254740993`, `9007199254740992`}} {
		if key(pair[0]) != key(pair[1]) {
			t.Errorf("%s and %s differ", pair[0], pair[1])
		}
	}
	for _, id := range []string{`0`, `7`, `-7`, `999999999999999`} {
		if key(id) != key(`"`+id+`"`) {
			t.Errorf("%s differs from its decimal string", id)
		}
	}
	for _, pair := range [][2]string{{`7`, `"07"`}, {`7`, `"7.0"`}, {`0`, `"-0"`}, {`0`, `""`}, {`"9007199254740993"`, `"9007199254740992"`}} {
		if key(pair[0]) == key(pair[1]) {
			t.Errorf("%s and %s have one key", pair[0], pair[1])
		}
	}
	if key(`""`) == "" || key(`null`) != "" {
		t.Error("the empty string must be an id, and null must not")
	}
}

type fakeBudget struct{ limit, used int }

func (b *fakeBudget) Release(size int) { b.used -= size }
func (b *fakeBudget) ReleaseAll()      { b.used = 0 }
func (b *fakeBudget) Acquire(_ context.Context, size int) error {
	if b.used+size > b.limit {
		return errors.New("the budget is exhausted")
	}
	b.used += size
	return nil
}

func TestBufferRetainsMessageOrID(t *testing.T) {
	pool := new(Pool)
	rapid.Check(t, func(t *rapid.T) {
		text := `{"result":{"id":7,"text":"` + strings.Repeat(`\"},`, rapid.IntRange(0, 4000).Draw(t, "size")) + `"},"id":"last"}`
		budgetLimit := rapid.SampledFrom([]int{len(text) - 1, 1 << 20}).Draw(t, "budgetLimit")
		budget := &fakeBudget{limit: budgetLimit}
		b := Buffer{Limit: rapid.SampledFrom([]int{10, len(text) - 1, len(text)}).Draw(t, "limit"), Budget: budget, Pool: pool}
		src := iotest.HalfReader(strings.NewReader(text))
		err := b.ReadMessage(src, rapid.SampledFrom([]int64{-1, int64(len(text))}).Draw(t, "announced"), 100)
		_, err2 := io.Copy(&b, src)
		data, dropReason := b.Bytes()
		fits := b.Limit >= len(text) && budgetLimit >= len(text)
		if errors.Join(err, err2) != nil || fits != (dropReason == nil) || fits && string(data) != text || string(b.ScanID().ID()) != `"last"` {
			t.Fatalf("kept %d of %d bytes, dropReason: %v, id %s", len(data), len(text), dropReason, b.ScanID().ID())
		}
		if budget.used != cap(data) {
			t.Fatalf("%d bytes are charged for a capacity of %d", budget.used, cap(data))
		}
		b.Reset()
		if budget.used != 0 {
			t.Fatalf("%d bytes were not released", budget.used)
		}
	})
}

func TestBufferWriteFailsAboveDiscardLimit(t *testing.T) {
	b := Buffer{Limit: 10, Budget: &fakeBudget{limit: 10}}
	if _, err := b.Write(make([]byte, maxDiscardedBytes+1)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}
