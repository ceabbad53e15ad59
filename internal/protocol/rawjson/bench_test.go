package rawjson

import (
	"os"
	"strings"
	"testing"
)

func BenchmarkParse(b *testing.B) {
	source, err := os.ReadFile("parse.go")
	if err != nil {
		b.Fatal(err)
	}
	const row = `{"id":1234,"name":"Customer 17","tags":["a","b"],"note":"Returns the totals of each month in the range."},`
	for name, text := range map[string][]byte{
		"source":      Quote(string(source)),
		"quoted rows": Quote(strings.Repeat(row, 500)),
		"rows":        []byte("[" + strings.Repeat(row, 500) + "0]"),
		"tools":       []byte("[" + strings.Repeat(`{"name":"t12345","inputSchema":{"type":"object"}},`, 1000) + "0]"),
		"plain":       Quote(strings.Repeat("abcd", 1<<14)),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				if _, err := Parse(text, Limits{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkAppendUnescaped(b *testing.B) {
	source, err := os.ReadFile("parse.go")
	if err != nil {
		b.Fatal(err)
	}
	text, buf := Quote(string(source)), make([]byte, 0, 2*len(source))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		AppendUnescaped(buf, text)
	}
}

func BenchmarkChunks(b *testing.B) {
	root := mustParse(b, "["+strings.Repeat(`{"id":1234,"name":"Customer 17","mail":"someone@example.org"},`, 1000)+"0]")
	for row := range root.Elements() {
		row.Get("mail").Replace([]byte(`"[REDACTED_BY_GUARDIAN]"`))
	}
	buf := make([]byte, 128<<10)
	b.SetBytes(int64(len(root.Raw())))
	for b.Loop() {
		for range root.Chunks(buf) {
		}
	}
}
