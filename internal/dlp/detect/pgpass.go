package detect

import (
	"bytes"

	"mcp-guardian/internal/dlp/match"
)

// pgpassRegex matches the last character of the host, and the port, in a line of PostgreSQL's password file:
// host:port:database:user:password. Without that character, most numbers in JSON would be candidates.
const pgpassRegex = `[\w.*/-]:(?:\d{4,5}|\*):`

var (
	// isPostgresPort recognizes the usual ports of PostgreSQL, its poolers and compatible servers.
	isPostgresPort = match.CompilePrefixTest(`:(?:\d?[56]43\d|543\d\d|6543|25060|26257):`)
	// isHostName recognizes a host that is more than a word, such as the first part of a cache key.
	isHostName = match.CompilePrefixTest(`localhost$|\*$|/|[\w-]+(?:\.[\w-]+){2,}$`)
	isIPv6Tail = match.CompilePrefixTest(`(?::[0-9A-Fa-f]{1,4}){5}`)

	// fileExtensions are not top-level domains, unlike md, py, rs and sh.
	fileExtensions = newWordSet("log out err txt csv tsv json jsonl yaml yml xml html sql go js ts c h cpp java rb php")
	// cacheKeyPrefixes name the record whose id follows, as in user:5432:profile:settings:theme.
	cacheKeyPrefixes = newWordSet("user session order customer account product item post cart job task tenant org team")
)

// findPgpassPassword returns the password in the line around m, the port with its colons. Cache keys and the output of
// grep have the same form, so the port must be PostgreSQL's, or two of host, port and password must be typical.
func (c *cursor) findPgpassPassword(m span) span {
	for range 2 { // the database and the user
		end := c.skipAtMost(m.End, func(r rune) bool { return isUserChar(r) || r == '@' || r == '*' })
		colon, next := c.DecodeRuneAt(end)
		if colon != ':' || end == m.End || match.IsDigit(c.getCharAt(m.End)) {
			return span{}
		}
		m.End = next
	}
	isHostChar := func(r rune) bool { return isUserChar(r) || r == '/' || r == '*' }
	host := span{Start: c.skipCharsBackward(m.Start, isHostChar), End: m.Start}
	if host.Empty() || isIPv6Tail(c.Raw[m.Start:]) || isFilePath(c.decodeSpan(host)) {
		return span{}
	}
	var password span
	if c.setAnchor(host.Start); c.startsLine(host.Start) {
		password = span{Start: m.End, End: c.findPgpassLineEnd(host.Start, m.End)}
	} else if before := c.getCharBefore(host.Start); isQuote(before) || isBlank(before) {
		password = c.findShellWord(m.End)
	}
	if password.Empty() {
		return span{}
	}
	if isPostgresPort(c.decodeSpan(m)) {
		return selectSpanIf(!isUnlikelyHost(c.decodeSpan(host)) || isSecretLike(c.decodeSpan(password)), password)
	}
	evidence := boolToInt(isHostName(c.decodeSpan(host))) + boolToInt(c.decodeSpan(m)[1] == '*')
	text := c.decodeSpan(password)
	evidence += boolToInt(isSecretLike(text))
	return selectSpanIf(evidence >= 2 && !bytes.ContainsAny(text, " :"), password)
}

// findPgpassResumeOffset returns the offset of the last character of a host, if that is in the rejected match m and a
// port may follow it, or else the end of m without a final colon. In .pgpass:2:*:5432:db:user:password, the host *
// first matches as a port.
func (c *cursor) findPgpassResumeOffset(m span) int {
	colon := m.End
	if last, start := c.DecodeRuneBefore(m.End); last == ':' {
		colon = start
	}
	r, next := c.DecodeRuneAt(colon)
	if port := c.getCharAt(next); r != ':' || port != '*' && !match.IsDigit(port) {
		return colon
	}
	_, hostTail := c.DecodeRuneBefore(colon)
	return hostTail
}

// isFilePath reports whether host is the path of a file, which "grep -n" prints before a line number. The directory of a
// Unix socket has no extension.
func isFilePath(host []byte) bool {
	const maxExtensionLen = 5
	extension := getExtension(host)
	return bytes.ContainsRune(host, '/') && len(extension) > 0 && len(extension) <= maxExtensionLen && !isAllDigits(extension)
}

// isUnlikelyHost reports whether host is more often a file's name or the start of a cache key.
func isUnlikelyHost(host []byte) bool {
	return cacheKeyPrefixes.has(host) || fileExtensions.has(getExtension(host))
}

// getExtension returns the text after the last dot in the last element of path, or nil.
func getExtension(path []byte) []byte {
	if dot := bytes.LastIndexByte(path, '.'); dot > bytes.LastIndexByte(path, '/')+1 {
		return path[dot+1:]
	}
	return nil
}

// findPgpassLineEnd returns the end of the line or string that starts at offset host and continues at i. After
// maxLookBack bytes any blank or quote ends it, which keeps the time linear.
func (c *cursor) findPgpassLineEnd(host, i int) int {
	if prefix := c.getLinePrefix(); !prefix.Empty() {
		host = prefix.Start
	}
	before, start := c.DecodeRuneBefore(host)
	outer := c.getOuterQuoteSize(start)
	if before == '"' {
		outer = host - start
	}
	for limit := i + maxLookBack; ; {
		r, next := c.DecodeRuneAt(i)
		if isLineEnd(r) || isEnclosingQuote(r, i, next, outer) || i >= limit && (isBlank(r) || isQuote(r)) {
			return i
		}
		i = next
	}
}
