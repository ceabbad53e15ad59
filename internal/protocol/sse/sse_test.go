package sse

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

type eventWithData struct {
	Event
	Data string
}

// A zeroingPool zeroes each slice that is returned to it, to expose a use after Put.
type zeroingPool struct{ allocatedBytes int }

func (p *zeroingPool) Get(size int) []byte {
	p.allocatedBytes += size
	return make([]byte, 0, size)
}

func (p *zeroingPool) Put(b []byte) {
	p.allocatedBytes -= cap(b)
	clear(b)
}

func readAllEvents(src io.Reader) (events []eventWithData, err error) {
	for r := NewReader(src, new(zeroingPool)); ; {
		var data strings.Builder
		e, err := r.Next(&data)
		if err != nil {
			return events, err
		}
		events = append(events, eventWithData{e, data.String()})
	}
}

func TestReaderIsIndependentOfLineEndingsAndChunkBoundaries(t *testing.T) {
	const stream = "id: 1\ndata:\n\n: hello\n\nevent: message\nretry: 50\nunknown: x\ndata:{\n: inside\ndata:  \"a\": 1}\n\nid\ndata\n\nretry: soon\n\ndata: cut off\n"
	expected := []eventWithData{
		{Event{ID: "1", HasID: true, HasData: true}, ""},
		{Event{Comment: " hello", HasComment: true}, ""},
		{Event{Type: "message", Retry: "50", HasData: true, Comment: " inside", HasComment: true}, "{\n \"a\": 1}"},
		{Event{HasID: true, HasData: true}, ""},
	}
	for _, end := range []string{"\n", "\r", "\r\n"} {
		for _, bom := range []string{"", "\uFEFF"} {
			text := bom + strings.ReplaceAll(stream, "\n", end)
			for at := range len(text) {
				got, err := readAllEvents(io.MultiReader(strings.NewReader(text[:at]), strings.NewReader(text[at:])))
				if !slices.Equal(got, expected) || !errors.Is(err, io.EOF) {
					t.Fatalf("%q split at %d: %+v, %v", text, at, got, err)
				}
			}
		}
	}
}

func TestReaderDiscardsOversizedFields(t *testing.T) {
	long := strings.Repeat("x", maxFieldSize+1)
	got, err := readAllEvents(strings.NewReader(":" + long + "\n" + long + ": " + long + "\n\nid: " + long + "\n\n"))
	if !slices.Equal(got, []eventWithData{{HasComment: true}}) || !errors.Is(err, ErrLongField) {
		t.Errorf("got %.80v, %v", got, err)
	}
}

func TestReaderAcceptsOnlyABoundedNumberAsRetry(t *testing.T) {
	for value, expected := range map[string]string{
		"0": "0", "0070": "70", "3600000": "3600000", "3600001": "3600000", "4111111111111111": "3600000",
		strings.Repeat("9", 100): "3600000", "": "", "-1": "", "+1": "", "1 a@example.com 1": "",
	} {
		events, _ := readAllEvents(strings.NewReader("retry: " + value + "\ndata:\n\n"))
		if len(events) != 1 || events[0].Retry != expected {
			t.Errorf("retry %q: got %+v, expected the retry %q", value, events, expected)
		}
	}
}

func TestReaderShrinksBufferBetweenEventsAndReleasesItAtEOF(t *testing.T) {
	pool, large := new(zeroingPool), strings.Repeat("x", 3*maxReadSize)
	r := NewReader(io.MultiReader(strings.NewReader("data: "+large+"\n\n"), strings.NewReader("data: y\n\n")), pool)
	for _, expected := range []struct {
		data           string
		allocatedBytes int
	}{{large, maxReadSize}, {"y", minReadSize}, {"", 0}} {
		var data strings.Builder
		if _, _ = r.Next(&data); data.String() != expected.data || pool.allocatedBytes != expected.allocatedBytes {
			t.Errorf("read %d bytes and holds %d, expected %d and %d", data.Len(), pool.allocatedBytes, len(expected.data), expected.allocatedBytes)
		}
	}
}

func TestWriteIsIndependentOfChunkBoundaries(t *testing.T) {
	const data, expected = "a\r\nb\r\rc\n\nd\r\n", "id: 1\ndata: a\ndata: b\ndata: \ndata: c\ndata: \ndata: d\ndata: \n\n"
	for at := range len(data) {
		var out strings.Builder
		err := Write(&out, Event{ID: "1", HasID: true, HasData: true}, func(yield func([]byte, bool) bool) {
			_ = yield([]byte(data[:at]), false) && yield([]byte(data[at:]), true)
		})
		if out.String() != expected || err != nil {
			t.Errorf("split at %d: %q, %v", at, &out, err)
		}
	}
}

// assertStreamRoundTrip checks that chunk boundaries do not affect the events of stream, and that writing and
// reading those events again gives the same events.
func assertStreamRoundTrip(t interface{ Fatalf(string, ...any) }, stream []byte) {
	events, err := readAllEvents(bytes.NewReader(stream))
	if bytewise, err2 := readAllEvents(iotest.OneByteReader(bytes.NewReader(stream))); !slices.Equal(events, bytewise) || !errors.Is(err, err2) {
		t.Fatalf("whole: %+v, %v\nbyte by byte: %+v, %v", events, err, bytewise, err2)
	}
	var out bytes.Buffer
	for _, e := range events {
		_ = Write(&out, e.Event, NewSingleChunk([]byte(e.Data)))
	}
	again, _ := readAllEvents(&out)
	withoutComments := func(events []eventWithData) []eventWithData {
		for i := range events {
			events[i].Comment, events[i].HasComment = "", false
		}
		return slices.DeleteFunc(events, func(e eventWithData) bool { return e == eventWithData{} })
	}
	if events, again = withoutComments(events), withoutComments(again); !slices.Equal(events, again) {
		t.Fatalf("read %+v\nrelayed %+v", events, again)
	}
}

func TestRandomStreamsRoundTrip(t *testing.T) {
	fragments := rapid.SampledFrom([]string{"data", "id", "event", "retry", ":", ": ", " ", "\n", "\r", "\r\n", "\n\n", "7", "\x00", "\uFEFF", strings.Repeat("y", 1500)})
	rapid.Check(t, func(t *rapid.T) {
		assertStreamRoundTrip(t, []byte(strings.Join(rapid.SliceOfN(fragments, 0, 60).Draw(t, "fragments"), "")))
	})
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("\uFEFFevent: a\r\nid: 1\rdata: x\ndata\n: c\n\n"))
	f.Fuzz(func(t *testing.T, stream []byte) { assertStreamRoundTrip(t, stream) })
}
