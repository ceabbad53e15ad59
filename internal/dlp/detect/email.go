package detect

import (
	"bytes"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"mcp-guardian/internal/dlp/match"
)

var (
	// privateDomains are in use beside the public ones.
	privateDomains = newWordSet("local internal corp lan home intranet intra localdomain localhost private test example invalid")
	// loginSchemes are the URL schemes in which an @ separates an account and a host.
	loginSchemes = strings.Fields("http https ssh sftp ftp ftps git svn rsync ws wss postgres postgresql mysql mariadb mongodb srv redis rediss amqp amqps sqlserver")
)

// confirmEmail returns the address whose @ and domain are the match m. If the boundary between joined addresses is
// ambiguous, their findings overlap or are one.
func (s *scanState) confirmEmail(m span) span {
	local := s.findLocalPart(m.Start, s.emailEnd)
	if local.Empty() && m.Start-s.emailEnd < maxLocalPart { // the previous domain included it, as in ann@example.com.info@example.org
		local = s.findLocalPart(m.Start, 0)
	}
	if local.Empty() {
		return span{}
	}
	text := s.decodeSpan(m)
	domain := trimToKnownDomain(text[len("@"):])
	address := span{Start: local.Start, End: m.End}
	if length := len("@") + len(domain); length < len(text) {
		address.End = s.AdvanceOffset(m.Start, length)
	}
	if !isMailHost(text[len("@"):]) || s.isGitUser(local) || s.isKotlinMember(local, domain) || s.isLogin(address) {
		return span{} // the domain may be the start of an address, as in v1@1.2-ann@example.com
	}
	if s.emailPrefix.End > local.Start {
		address.Start = s.emailPrefix.Start
	}
	if domain == nil { // it may end with the next local part, as in ann@example.combob@example.org
		s.emailPrefix = span{Start: address.Start, End: m.End}
		return span{}
	}
	s.emailEnd, s.emailPrefix = address.End, span{}
	return address
}

// maxLocalPart is the most characters before the @ of an address.
const maxLocalPart = 64

func isLatinLetter(r rune) bool { return 0xC0 <= r && r <= 0x17F && r != '×' && r != '÷' }

func isLocalPartStart(r rune) bool { return match.IsAlnum(r) || r == '_' || isLatinLetter(r) }

func isLocalPartChar(r rune) bool { return isLocalPartStart(r) || r == '.' || r == '+' || r == '-' }

var localPartBytes = newByteClass(isLocalPartChar)

// findLocalPart returns the part of an address that ends with the @ at offset end, or an empty span. It starts at
// or after minStart.
func (s *scanState) findLocalPart(end, minStart int) span {
	start := s.SkipBytesBackward(end, max(minStart, end-maxLocalPart), localPartBytes)
	before, previous := s.DecodeRuneBefore(start)
	for count := end - start; count < maxLocalPart && previous >= minStart && isLocalPartChar(before); count++ {
		start = previous
		before, previous = s.DecodeRuneBefore(start)
	}
	first := start
	for r, next := s.DecodeRuneAt(first); first < end && !isLocalPartStart(r); r, next = s.DecodeRuneAt(first) {
		first = next
	}
	if before == '\'' && first == start && first < end {
		first = s.findSurnameStart(previous, first)
	}
	return span{Start: first, End: end}
}

// findSurnameStart returns the start of a name such as o'brien or sean.o'brien, whose apostrophe is at offset
// apostrophe, or else fallback.
func (s *scanState) findSurnameStart(apostrophe, fallback int) int {
	const maxGivenName = 20
	isWordStart := func(i int) bool { return i >= s.emailEnd && !syntax.IsWordChar(s.getCharBefore(i)) }
	initial, surname := s.DecodeRuneBefore(apostrophe)
	if !isOneOf(initial, "oOdD") {
		return fallback
	}
	if separator, end := s.DecodeRuneBefore(surname); isOneOf(separator, "._") {
		given := span{Start: s.skipCharsBackward(end, match.IsLetter), End: end}
		if !given.Empty() && len(s.decodeSpan(given)) <= maxGivenName && isWordStart(given.Start) {
			return given.Start
		}
	}
	if isWordStart(surname) {
		return surname
	}
	return fallback
}

func (s *scanState) isGitUser(local span) bool { return string(s.Raw[local.Start:local.End]) == "git" }

// isKotlinMember recognizes a member of this qualified by a class, as in this@Account.orgId, that reads as an address
// with an attached word.
func (s *scanState) isKotlinMember(local span, domain []byte) bool {
	return string(s.Raw[local.Start:local.End]) == "this" && measureAttachedWord(domain) > 0 && isUpper(rune(domain[0]))
}

// isMailHost is false for the domain in the name of an SSH algorithm, in code that multiplies matrices, and in a
// version.
func isMailHost(domain []byte) bool {
	switch domain[0] {
	case 'o', 'l':
		return !bytes.HasPrefix(domain, []byte("openssh.com")) && !bytes.HasPrefix(domain, []byte("libssh.org"))
	case 's', 'n':
		return !bytes.HasPrefix(domain, []byte("self.")) && !bytes.HasPrefix(domain, []byte("np."))
	case 'v':
		domain = domain[1:]
	}
	return !match.IsDigit(rune(domain[0])) || !isVersionOrScale(domain)
}

// trimToKnownDomain returns name up to its last top-level domain, or nil if it has none.
func trimToKnownDomain(name []byte) []byte {
	for range 3 {
		dot := bytes.LastIndexByte(name, '.')
		if dot < 0 {
			break
		}
		top := name[dot+1:]
		if isCommonTopLevel(top) {
			return name
		}
		if i := bytes.IndexByte(top, '-'); i > 0 && !bytes.HasPrefix(top, []byte("xn--")) {
			top = top[:i]
		}
		if isTopLevel(top) {
			return name[:dot+1+len(top)]
		}
		// The attached word is included, because it may be a value that no detector matches inside a word.
		if measureAttachedWord(name) > 0 {
			return name
		}
		name = name[:dot]
	}
	return nil
}

// measureAttachedWord returns the length of the word after a common top-level domain in the last label of domain, or
// 0. Text from HTML can lack the space after an address, as in ann@example.comPhone.
func measureAttachedWord(domain []byte) int {
	label := domain[bytes.LastIndexByte(domain, '.')+1:]
	if i := bytes.IndexFunc(label, func(r rune) bool { return isUpper(r) || match.IsDigit(r) }); i > 0 && isCommonTopLevel(label[:i]) {
		return len(label) - i
	}
	return 0
}

// longNumber matches six digits, which in a domain can be the start of an attached card or phone number.
var longNumber = regexp.MustCompile(`(?:[.-]?\d){6}`)

// maskEmail keeps the first character of address and its last domain, up to the first attached word or long number.
func maskEmail(address string) string {
	domain := address[strings.LastIndexByte(address, '@'):]
	if strings.ContainsFunc(domain, match.IsDigit) { // faster than the regexp
		domain = longNumber.Split(domain, 2)[0]
	}
	end := 0
	for label := range strings.SplitSeq(domain, ".") {
		if length := measureAttachedWord([]byte(label)); length > 0 {
			domain = domain[:end+len(label)-length]
			break
		}
		end += len(label) + len(".")
	}
	return string([]rune(address)[:1]) + "***" + domain
}

func isCommonTopLevel(label []byte) bool {
	switch string(label) {
	case "com", "org", "net", "edu", "gov", "cn", "io", "de", "uk":
		return true
	}
	return false
}

func isTopLevel(label []byte) bool {
	if len(label) < 2 || match.IsDigit(rune(label[0])) {
		return false
	}
	name := strings.ToLower(string(label))
	_, public := publicsuffix.PublicSuffix("unlisted." + name)
	_, below := publicsuffix.PublicSuffix("co." + name) // some countries list only names such as co.za
	return public || below || privateDomains.has([]byte(name))
}

// isVersionOrScale recognizes, from the first digit on, the domains in net@v0.1.0.zip and icon@2x.ai.
func isVersionOrScale(domain []byte) bool {
	rest := bytes.TrimLeft(domain, "0123456789")
	return len(rest) > 1 && (rest[0] == '.' && match.IsDigit(rune(rest[1])) ||
		string(rest[:2]) == "x." && len(domain)-len(rest) == 1)
}

// isLogin reports whether m is an account on a host.
func (s *scanState) isLogin(m span) bool {
	if m.Start < s.userinfoEnd && s.userinfoEnd < m.End {
		return true
	}
	if after, next := s.DecodeRuneAt(m.End); after == ':' && isOneOf(s.getCharAt(next), "/~") {
		return true
	}
	switch before, start := s.DecodeRuneBefore(m.Start); {
	case before == ' ':
		return s.hasSuffixAt(start, "ssh", "sftp")
	case before == '/' && s.hasSuffixAt(start, ":/"):
		colon := s.skipCharsBackward(start, func(r rune) bool { return r == '/' || r == ':' })
		return slices.Contains(loginSchemes, string(s.decodeSpan(span{Start: s.skipCharsBackward(colon, match.IsLetter), End: colon})))
	case before == ':':
		return s.hasSuffixAt(s.skipCharsBackward(start, isUserChar), "://")
	}
	return false
}
