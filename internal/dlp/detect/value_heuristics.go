package detect

import (
	"bytes"
	"unicode/utf8"

	"mcp-guardian/internal/dlp/match"
)

// Heuristics on the text of a value, without its context.

var (
	// isVariable recognizes a variable reference or a template placeholder.
	isVariable = match.CompilePrefixTest(`\\?\$[{(]|\$[A-Z_][A-Z_]+\d?$|\$[a-z_]+(?:[A-Z][a-z]+)*$|\$\d$|\$env:|\{\{|\{[\w.\[\]'":!]*\}$|#\{|%[({]|\|?%[+#]?[a-z](?:\W+%[a-z])*\|?$|%\w+%$|` +
		`<[^<>]*>$|<%|\[[A-Za-z _-]*\]$|@\w+@$|\?$|:[a-z_]+$|ENC[(\[]`)
	// isExample recognizes the placeholders of documentation, such as YOUR_KEY.
	isExample = match.CompilePrefixTest(`(?i)your[ _-]|(?:insert|replace|enter)[ _-]\D*$|your[a-z]*(?:key|token|secret|password)$|\D*(?:[ _-]|goes)here$|\W*redacted|(?s:.*)\.\.\.$`)
	// isExpression recognizes the start of code that computes a value.
	isExpression = match.CompilePrefixTest(`[&*!(]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_$][\w$]*)*(?:[(\[{<]|!\()|[&*!]+[A-Za-z_][A-Za-z_.]*$|\[\w*\]|[(<]|\d\*|%[a-zA-Z]\(|!\$|\$this|\+`)
	// isMember recognizes a name in code such as cfg.Password.
	isMember = match.CompilePrefixTest(`[&*]?[A-Za-z_$][\w$]{0,40}(?:(?:\??\.|::|->)[A-Za-z_$][\w$]{0,40})+[!?]?$`)

	nullWords = newWordSet("null nil none undefined true false yes no on off n/a na empty unset redacted hidden masked filtered todo tbd nan")
	typeWords = newWordSet("string str text varchar char int integer number bool boolean bytes byte any object unknown optional required " +
		"secretstr securestring uint int32 int64 uint8 uint16 uint32 uint64 float64 rune error utf8 utf-8 utf16le latin1 ucs2 base64 sha1 sha256 sha512 md5 " +
		"argon2 argon2id pbkdf2 bcrypt oauth2 x509 read write inherit await new func function lambda")
	proseWords = newWordSet("a an the of to is are was be been for and or not in on at by with if it its this that your you must should can cannot " +
		"will may from as no use used when has have does do please enter invalid incorrect wrong missing expired required too " +
		"token tokens authentication authorization auth scheme header")
)

// isTemplate reports whether v is empty, a variable reference, a filler or a redacted value.
func isTemplate(v []byte) bool {
	return len(v) == 0 || containsMarker(v) || bytes.Contains(v, []byte("***")) || isFiller(v) || isVariable(v) ||
		containsToken(v)
}

// isPlaceholder is isTemplate that also accepts nullWords and the placeholders of documentation.
func isPlaceholder(v []byte) bool {
	if isTemplate(v) || nullWords.has(v) {
		return true
	}
	return len(v) < 64 && (isOneOf(toLower(rune(v[0])), "yire*_") || isOneOf(toLower(rune(v[len(v)-1])), "e.")) &&
		isExample(v)
}

// isFiller reports whether v consists of masking characters, as xxxx and **** do.
func isFiller(v []byte) bool {
	return len(bytes.Trim(v, "xX*•●.…-_#?~ ")) == 0 && (len(v) > 1 || !match.IsLetter(rune(v[0]))) ||
		bytes.Contains(v, []byte("xxxxxxxxxxxx")) || bytes.Contains(v, []byte("XXXXXXXXXXXX"))
}

// countClassTransitions counts the changes between digits and letters, and from lower to upper case.
func countClassTransitions(v []byte) (n int) {
	for i := 1; i < len(v); i++ {
		a, b := rune(v[i-1]), rune(v[i])
		if match.IsDigit(a) && match.IsLetter(b) || match.IsLetter(a) && match.IsDigit(b) || isLower(a) && isUpper(b) {
			n++
		}
	}
	return n
}

// isWords reports whether v could be an identifier or a path that consists of words.
func isWords(v []byte) bool {
	vowels := 0
	for _, b := range v {
		if isOneOf(toLower(rune(b)), "aeiouy") {
			vowels++
		}
	}
	return !bytes.ContainsFunc(v, match.IsDigit) && countClassTransitions(v) <= len(v)/4 && 4*vowels >= len(v)
}

// isPhrase reports whether v is short words that are joined by - or _.
func isPhrase(v []byte) bool {
	for part := range bytes.FieldsFuncSeq(v, func(r rune) bool { return isOneOf(r, "-_./") }) {
		if len(part) > 14 || countClassTransitions(part) > 1 {
			return false
		}
	}
	return true
}

// isRandom reports whether v alternates between character classes as generated text does.
func isRandom(v []byte) bool {
	n := countClassTransitions(v)
	return n >= 3 && n > len(v)/6 && !isWords(v) ||
		n > 0 && len(v) >= 16 && bytes.ContainsFunc(v, match.IsDigit) && !isWords(bytes.Trim(v, "0123456789"))
}

// isSecretLike reports whether v mixes letters and digits, has a symbol, or is random.
func isSecretLike(v []byte) bool {
	if len(v) < 3 || typeWords.has(v) || !bytes.ContainsFunc(v, match.IsAlnum) {
		return false
	}
	return bytes.ContainsFunc(v, match.IsLetter) && bytes.ContainsFunc(v, match.IsDigit) ||
		bytes.ContainsAny(v, "!@#$%^&*+") || len(v) >= 12 && isRandom(v)
}

// isProse reports whether v is a sentence or a caption.
func isProse(v []byte) bool {
	if r, _ := utf8.DecodeRune(v); isCJK(r) && !bytes.ContainsFunc(v, match.IsDigit) {
		return true
	}
	if !bytes.ContainsRune(v, ' ') {
		return false
	}
	count, common := 0, 0
	for word := range bytes.FieldsSeq(v) {
		word = bytes.Trim(word, ".,:!?()")
		if count++; proseWords.has(word) {
			common++
		} else if bytes.EqualFold(word, []byte("password")) && (isUpper(rune(v[0])) || common > 0) {
			return true
		}
	}
	return common >= 2 || common == 1 && (count == 2 || isUpper(rune(v[0])))
}

// hasConsonantRun reports whether v has more consecutive consonants than words do, or too few vowels.
func hasConsonantRun(v []byte) bool {
	const minRun = 5
	run := 0
	for _, b := range v {
		if run = (run + 1) * boolToInt(!isOneOf(toLower(rune(b)), "aeiouy")); run == minRun {
			return true
		}
	}
	return !isWords(v)
}

// hasWords reports whether at least two of words are pronounceable.
func hasWords(words [][]byte) bool {
	count := 0
	for _, word := range words {
		count += boolToInt(len(word) >= 4 && !hasConsonantRun(word))
	}
	return count >= 2
}

var (
	// isCapitalizedPassword recognizes words with a capital and digits, as in Plum-tree88, but not SHA-256.
	isCapitalizedPassword = match.CompilePrefixTest(`[A-Z][a-z]+\d*(?:[-_][A-Za-z]+)*[a-z]\d{2,4}!?$`)
	// isPath recognizes the name of a file.
	isPath = match.CompilePrefixTest(`(?:~|\.\.?)?/[\w.-]+/[\w./-]*$|[\w./-]+\.[a-z][a-z0-9]{1,3}$`)
	// isCall recognizes a call or an index expression that starts with a name.
	isCall = match.CompilePrefixTest(`[A-Za-z_][A-Za-z_.:]{2,}\d{0,3}[(\[](?:.*[)\]])?$`)
	// isRegexLiteral recognizes a regular expression of JavaScript.
	isRegexLiteral = match.CompilePrefixTest(`/(?:\^|\(\?|\[|\\[bdsw])|/.*[\[(|*+?].*/[dgimsuvy]{0,4}$`)
)
