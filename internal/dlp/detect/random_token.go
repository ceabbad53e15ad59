package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/match"
)

// newRandomTokenDetector returns the detector for tokens of unlisted providers: one random part with short words
// before or after it.
func newRandomTokenDetector(provider *Detector, dedicated []*Detector) *Detector {
	d := &Detector{
		Name:    "random_token",
		pattern: match.NewRunPattern(),
		hits: []string{
			"use «acme_" + sampleLong + "» here", "«zq_live_" + sampleRandom + "».", "«" + sampleLong + "_acme»", "«ACME-" + sampleLong + "»",
			"«acme_secret_3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e»", "/hooks/«acme_pat_" + sampleRandom + "»/send",
		},
		misses: []string{
			"cus_" + sampleRandom, "chatcmpl-" + sampleLong, "pk_live_" + sampleLong, `{"id":"acme_` + sampleLong + `"}`, sampleLong,
			"build-3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e", "cache-key-3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e", "chunk-" + sampleLong + ".js",
			"test_Base64EncodingWithUtf8AndSha256Digest", "sha256-" + sampleLong + "abcdefg=", "ghp_" + sampleLong, "nextCursor=acme_" + sampleLong,
			sampleLong + "abc-xyz", "api-guide_3f9a1c0e7b2d4f6a8c1e5b7d9f0a2c4e_test",
		},
	}
	d.confirm = func(s *scanState, run span) span {
		if run.Len() <= maxProviderWord && !s.isInLastFindingOf(provider, run) {
			s.findRandomTokens(d, provider, run, dedicated)
		}
		return span{}
	}
	return d
}

// isInLastFindingOf reports whether the finding that was added last is one of d and covers all of value.
func (s *scanState) isInLastFindingOf(d *Detector, value span) bool {
	n := len(s.Findings)
	return n > 0 && s.Findings[n-1].Detector == d && s.Findings[n-1].Start <= value.Start && value.End <= s.Findings[n-1].End
}

// The minimum length of a token's random part: if an affix names a credential, and otherwise. Object ids, which
// have the same form, are nearly always shorter than the second.
const minNamedRandomPart, minRandomPart = 20, 32

var (
	// credentialAffixes name a credential or the environment that it belongs to.
	credentialAffixes = newWordSet("sk pat key apikey token secret auth live prod")
	// identifierAffixes name something that is not a credential.
	identifierAffixes = newWordSet("id uid uuid guid pk pub public publishable cache idempotency hash sha sha1 sha256 sha384 sha512 md5 " +
		"etag nonce cursor page next msg chatcmpl cmpl resp req request call toolu srvtoolu run job task trace span event evt " +
		"txn order cs file doc img image chunk user org usr commit sig signature")
	// identifierKeySuffixes end the keys whose values are not credentials.
	identifierKeySuffixes = []string{"id", "ids", "cursor", "pagetoken", "page_token", "hash", "etag", "nonce", "name", "class", "digest", "integrity"}
)

// findRandomTokens adds a finding of d for each segment of run, between slashes and dots, that is such a token.
// It skips a token that provider has just found, but none inside another finding, which may be observed or allowed.
func (s *scanState) findRandomTokens(d, provider *Detector, run span, dedicated []*Detector) {
	raw := s.Raw[run.Start:run.End]
	if len(raw) <= minNamedRandomPart || bytes.IndexByte(raw, '_') < 0 && bytes.IndexByte(raw, '-') < 0 ||
		measureLongestPart(raw) < minNamedRandomPart || bytes.IndexByte(raw, '+') >= 0 {
		return
	}
	for token := (span{Start: run.Start}); token.Start+minNamedRandomPart < run.End; token.Start = token.End + 1 {
		for token.End = token.Start; token.End < run.End && s.Raw[token.End] != '/' && s.Raw[token.End] != '.'; {
			token.End++
		}
		isToken, isNamed := classifyAffixedToken(s.Raw[token.Start:token.End])
		if !isToken || s.isInLastFindingOf(provider, token) {
			continue
		}
		isPathSegment := token.Start > run.Start || token.End+1 < run.End
		if (isNamed || !isPathSegment) && !s.isIdentifierValue(token) && !s.hasDedicatedDetector(token, dedicated) {
			s.addFinding(d, token)
		}
	}
}

var alnumBytes = newByteClass(match.IsAlnum)

// measureLongestPart returns the length of the longest sequence of letters and digits in run.
func measureLongestPart(run []byte) (longest int) {
	length := 0
	for _, b := range run {
		length = (length + 1) & -boolToInt(alnumBytes[b])
		longest = max(longest, length)
	}
	return longest
}

// isIdentifierValue reports whether token is padded base64, or follows a key that names an identifier.
func (s *scanState) isIdentifierValue(token span) bool {
	keyEnd := s.skipCharsBackward(token.Start, func(r rune) bool { return isOneOf(r, " \"':=>[") })
	return s.getCharAt(token.End) == '=' || s.hasSuffixAt(keyEnd, identifierKeySuffixes...)
}

// classifyAffixedToken reports whether token is one random part with affixes, and whether an affix names a credential.
func classifyAffixedToken(token []byte) (isToken, isNamed bool) {
	const maxAffixCount, maxAffixLength = 4, 12
	if len(token) <= minNamedRandomPart {
		return false, false
	}
	var random []byte
	affixCount := 0
	for rest := token; len(rest) > 0; {
		length := 0
		for length < len(rest) && match.IsAlnum(rune(rest[length])) {
			length++
		}
		part := rest[:length]
		rest = rest[min(length+1, len(rest)):]
		switch {
		case length >= minNamedRandomPart && random == nil:
			random = part
		case length > maxAffixLength || affixCount == maxAffixCount || !isAffix(part) || identifierAffixes.has(part):
			return false, false
		default:
			affixCount, isNamed = affixCount+1, isNamed || credentialAffixes.has(part)
		}
	}
	if random == nil || affixCount == 0 || !isNamed && (len(random) < minRandomPart || mayBeBase64URL(len(token), len(random))) {
		return false, false
	}
	return isRandomBase62(random) || isNamed && isRandomSingleCase(random), isNamed
}

// mayBeBase64URL reports whether the affixes of a token may be part of its random text: they are very short, or
// the token has the length of an encoded digest and its random part has no round length.
func mayBeBase64URL(tokenLength, randomLength int) bool {
	isDigestLength := tokenLength == 43 || tokenLength == 64 || tokenLength == 86
	return tokenLength-randomLength <= len("_ab") || isDigestLength && randomLength%8 != 0
}

// isAffix recognizes a word in one letter case that may end in digits.
var isAffix = match.CompilePrefixTest(`(?:[a-z]+|[A-Z]+)\d{0,3}$`)

// isRandomBase62 reports whether v has both letter cases, in stretches that are too short to be words.
func isRandomBase62(v []byte) bool {
	upperCount, lowerCount, wordLetterCount, stretch := 0, 0, 0, 0
	for _, b := range v {
		upperCount += boolToInt(isUpper(rune(b)))
		if !isLower(rune(b)) {
			stretch = 0
			continue
		}
		lowerCount, stretch = lowerCount+1, stretch+1
		wordLetterCount += boolToInt(stretch >= 3)
	}
	return 6*upperCount >= len(v) && 6*lowerCount >= len(v) && 4*wordLetterCount <= len(v) && 5*countClassTransitions(v) >= len(v)
}

// isRandomSingleCase reports whether v is like hexadecimal or base32 of at least 128 bits.
func isRandomSingleCase(v []byte) bool {
	hasBothCases := bytes.ContainsFunc(v, isUpper) && bytes.ContainsFunc(v, isLower)
	return len(v) >= minRandomPart && !hasBothCases && 5*countClassTransitions(v) >= len(v)
}
