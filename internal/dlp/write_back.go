package dlp

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/dlp/detect"
	"mcp-guardian/internal/protocol/rawjson"
)

// checkPlaceholders returns a denial if the arguments of a tool call contain a marker, a mask, or a token that was not
// restored. The tool would write that placeholder over the real value. r is the scan of call.Message.
func (s *Stage) checkPlaceholders(call *chain.Call, r *redactor, mayHaveTokens bool) error {
	arguments := call.Message.Params.Get("arguments")
	if r.modifiesValues && r.containsMarker(arguments) {
		return newPlaceholderDenial("the redaction marker")
	}
	var checksMasks, issuesTokens bool
	if profiles := s.servers[call.Server]; profiles != nil {
		checksMasks, issuesTokens = profiles.usedActions.has(mask), profiles.usedActions.has(tokenize)
	}
	checksTokens := issuesTokens || mayHaveTokens && r.modifiesValues
	if !checksMasks && !checksTokens {
		return nil
	}
	for v := range arguments.All() {
		if v.Kind() != rawjson.String {
			continue
		}
		size := 2 * len(v.Raw()) // for the unescaped and the decoded text
		r.text.Acquire(size)
		text := v.Text()
		for _, form := range [...][]byte{text, decodeBase64Text(text)} {
			if checksTokens && r.containsToken(form) {
				return newPlaceholderDenial("a token that cannot be restored (it is damaged or encoded, " +
					"or was issued for another user or server)")
			}
			if checksMasks && containsMask(form) {
				return newPlaceholderDenial("a masked value")
			}
		}
		r.text.Release(size)
	}
	return nil
}

func newPlaceholderDenial(placeholder string) error {
	return chain.NewDenial(RuleMarker, "the arguments contain "+placeholder+", which stands for a value that you were "+
		"not shown, and writing it would destroy that value; edit around it, changing only text that does not contain it")
}

// decodeBase64Text returns the UTF-8 text that encoded stands for, or nil if encoded is not base64 of such text.
func decodeBase64Text(encoded []byte) []byte {
	if len(encoded) < minBlob || bytes.IndexByte(encoded, ' ') >= 0 {
		return nil
	}
	decoded, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil || !utf8.Valid(decoded) {
		return nil
	}
	return decoded
}

// getDamagedTokenPattern matches the start of a token that may be truncated or in another letter case.
var getDamagedTokenPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)[\[~]([a-z][\w-]{0,39})` + detect.TokenTag)
})

// containsToken reports whether text contains a token, or a damaged token with the name of a detector.
func (p *profile) containsToken(text []byte) bool {
	if !bytes.Contains(text, []byte(detect.TokenTag)) && !bytes.Contains(text, []byte(strings.ToUpper(detect.TokenTag))) {
		return false
	}
	for rest := text; ; {
		m := getDamagedTokenPattern().FindSubmatchIndex(rest)
		if m == nil {
			return tokenPattern.Match(text)
		}
		if _, isDetector := p.enabled[strings.ToLower(string(rest[m[2]:m[3]]))]; isDetector {
			return true
		}
		rest = rest[m[1]:]
	}
}

// The lengths in the masks of package detect.
const (
	shortMaskLength  = 3 // u***@example.com, 10.***.***.***
	secretMaskLength = 8
	maskSuffixLength = 4 // 138****5678
)

// containsMask reports whether text contains a value in one of the forms of detect.Detector.Mask. Markdown
// emphasis, globs and most comment banners have none of them.
func containsMask(text []byte) bool {
	for {
		start := bytes.Index(text, []byte("***"))
		if start < 0 {
			return false
		}
		before, after := text[:start], bytes.TrimLeft(text[start:], "*")
		switch length := len(text) - start - len(after); {
		case length == secretMaskLength:
			return true
		case length > shortMaskLength:
			if hasMaskSuffix(after) {
				return true
			}
		case bytes.HasPrefix(after, []byte("@")) || bytes.HasSuffix(before, []byte(".")) && bytes.HasPrefix(after, []byte(".***")):
			return true
		}
		text = after
	}
}

// hasMaskSuffix reports whether text starts with exactly maskSuffixLength letters or digits, and no asterisk follows.
func hasMaskSuffix(text []byte) bool {
	rest := bytes.TrimLeftFunc(text, func(r rune) bool { return r < utf8.RuneSelf && unicode.IsLetter(r) || unicode.IsDigit(r) })
	return utf8.RuneCount(text[:len(text)-len(rest)]) == maskSuffixLength && !bytes.HasPrefix(rest, []byte("*"))
}
