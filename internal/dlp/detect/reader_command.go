package detect

import (
	"bytes"
	"regexp"
	"strings"

	"mcp-guardian/internal/dlp/match"
)

// A commandReader reads command lines in which a short option takes a password. Long options, such as --password,
// are keys.
type commandReader struct {
	reader
	options [len(passwordOptions)]lookaheadCache
}

// A passwordOption is a program, and the option after which it takes a password.
type passwordOption struct {
	program, option string
	allowsSpace     bool // MySQL's value must be attached: after a space comes the name of a database
}

var passwordOptions = [...]passwordOption{
	{"mysql", " -p", false},
	{"mariadb", " -p", false},
	{"sshpass", " -p", true},
	{"redis-cli", " -a", true},
	{"valkey-cli", " -a", true},
	{"mongo", " -p", true},
	{"sqlcmd", " -P", true},
	{"ldap", " -w", true},
	{"unzip", " -P", true},
	{"login", " -p", true}, // of docker, podman, helm, oc and az
	{"-u", " -p", true},    // any program that is given a user
	{"-U", " -P", true},
}

// getPasswordProgramRegex returns a regex for the start of each command in passwordOptions.
func getPasswordProgramRegex() string {
	var programs []string
	for _, p := range passwordOptions {
		switch {
		case p.program[0] == '-':
			programs = append(programs, p.program+` \w`)
		case p.program == "login":
			programs = append(programs, `login (?:-|[\w.:/-]{1,64} -)`)
		default:
			programs = append(programs, regexp.QuoteMeta(p.program)+`[a-z-]{0,7} [-\x5c\r\n]`)
		}
	}
	return strings.Join(programs, "|")
}

// findOptionPassword returns the password in the command whose program name starts at i, or an empty span.
func (rd *commandReader) findOptionPassword(i int) span {
	if rd.hasSuffixAt(i, "--name ", "--name=") { // a container's name, whose -p is a port
		return span{}
	}
	rd.setAnchor(i)
	for n, p := range passwordOptions {
		if !bytes.HasPrefix(rd.Raw[i:], []byte(p.program)) {
			continue
		}
		if p.program[0] == '-' && rd.getCharBefore(i) != ' ' {
			break
		}
		value := rd.findOptionValue(p, rd.options[n].getResumeOffset(i+len(p.program)), i+maxLookBack)
		text := rd.decodeSpan(value)
		if p.program[0] == '-' { // whose -p may be a port, a path or a database
			return selectSpanIf(isSecretInProse(text) && countClassTransitions(text) >= 2 && !bytes.ContainsAny(text, ":/"), value)
		}
		return selectSpanIf(!p.allowsSpace || len(text) > 0 && text[0] != '-' && !isPortMapping(text), value)
	}
	return span{}
}

var isPortMapping = match.CompilePrefixTest(`[\d.]+:\d`)

// findOptionValue advances *at through a command up to p.option or limit, and returns the option's value.
func (rd *commandReader) findOptionValue(p passwordOption, at *int, limit int) span {
	for *at < limit && !rd.IsStringBoundary(*at) {
		if line, continues := rd.skipContinuation(*at); continues {
			*at = line
			continue
		}
		r, next := rd.DecodeRuneAt(*at)
		if isLineEnd(r) || isOneOf(r, "|;&") {
			break
		}
		if bytes.HasPrefix(rd.Raw[*at:], []byte(p.option)) {
			value := *at + len(p.option)
			if p.allowsSpace {
				value = rd.skipWrappedBlanks(value)
			}
			return rd.findShellWord(value)
		}
		if p.program == "sshpass" && rd.hasSuffixAt(next, " ssh", " scp") { // whose -p is a port
			break
		}
		*at = next
	}
	return span{}
}

// optionPrepositions join a command's name and an option in prose: "ConvertTo-SecureString with -AsPlainText".
var optionPrepositions = newWordSet("with without using and or via plus cmdlet")

// findSecureString returns the literal that PowerShell's ConvertTo-SecureString, whose name ends with m, gets as an
// argument or from a pipe.
func (rd *commandReader) findSecureString(m span) span {
	i := m.End
	for hasOption := true; hasOption && i < m.End+maxLookBack; {
		i = rd.skipAtMost(i, isBlank)
		i, hasOption = rd.consumeAnyPrefix(i, "-asplaintext", "-force", "-string:", "-string")
	}
	if isQuote(rd.getCharAt(i)) && isBlank(rd.getCharBefore(i)) || rd.getCharBefore(i) == ':' {
		return rd.findShellLiteral(i)
	}
	word := rd.findShellWord(i)
	if text := rd.decodeSpan(word); isSecretInProse(text) ||
		!optionPrepositions.has(text) && rd.hasOptionAt(word.End, "-asplaintext") {
		return selectSpanIf(!isOneOf(rd.getCharAt(i), "$(-"), word)
	}
	return rd.findPipedLiteral(m.Start)
}

func (rd *commandReader) hasOptionAt(i int, option string) bool {
	_, found := rd.consumePrefix(rd.skipAtMost(i, isBlank), option)
	return found
}

// findShellLiteral is findShellWord for a string that may contain the other kind of quote.
func (rd *commandReader) findShellLiteral(i int) span {
	quote, word := rd.getCharAt(i), rd.findShellWord(i)
	if isQuote(quote) && word.Start > i {
		word.End = rd.skipAtMost(word.Start, func(r rune) bool { return r != quote && !isLineEnd(r) })
	}
	return word
}

// findPipedLiteral returns the string that is the whole input of the command whose name contains the offset i.
func (rd *commandReader) findPipedLiteral(i int) span {
	pipe, end := rd.DecodeRuneBefore(rd.skipCharsBackward(rd.skipCharsBackward(i, isKeyChar), isBlank))
	quote, end := rd.DecodeRuneBefore(rd.skipCharsBackward(end, isBlank))
	if pipe != '|' || !isQuote(quote) {
		return span{}
	}
	start := rd.skipCharsBackward(end, func(r rune) bool { return r != quote && !isLineEnd(r) })
	opener, open := rd.DecodeRuneBefore(start)
	before := rd.getCharBefore(rd.skipCharsBackward(open, isBlank))
	isWholeInput := isLineEnd(before) || isOneOf(before, `=(;>{"`) || rd.hasSuffixAt(open, "echo ", "write-output ")
	return selectSpanIf(opener == quote && isWholeInput && !rd.IsStringBoundary(open), span{Start: start, End: end})
}

// findShellWord returns the argument that starts at i, without its quotes.
func (c *cursor) findShellWord(i int) span {
	if r, next := c.DecodeRuneAt(i); r == '"' || r == '\'' {
		if c.IsStringBoundary(i) || c.isClosingQuote(i) {
			return span{}
		}
		return span{Start: next, End: c.skipAtMost(next, func(r rune) bool { return !isQuote(r) && !isLineEnd(r) })}
	}
	return span{Start: i, End: c.skipAtMost(i, func(r rune) bool { return !isSpace(r) && !isQuote(r) && !isCJK(r) })}
}
