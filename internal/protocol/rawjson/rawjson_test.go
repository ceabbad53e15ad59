package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func mustParse(t interface{ Fatal(...any) }, text string) Value {
	v, err := Parse([]byte(text), Limits{})
	if err != nil {
		t.Fatal(text, err)
	}
	return v
}

// decodeValue decodes v as encoding/json would.
func decodeValue(v Value) any {
	switch v.Kind() {
	case Object:
		m := map[string]any{}
		for key, value := range v.Members() {
			m[key.Str()] = decodeValue(value)
		}
		return m
	case Array:
		list := []any{}
		for element := range v.Elements() {
			list = append(list, decodeValue(element))
		}
		return list
	case String:
		return v.Str()
	case Number:
		return json.Number(v.Raw())
	case Bool:
		return string(v.Raw()) == "true"
	}
	return nil
}

func decodeWithStandardLibrary(data []byte) (v any, err error) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	return v, d.Decode(&v)
}

func FuzzParseAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+3,true,null,{}],"b":"x\n\u00e9\ud83d\ude00\ud83d"}`, `[]`, ` 0 `, `01`, `[1,]`, `{"a":1,}`, `{"a"}`, `{]`, `[}`,
		`"12345678\`, "\"12345678\x01\"", `"\u12g4"`, `-`, `1.`, `1e`, `nul`, "[1]\x00", `{"a":1,"a":2}`, `"日本語日本語\\\"#"`, ``,
		`"` + strings.Repeat(`\\`, 40) + `\"` + strings.Repeat("x", 70) + `\u00e9\q"`, `"` + strings.Repeat(`ab\"\\\n`, 30) + `"`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := Parse(data, Limits{Depth: 10000})
		if valid := json.Valid(data); valid != (err == nil) {
			t.Fatalf("valid is %v, but Parse says %v", valid, err)
		}
		if expected, _ := decodeWithStandardLibrary(data); err == nil && utf8.Valid(data) && !reflect.DeepEqual(decodeValue(v), expected) {
			t.Fatalf("read %#v, expected %#v", decodeValue(v), expected)
		}
	})
}

func TestLongStringsAgreeWithTheStandardLibrary(t *testing.T) {
	pieces := rapid.SampledFrom([]string{`a`, `abcdefg`, `\\`, `\"`, `\n`, `\u00e9`, `é`, ` `, `#`, `]`, `\\\\\\`})
	faults := rapid.SampledFrom([]string{``, ``, `"`, `\`, "\n", `\x`, `\u12`})
	rapid.Check(t, func(t *rapid.T) {
		run := rapid.SliceOfN(pieces, 0, 90)
		text := `["` + strings.Join(run.Draw(t, "before"), "") + faults.Draw(t, "fault") + strings.Join(run.Draw(t, "after"), "") + `","\\"]`
		v, err := Parse([]byte(text), Limits{})
		expected, _ := decodeWithStandardLibrary([]byte(text))
		if json.Valid([]byte(text)) != (err == nil) || err == nil && !reflect.DeepEqual(decodeValue(v), expected) {
			t.Fatalf("read %#v (%v), expected %#v", decodeValue(v), err, expected)
		}
	})
}

func TestSyntaxErrorGivesOffsetAndExpectedToken(t *testing.T) {
	const separator = "a comma or a closing bracket"
	for text, expected := range map[string]SyntaxError{
		``:            {0, "a value"},
		`[1, ]`:       {4, "a value"},
		`{"a": }`:     {6, "a value"},
		`{ 1`:         {2, "a key in quotes"},
		`{"a":1, }`:   {8, "a key in quotes"},
		`{"a" 1}`:     {5, "a colon"},
		`{"\n" `:      {6, "a colon"},
		`[{"a":[] ]]`: {9, separator},
		`["a" :1]`:    {5, separator},
		"[1\x00":      {2, separator},
		`{} ,`:        {3, "the end of the text"},
	} {
		_, err := Parse([]byte(text), Limits{})
		if actual, _ := errors.AsType[*SyntaxError](err); actual == nil || *actual != expected {
			t.Errorf("%q: %v, expected %v", text, err, &expected)
		}
	}
}

func TestParseResumesAtEveryTokenAfterTheIndexGrows(t *testing.T) {
	const item = `{ "k" : "v" , "\n" : [ "\t" , { } , 1 ] }`
	for leadingCount := range 40 {
		text := []byte("[" + strings.Repeat("0,", leadingCount) + strings.Repeat(item+",", 3) + "[]]")
		nodeCount := 1 + leadingCount + 3*8 + 1
		v, err := Parse(text, Limits{Values: nodeCount})
		if expected, _ := decodeWithStandardLibrary(text); err != nil || !reflect.DeepEqual(decodeValue(v), expected) {
			t.Fatalf("%s: read %#v (%v)", text, decodeValue(v), err)
		}
		if _, err := Parse(text, Limits{Values: nodeCount - 1}); !errors.As(err, new(*LimitError)) {
			t.Fatalf("%s: %v, expected a limit error", text, err)
		}
	}
}

func TestGetReturnsTheLastEqualKeyThatIsNotRemoved(t *testing.T) {
	for _, text := range []string{`{"ab":1,"ac":0,"ab":2,"abc":0}`, `{"\u0061b":1,"ab":2,"b":0}`, `{"ab":1,"a\u0062":2,"\n":0}`} {
		object := mustParse(t, text)
		for _, expected := range []string{"2", "1", ""} {
			if actual := string(object.Get("ab").Raw()); actual != expected {
				t.Errorf("%s: got %q, expected %q", text, actual, expected)
			}
			object.Get("ab").Remove()
		}
	}
}

func TestNamedElementsYieldsEachElementWithAStringAtTheKey(t *testing.T) {
	const text = `[{"n":"removed"},{"n":"a"},1,{"n":2},["n","x"],{"n":"x","\u006e":"\u0062"},{},{"n":""},{"m":{"n":"x"}}]`
	expected := []string{`a in {"n":"a"}`, `b in {"n":"x","\u006e":"\u0062"}`, ` in {"n":""}`}
	for batchSize := 1; batchSize <= len(expected)+1; batchSize++ {
		array := mustParse(t, text)
		slices.Collect(array.Elements())[0].Remove()
		var actual []string
		for batch := range array.NamedElements("n", make([]NamedElement, batchSize)) {
			for _, element := range batch {
				actual = append(actual, string(element.Text)+" in "+string(element.Value.Raw()))
				element.Value.Remove()
			}
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("in batches of %d: got %q, expected %q", batchSize, actual, expected)
		}
	}
}

func TestLimitsAreExact(t *testing.T) {
	for _, c := range []struct {
		within, exceeding string
		limits            Limits
	}{
		{`[[{}]]`, `[[{"a":[]}]]`, Limits{Depth: 3}},
		{`{"a":[1]}`, `{"a":[1,2]}`, Limits{Values: 4}},
	} {
		if _, err := Parse([]byte(c.within), c.limits); err != nil {
			t.Errorf("%s: %v", c.within, err)
		}
		if _, err := Parse([]byte(c.exceeding), c.limits); !errors.As(err, new(*LimitError)) {
			t.Errorf("%s: %v, expected a limit error", c.exceeding, err)
		}
	}
}

func TestEditsPreserveUneditedBytes(t *testing.T) {
	root := mustParse(t, `{ "id" : 9007199254740993, "s": "a\u0062c", "list": [ 1, 2 ], "gone": 1.0 }`)
	root.Get("s").Splice(2, 8, []byte("-"))
	root.Get("gone").Remove()
	root.Set("new", []byte("true"))
	if got, expected := string(root.Bytes()), `{"new":true, "id" : 9007199254740993, "s": "a-c", "list": [ 1, 2 ]}`; got != expected {
		t.Errorf("got  %s\nwant %s", got, expected)
	}
}

func generateJSON(t *rapid.T, depth int) string {
	gap := func() string { return rapid.SampledFrom([]string{"", "", " ", "\n\t"}).Draw(t, "gap") }
	kind := rapid.IntRange(0, min(depth, 2)).Draw(t, "kind")
	if kind == 0 {
		return rapid.SampledFrom([]string{`1`, `"a:"`, `","`, `null`, `"]"`}).Draw(t, "scalar")
	}
	items := make([]string, rapid.IntRange(0, 3).Draw(t, "size"))
	for i := range items {
		if items[i] = gap() + generateJSON(t, depth-1) + gap(); kind == 2 {
			items[i] = gap() + `"` + "abc"[i:i+1] + `"` + gap() + ":" + items[i]
		}
	}
	return "[{"[kind-1:kind] + strings.Join(items, ",") + gap() + "]}"[kind-1:kind]
}

// applyRandomEdits edits v at random, inside out, and returns what it should then decode to.
func applyRandomEdits(t *rapid.T, v Value) (expected any, removed bool) {
	switch expected = decodeValue(v); v.Kind() {
	case Object:
		members := expected.(map[string]any)
		for key, value := range v.Members() {
			if members[key.Str()], removed = applyRandomEdits(t, value); removed {
				delete(members, key.Str())
			}
		}
		for _, key := range []string{"x", "y"}[:rapid.IntRange(0, 2).Draw(t, "added")] {
			v.Set(key, []byte("false"))
			members[key] = false
		}
	case Array:
		list := []any{}
		for element := range v.Elements() {
			if value, removed := applyRandomEdits(t, element); !removed {
				list = append(list, value)
			}
		}
		expected = list
	}
	action := rapid.IntRange(0, 7).Draw(t, "action")
	if action&6 == 6 {
		v.Replace([]byte("0"))
		v.Replace([]byte(`"new"`))
		expected = "new"
	}
	if removed = action&5 == 5 && v.index > 0; removed {
		v.Remove()
	}
	return expected, removed
}

func TestRandomEditsProduceExpectedValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		root := mustParse(t, generateJSON(t, 4))
		expected, _ := applyRandomEdits(t, root)
		if got, err := decodeWithStandardLibrary(root.Bytes()); err != nil || !json.Valid(root.Bytes()) || !reflect.DeepEqual(got, expected) {
			t.Fatalf("%s became %s (%v), expected %#v", root.Raw(), root.Bytes(), err, expected)
		}
		var joined []byte
		ended := false
		for chunk, last := range root.Chunks(make([]byte, rapid.IntRange(0, 40).Draw(t, "buffer size"))) {
			joined, ended = append(joined, chunk...), last != ended
		}
		if !bytes.Equal(joined, root.Bytes()) || !ended || len(joined) > root.MaxEditedSize() {
			t.Fatalf("in chunks, %s is %s", root.Bytes(), joined)
		}
	})
}

func TestChunksRendersLargeEditedDocumentWithoutAllocation(t *testing.T) {
	const rows = 10_000
	root := mustParse(t, "["+strings.Repeat(`{"mail":"secret"},`, rows)+`"`+strings.Repeat("x", 1<<20)+`"]`)
	for row := range root.Elements() {
		row.Get("mail").Replace([]byte(`"gone"`))
	}
	buf, size := make([]byte, 4096), 0
	allocations := testing.AllocsPerRun(1, func() {
		size = 0
		for chunk := range root.Chunks(buf) {
			size += len(chunk)
		}
	})
	if expected := len(root.Raw()) - 2*rows; size != expected || allocations > 0 || len(root.doc.texts) != 1 {
		t.Errorf("%d bytes of %d, with %v allocations and %d texts", size, expected, allocations, len(root.doc.texts))
	}
}

func TestLongStringsYieldsKeysAndValuesInsideOneValue(t *testing.T) {
	root, err := Parse([]byte(`["before",{"long key":["ab","abc",1234567]},"after"]`), Limits{})
	if err != nil {
		t.Fatal(err)
	}
	var texts []string
	for v := range slices.Collect(root.Elements())[1].LongStrings(len(`"abc"`)) {
		texts = append(texts, v.Str())
	}
	if expected := []string{"long key", "abc"}; !slices.Equal(texts, expected) {
		t.Errorf("got %q, expected %q", texts, expected)
	}
}
