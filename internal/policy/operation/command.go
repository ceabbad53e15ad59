package operation

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A call that exceeds one of these bounds is not searched to its end, which is an error.
const (
	maxShellDepth   = 16     // of substitutions and of shells that start shells
	maxCommandWords = 50_000 // of one command
)

// maxWrapperWords bounds how far after a wrapper, such as sudo, the program is looked for.
const maxWrapperWords = 32

var (
	errShellTooDeep = fmt.Errorf("a shell command is nested more than %d levels deep", maxShellDepth)
	errTooManyWords = fmt.Errorf("a shell command has more than %d words", maxCommandWords)
)

var (
	reservedWords = newWordSet("if then elif else while until do ! {")
	// wrappers run a program that a later word names.
	wrappers = newWordSet("sudo doas env xargs nohup time timeout nice ionice stdbuf command exec busybox watch " +
		"parallel find docker podman kubectl npx wsl")
	// shells run a later word, or their standard input, as a script.
	shells     = newWordSet("sh bash zsh dash ksh ash fish eval ssh su cmd powershell pwsh")
	sqlClients = newWordSet("psql mysql mariadb sqlite3 sqlcmd duckdb clickhouse-client snowsql bq")
	// textPrograms take the names of programs as data, as in "sudo grep -r rm" and "xargs git rm -r".
	textPrograms = newWordSet("echo printf grep rg git man which cat ls")

	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
	// optionPrefix precedes the SQL in -eSQL and --command=SQL.
	optionPrefix = regexp.MustCompile(`^(--[\w-]+=|-[A-Za-z])`)
)

// interpreters says how a command interprets its arguments and its standard input.
type interpreters struct{ shell, sql bool }

func (s *Search) appendWord(words []string, word string) []string {
	if len(words) == maxCommandWords {
		s.err = errTooManyWords
		return words
	}
	return append(words, word)
}

// searchCommand searches the words of one simple command.
func (s *Search) searchCommand(words []string, depth int) (reads interpreters) {
	for len(words) > 0 && (reservedWords[words[0]] || assignment.MatchString(words[0])) {
		words = words[1:]
	}
	for i, word := range words[:min(len(words), maxWrapperWords)] {
		program := getProgramName(word)
		if program == "kubectl" && slices.Contains(words[i+1:], "can-i") {
			break // it only queries a permission
		}
		for k := range s.matcher.shell {
			if candidate := &s.matcher.shell[k]; candidate.matchesCommand(program, words[i+1:]) {
				s.reportKeyword(candidate)
			}
		}
		reads.shell = reads.shell || shells[program]
		reads.sql = reads.sql || sqlClients[program]
		if textPrograms[program] || i == 0 && !wrappers[program] && !shells[program] {
			break
		}
	}
	for _, word := range words {
		if reads.sql && isOption(word) {
			word = word[len(optionPrefix.FindString(word)):]
		}
		if strings.ContainsAny(word, " \t\n") {
			s.searchInput(word, reads, depth)
		}
	}
	return reads
}

// searchInput searches an argument, or the standard input, of a command that interprets it.
func (s *Search) searchInput(text string, reads interpreters, depth int) {
	if reads.sql {
		s.searchSQLText(text, sqlOrOther)
	}
	if reads.shell {
		s.searchScript(text, depth+1)
	}
}

// getProgramName returns the base name of a program in lower case, without ".exe".
func getProgramName(word string) string {
	return strings.TrimSuffix(strings.ToLower(word[strings.LastIndexAny(word, `/\`)+1:]), ".exe")
}

// matchesCommand reports whether the first word of k is program, and each other word is among arguments.
func (k *keyword) matchesCommand(program string, arguments []string) bool {
	if !k.words[0].matches(program) {
		return false
	}
	for _, word := range k.words[1:] {
		if !slices.ContainsFunc(arguments, word.matchesArgument) {
			return false
		}
	}
	return true
}

// maxOptionGroup is the length of the longest group of one-letter options, with its dash.
const maxOptionGroup = 6

// matchesArgument finds a one-letter option in its own letter case, also in a group such as -rf.
func (p wordPattern) matchesArgument(argument string) bool {
	if len(p.text) != 2 || !isOption(p.text) {
		return p.matches(strings.ToLower(argument))
	}
	letters, isShort := strings.CutPrefix(argument, "-")
	isGroup := isShort && !isOption(letters) && len(argument) <= maxOptionGroup
	return isGroup && !strings.EqualFold(letters, "force") && strings.Contains(letters, p.text[1:])
}
