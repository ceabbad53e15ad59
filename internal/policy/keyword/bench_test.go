package keyword

import (
	"go/build"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/rawjson"
)

func readGoFile(b *testing.B, name string) string {
	text, err := os.ReadFile(filepath.Join(build.Default.GOROOT, "src", name))
	if err != nil {
		b.Skip(err)
	}
	return string(text)
}

func BenchmarkSearch(b *testing.B) {
	prose := readGoFile(b, "testdata/Isaac.Newton-Opticks.txt")
	starter := newTestMatcher(false, "drop", "truncate", "delete from", "delete_file", "rm -rf", "remove_directory")
	words := regexp.MustCompile(`\b[a-z]{6,}\b`).FindAllString(readGoFile(b, "cmd/go/alldocs.go"), -1)
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	for _, c := range []struct {
		name, piece string
		m           *Matcher
	}{
		{"prose", prose, starter},
		{"source", readGoFile(b, "go/parser/parser.go") + readGoFile(b, "net/http/server.go"), starter},
		{"chinese", "请查询客户的订单，并且生成报告。", starter},
		{"russian", "Быстрая лиса читает документ. ", starter},
		{"french", "Le serveur a été redémarré après la mise à jour du système de fichiers. ", starter},
		{"json", `{"id":1,"name":"Li Wei","tags":["red","dark"]},`, starter},
		{"comments", "delete /* rm -- ", starter},
		{"100-keywords", prose, newTestMatcher(false, words[300:400]...)},
		{"1000-keywords", prose, newTestMatcher(false, words[:1000]...)},
	} {
		text, _ := rawjson.Parse(rawjson.Quote(strings.Repeat(c.piece, 1+1<<20/len(c.piece))), rawjson.Limits{})
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(text.Raw())))
			for b.Loop() {
				search := NewSearch()
				search.ScanValue(c.m, text)
				_, _ = search.Finish()
			}
		})
	}
}
