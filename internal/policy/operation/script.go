package operation

import "strings"

// A scriptScanner splits a shell script into simple commands, and searches each.
type scriptScanner struct {
	search *Search
	rest   string
	depth  int

	word     strings.Builder
	inWord   bool
	words    []string
	pipeline *pipeline
	heredocs []heredoc // whose bodies start on the next line

	expectsDelimiter bool // the next word follows <<
}

// A pipeline holds what its commands pass to each other.
type pipeline struct {
	reads  interpreters
	output []string // the arguments of echo or printf in the previous command
}

type heredoc struct {
	delimiter string
	pipeline  *pipeline
}

func (s *Search) searchScript(script string, depth int) {
	if s.chargeScan(len(script)) {
		s.searchScriptUntil(script, 0, depth)
	}
}

// searchScriptUntil searches script up to an unmatched closing character, or 0 for its end. It returns the rest.
func (s *Search) searchScriptUntil(script string, closing byte, depth int) string {
	if depth > maxShellDepth {
		s.err = errShellTooDeep
	}
	scanner := scriptScanner{search: s, rest: script, depth: depth, pipeline: &pipeline{}}
	for openParentheses := 0; scanner.rest != "" && s.err == nil; {
		c := scanner.readByte()
		if closing != 0 && c == closing && openParentheses == 0 {
			break
		}
		switch c {
		case '(':
			openParentheses++
		case ')':
			openParentheses = max(0, openParentheses-1)
		}
		scanner.scanUnquotedText(c)
	}
	scanner.endPipeline()
	return scanner.rest
}

func (s *scriptScanner) readByte() byte {
	c := s.rest[0]
	s.rest = s.rest[1:]
	return c
}

// skipPrefix removes prefix if rest starts with it.
func (s *scriptScanner) skipPrefix(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

func (s *scriptScanner) appendText(text string) {
	s.word.WriteString(text)
	s.inWord = true
}

func (s *scriptScanner) scanUnquotedText(c byte) {
	switch c {
	case ' ', '\t', '\r', '>':
		s.endWord()
	case '\n':
		s.endPipeline()
		s.scanHeredocs()
	case ';', '&', '(', ')':
		s.endPipeline()
	case '|':
		if s.skipPrefix("|") {
			s.endPipeline()
		} else {
			s.endCommand()
		}
	case '<':
		s.endWord()
		if !s.skipPrefix("<<") && s.skipPrefix("<") { // <<< is followed by a word, which stays an argument
			s.skipPrefix("-")
			s.expectsDelimiter = true
		}
	case '\'':
		var text string
		text, s.rest, _ = strings.Cut(s.rest, "'")
		s.appendText(text)
	case '"':
		s.scanDoubleQuoted()
	case '#':
		if s.inWord {
			s.appendText("#")
			return
		}
		comment, _, _ := strings.Cut(s.rest, "\n")
		s.rest = s.rest[len(comment):]
	default:
		s.scanExpandableText(c)
	}
}

func (s *scriptScanner) scanDoubleQuoted() {
	s.inWord = true
	for s.rest != "" && s.search.err == nil && !s.skipPrefix(`"`) {
		s.scanExpandableText(s.readByte())
	}
}

// scanExpandableText handles a character that means the same inside and outside double quotes.
func (s *scriptScanner) scanExpandableText(c byte) {
	switch {
	case c == '\\' && (s.skipPrefix("\n") || s.skipPrefix("\r\n")):
		return
	case c == '\\' && s.rest != "" && !isWordRune(rune(s.rest[0]), Tool): // before a letter, it is a Windows path
		c = s.readByte()
	case c == '`':
		s.rest = s.search.searchScriptUntil(s.rest, '`', s.depth+1)
		c = '$'
	case c == '$' && s.skipPrefix("(("): // arithmetic, in which << starts no here-document
		_, s.rest, _ = strings.Cut(s.rest, "))")
	case c == '$' && s.skipPrefix("("):
		s.rest = s.search.searchScriptUntil(s.rest, ')', s.depth+1)
	}
	s.word.WriteByte(c)
	s.inWord = true
}

func (s *scriptScanner) endWord() {
	switch {
	case !s.inWord:
		return
	case !s.expectsDelimiter:
		s.words = s.search.appendWord(s.words, s.word.String())
	case len(s.heredocs) == maxCommandWords:
		s.search.err = errTooManyWords
	default:
		s.heredocs = append(s.heredocs, heredoc{strings.TrimPrefix(s.word.String(), `\`), s.pipeline})
	}
	s.word.Reset()
	s.inWord, s.expectsDelimiter = false, false
}

func (s *scriptScanner) endCommand() {
	s.endWord()
	if len(s.words) == 0 {
		return
	}
	reads := s.search.searchCommand(s.words, s.depth)
	for _, text := range s.pipeline.output {
		s.search.searchInput(text, reads, s.depth)
	}
	s.pipeline.reads.shell = s.pipeline.reads.shell || reads.shell
	s.pipeline.reads.sql = s.pipeline.reads.sql || reads.sql
	s.pipeline.output = nil
	if s.words[0] == "echo" || s.words[0] == "printf" {
		s.pipeline.output = s.words[1:]
	}
	s.words = nil
}

func (s *scriptScanner) endPipeline() {
	s.endCommand()
	s.pipeline, s.expectsDelimiter = &pipeline{}, false
}

// scanHeredocs consumes the bodies of the last line's here-documents. A body is data unless its pipeline runs it.
func (s *scriptScanner) scanHeredocs() {
	for _, document := range s.heredocs {
		bodyLength, delimiterLength := 0, 0
		for line := range strings.Lines(s.rest) {
			if strings.TrimSpace(line) == document.delimiter {
				delimiterLength = len(line)
				break
			}
			bodyLength += len(line)
		}
		s.search.searchInput(s.rest[:bodyLength], document.pipeline.reads, s.depth)
		s.rest = s.rest[bodyLength+delimiterLength:]
	}
	s.heredocs = nil
}
