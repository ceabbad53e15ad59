package rules

import (
	"slices"
	"strings"
	"testing"

	"github.com/nlnwa/whatwg-url/url"
	"pgregory.net/rapid"

	"mcp-guardian/internal/config"
)

func TestCanonicalURIFastPathOmitsNoForm(t *testing.T) {
	piece := rapid.SampledFrom([]string{"/", "/", "a", "b.c", "1", ".", "..", "localhost", "-", ":80", "%2f", "A", "xn--a"})
	rapid.Check(t, func(t *rapid.T) {
		uri := rapid.SampledFrom([]string{"file://", "http://", "db://"}).Draw(t, "scheme") + strings.Join(rapid.SliceOfN(piece, 0, 6).Draw(t, "rest"), "") + "/x"
		expected := normalizeURI(uri)
		if standard, err := url.Parse(uri); err == nil {
			expected = append(expected, normalizeURI(standard.Href(false))...)
		}
		if actual, _ := ListURIForms(uri); slices.ContainsFunc(expected, func(r string) bool { return !slices.Contains(actual, r) }) {
			t.Fatalf("%s: got %q, expected %q", uri, actual, expected)
		}
	})
}

func TestResourcePatternMatchesEveryFormOfItsURI(t *testing.T) {
	for pattern, uri := range map[config.Glob]string{
		"https://wiki.example":       "https://wiki.example",
		"https://wiki.example:443/*": "https://wiki.example:443/a",
		"https://bücher.example/*":   "https://bücher.example/ä b",
		"file://*.md":                "file://readme.md",
		"file://localhost/srv/*":     "file://localhost/srv/a",
		"db://客*":                    "db://客户/1",
		"db://{id}/{a,b}":            "db://id/a",
		"config:app":                 "config:app",
	} {
		readings, err := ListURIForms(uri)
		if err != nil {
			t.Fatal(err)
		}
		for _, reading := range readings {
			if all := expandResourceGlobs([]config.Glob{pattern}); !MatchesAnyPattern(all, reading) {
				t.Errorf("%q does not match %q", all, reading)
			}
		}
	}
	if MatchesAnyPattern(expandResourceGlobs([]config.Glob{"https://*:443/*"}), "https://wiki.example:8443/a") {
		t.Error("a pattern has lost its port")
	}
}
