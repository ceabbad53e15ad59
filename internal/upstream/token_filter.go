package upstream

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"sync"

	"mcp-guardian/internal/config"
)

const (
	// minFilteredLength is the length of the shortest token that is filtered. A shorter one occurs in other text.
	minFilteredLength = 12
	// maxFilteredTokens bounds the tokens of one connection: its first, and the latest ones.
	maxFilteredTokens = 4
	tokenMarker       = "[REDACTED_BY_GUARDIAN]"
	// base64Asterisks is the base64 of "***".
	base64Asterisks = "Kioq"
)

var errTokenEcho = NewFailure("The server's message contained your token for it, so it was withheld.")

// A tokenFilter keeps the tokens that a server was given out of its output. A nil filter does nothing.
type tokenFilter struct {
	settings *config.Credential

	mu     sync.Mutex
	tokens []filteredToken
}

// A filteredToken is a token, and the texts that occur in the base64 of any data that contains it.
type filteredToken struct {
	text        string
	base64Forms []string
}

func newFilteredToken(text string) filteredToken {
	token := filteredToken{text: text}
	for offset := range 3 { // the token's first byte that starts a group of three
		form := base64.RawStdEncoding.EncodeToString([]byte(text[offset:]))
		form = strings.TrimFunc(form[:(len(text)-offset)*8/6], isPunctuation) // the rest depends on the next byte
		if len(form) >= minFilteredLength {
			urlForm := strings.ReplaceAll(strings.ReplaceAll(form, "+", "-"), "/", "_")
			token.base64Forms = append(token.base64Forms, form, urlForm)
		}
	}
	token.base64Forms = slices.Compact(token.base64Forms)
	return token
}

// getToken returns the token that the credential settings, which may be nil, put in header.
func getToken(settings *config.Credential, header http.Header) string {
	if settings == nil {
		return ""
	}
	if settings.Header == "Authorization" {
		token, _ := strings.CutPrefix(header.Get(settings.Header), "Bearer ")
		return token
	}
	return header.Get(settings.Header)
}

// newTokenFilter returns the filter for the token in header, or nil if settings is nil.
func newTokenFilter(settings *config.Credential, header http.Header) *tokenFilter {
	if settings == nil {
		return nil
	}
	f := &tokenFilter{settings: settings}
	f.addToken(header)
	return f
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func isPunctuation(r rune) bool { return !isAlphanumeric(r) }

func (f *tokenFilter) addToken(header http.Header) {
	if f == nil {
		return
	}
	token := strings.TrimFunc(getToken(f.settings, header), isPunctuation) // base64 padding is often dropped
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(token) < minFilteredLength || slices.ContainsFunc(f.tokens, func(t filteredToken) bool { return t.text == token }) {
		return
	}
	if len(f.tokens) == maxFilteredTokens {
		f.tokens = slices.Delete(f.tokens, 1, 2)
	}
	f.tokens = append(f.tokens, newFilteredToken(token))
}

// maskTokens overwrites each token in data with a marker of the same length, and reports whether it found one.
func (f *tokenFilter) maskTokens(data []byte) (isFound bool) {
	if f == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, token := range f.tokens {
		isFound = maskToken(data, token.text, overwriteText) || isFound
		for _, form := range token.base64Forms {
			isFound = maskToken(data, form, overwriteBase64) || isFound
		}
	}
	return isFound
}

func (f *tokenFilter) maskString(text string) string {
	if f == nil || len(text) < minFilteredLength {
		return text
	}
	data := []byte(text)
	f.maskTokens(data)
	return string(data)
}

// filterMessage masks the tokens in data. It returns errTokenEcho if the client chose the token, since a client
// could otherwise choose text whose masking hides a secret from DLP.
func (f *tokenFilter) filterMessage(data []byte) error {
	if f.maskTokens(data) && f.settings.Type == config.UserToken {
		return errTokenEcho
	}
	return nil
}

// overwriteText replaces match with asterisks, which start with tokenMarker if it fits.
func overwriteText(match []byte, _ string) {
	copy(match, strings.Repeat("*", len(match)))
	if len(match) >= len(tokenMarker) {
		copy(match, tokenMarker)
	}
}

// overwriteBase64 replaces match, which spells form, with the base64 of asterisks. The base64 around it must stay valid,
// or DLP would miss the other secrets in it.
func overwriteBase64(match []byte, form string) {
	for i := range len(form) {
		size, _ := matchToken(match, form[i:i+1])
		switch {
		case size > 1: // an escape, which keeps its length
		case i == len(form)-1 && i%4 == 1:
			match[0] = 'j' // with the original low bits, the last byte is in '0' to '?', so it is not a quote
		default:
			match[0] = base64Asterisks[i%4]
		}
		match = match[size:]
	}
}

// maskToken calls overwrite on each match of token, which starts with a letter or digit, in data. It takes linear time.
func maskToken(data []byte, token string, overwrite func(match []byte, token string)) (isFound bool) {
	if len(data) < len(token) {
		return false
	}
	prefix := token
	if index := strings.IndexFunc(token, isPunctuation); index >= 0 {
		prefix = token[:index]
	}
	for {
		start := bytes.Index(data, []byte(prefix))
		if start < 0 {
			return isFound
		}
		data = data[start:]
		length, isMatch := matchToken(data, token)
		if isMatch {
			isFound = true
			overwrite(data[:length], token)
			data = data[length:]
		} else {
			data = data[max(1, length-maxRescannedBytes):]
		}
	}
}

// maxRescannedBytes is how much of a partial match is searched again, since the token may start within it.
const maxRescannedBytes = 64

// matchToken returns the length of the part of data that spells token or a prefix of it. Punctuation may be
// percent-encoded, or escaped as in JSON that is nested to any depth.
func matchToken(data []byte, token string) (length int, isMatch bool) {
	for _, expected := range []byte(token) {
		rest := data[length:]
		unescaped := rest
		if !isAlphanumeric(rune(expected)) && expected != '\\' {
			unescaped = bytes.TrimLeft(rest, `\`)
		}
		size := measureCharacter(unescaped, expected)
		if size == 0 {
			return length, false
		}
		length += len(rest) - len(unescaped) + size
	}
	return length, true
}

// measureCharacter returns the length of expected at the start of data, as itself, %XX or u00XX, or else 0.
func measureCharacter(data []byte, expected byte) int {
	if len(data) > 0 && data[0] == expected {
		return 1
	}
	for _, prefix := range []string{"%", "u00"} {
		var decoded [1]byte
		if digits, hasPrefix := bytes.CutPrefix(data, []byte(prefix)); hasPrefix && len(digits) >= 2 {
			if _, err := hex.Decode(decoded[:], digits[:2]); err == nil && decoded[0] == expected {
				return len(prefix) + 2
			}
		}
	}
	return 0
}
