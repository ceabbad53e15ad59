package rules

import (
	"encoding/hex"
	"errors"
	"path"
	"regexp"
	"strings"

	"github.com/nlnwa/whatwg-url/url"

	"mcp-guardian/internal/config"
)

var (
	uriPartsPattern = regexp.MustCompile(`(?s)^([A-Za-z][A-Za-z0-9+.-]*:(?://[^/?#]*)?)?([^?#]*)(.*)$`)
	// canonicalURIPattern matches URIs that no parser normalizes. Most URIs match.
	canonicalURIPattern = regexp.MustCompile(`^(?:file://|[a-z]+://[a-z][a-z0-9-]*(?:\.[a-z][a-z0-9-]*)*)(?:/[\w-][\w.-]*)+$`)
	uriSanitizer        = strings.NewReplacer("\t", "", "\n", "", "\r", "", `\`, "/")
)

// maxUserinfoLength bounds the bytes before the "@" of a host, for which the WHATWG parser takes quadratic time.
const maxUserinfoLength = 1 << 10

var (
	userinfoPattern = regexp.MustCompile(`^[^:]*:[/\\\t\n\r]*[^/?#]*@`)
	errLongUserinfo = errors.New("a URI has more than 1 KiB before its host")
)

// ListURIForms returns the distinct forms in which a server may interpret uri: uri itself, its normalized forms, and
// the normalized forms of its WHATWG URL serialization.
//
// The official SDKs use the WHATWG parser. It resolves ".." before decoding "%2F" or merging slashes, so it can
// resolve to a different directory than a file system does.
func ListURIForms(uri string) ([]string, error) {
	if canonicalURIPattern.MatchString(uri) && !strings.HasPrefix(uri, "file://localhost/") {
		return []string{uri}, nil
	}
	if len(userinfoPattern.FindString(uri)) > maxUserinfoLength {
		return nil, errLongUserinfo
	}
	forms := append([]string{uri}, normalizeURI(uri)...)
	if standard, err := url.Parse(uri); err == nil {
		forms = append(forms, normalizeURI(standard.Href(false))...)
	}
	return removeDuplicates(forms), nil
}

// normalizeURI returns uri percent-decoded and with a clean path. For a file URI it also returns that form without the
// query and fragment.
func normalizeURI(uri string) []string {
	parts := uriPartsPattern.FindStringSubmatch(uriSanitizer.Replace(strings.TrimFunc(uri, func(r rune) bool { return r <= ' ' })))
	origin, rest := strings.ToLower(decodePercent(parts[1], "")), strings.ReplaceAll(decodePercent(parts[2], ""), `\`, "/")
	if origin == "file:" || origin == "file://localhost" {
		origin, rest = "file://", "/"+rest
	}
	if strings.HasPrefix(rest, "/") {
		cleaned := path.Clean(rest)
		if strings.HasSuffix(rest, "/") && cleaned != "/" {
			cleaned += "/"
		}
		rest = cleaned
	}
	if origin == "file://" {
		return []string{origin + rest + parts[3], origin + rest}
	}
	return []string{origin + rest + parts[3]}
}

const globSyntax = `*?[]{},\`

// expandResourceGlobs returns patterns and their normalized forms, so that a rule matches every form of its URI.
func expandResourceGlobs(patterns []config.Glob) []config.Glob {
	var all []config.Glob
	for _, pattern := range patterns {
		parts := uriPartsPattern.FindStringSubmatch(string(pattern))
		origin, rest := parts[1], decodePercent(parts[2], globSyntax)+parts[3]
		normal := func(origin string) config.Glob {
			return config.Glob(strings.ToLower(decodePercent(origin, globSyntax)) + rest)
		}
		all = append(all, pattern, normal(origin))
		standard, err := url.Parse(origin)
		if err != nil {
			continue
		}
		// A host with wildcards may only gain a trailing slash: removing its port would make it match more.
		href := standard.Href(false)
		if strings.Contains(origin, "//") && !strings.ContainsAny(origin, globSyntax) || strings.EqualFold(href, origin+"/") {
			if parts[2] != "" {
				href = strings.TrimSuffix(href, "/")
			}
			all = append(all, normal(href))
		}
	}
	return all
}

// decodePercent decodes the percent-escapes in s, and prefixes a backslash to each decoded character that is in
// special. A "%" that starts no valid escape is kept.
func decodePercent(s, special string) string {
	var out []byte
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '%' && i+2 < len(s) {
			if decoded, err := hex.DecodeString(s[i+1 : i+3]); err == nil {
				c, i = decoded[0], i+2
				if strings.IndexByte(special, c) >= 0 {
					out = append(out, '\\')
				}
			}
		}
		out = append(out, c)
	}
	return strings.ToValidUTF8(string(out), "\uFFFD")
}
