package operation

import (
	"slices"
	"strings"

	"mcp-guardian/internal/protocol/rawjson"
)

// An argumentRole says how a tool interprets an argument.
type argumentRole uint8

const (
	roleData     argumentRole = iota
	roleSQL                   // SQL
	roleQuery                 // SQL, or the text of a search
	roleCommand               // a shell command, or one as a list of words; or SQL
	roleCode                  // as roleTerminal; or SQL
	roleTerminal              // a shell command if the tool drives a terminal
	roleAction                // selects what a multi-purpose tool does
)

// argumentRoles is keyed by an argument's name in lower case, without separators.
var argumentRoles = func() map[string]argumentRole {
	roles := map[string]argumentRole{}
	for role, names := range map[argumentRole]string{
		roleSQL: "sql sqls sqlquery querysql sqlstatement sqlstatements sqltext sqlscript sqlcommand rawsql " +
			"migrationsql ddl dml stmt",
		roleQuery:    "query queries querytext querystring statement statements cypher q",
		roleCommand:  "command commands cmd commandline commandstring shellcommand clicommand bashcommand script argv",
		roleCode:     "code",
		roleTerminal: "input text keys",
		roleAction:   "action operation method",
	} {
		for name := range strings.FieldsSeq(names) {
			roles[name] = role
		}
	}
	return roles
}()

// maxNameLength bounds the argument names and action values that are examined.
const maxNameLength = 64

// Words in the names of tools.
var (
	searchWords        = newWordSet("search find grep ask lookup")
	documentationWords = newWordSet("docs documentation")
	databaseWords      = newWordSet("sql db database postgres postgresql mysql mariadb sqlite mssql")
	terminalWords      = newWordSet("shell bash terminal process tmux ssh powershell")
	readingVerbs       = newWordSet("get list read describe show check preview search find undo cancel")
	editedObjects      = newWordSet("line lines text paragraph symbol breakpoint")
)

// SearchCall starts a search in the name and the arguments of a tool call.
func (m *Matcher) SearchCall(tool string, arguments rawjson.Value) *Search {
	s := &Search{matcher: m, remainingBytes: minScanBytes + maxScanFactor*len(arguments.Raw())}
	words := splitName(tool)
	isDocumentationTool := false
	for _, word := range words {
		isDocumentationTool = isDocumentationTool || documentationWords[word]
		s.isDatabaseTool = s.isDatabaseTool || databaseWords[word]
		s.isSearchTool = s.isSearchTool || searchWords[word]
		s.isTerminalTool = s.isTerminalTool || terminalWords[word]
	}
	s.isSearchTool = isDocumentationTool || s.isSearchTool && !s.isDatabaseTool
	s.isReadingTool = startsWithReadingVerb(words)
	s.searchName(words)
	s.searchArguments(arguments)
	return s
}

// splitName returns the words of a name in snake_case, kebab-case or camelCase, in lower case.
func splitName(name string) []string {
	words := make([]string, 0, 4)
	isUpper := func(i int) bool { return 'A' <= name[i] && name[i] <= 'Z' }
	isLower := func(i int) bool { return i < len(name) && 'a' <= name[i] && name[i] <= 'z' }
	start := 0
	for i := 0; i <= len(name); i++ {
		isSeparator := i == len(name) || !isWordRune(rune(name[i]), Tool)
		startsWord := !isSeparator && i > start && isUpper(i) && (!isUpper(i-1) || isLower(i+1))
		if (isSeparator || startsWord) && i > start {
			words = append(words, strings.ToLower(name[start:i]))
			start = i
		}
		if isSeparator {
			start = i + 1
		}
	}
	return words
}

// startsWithReadingVerb is true for list_delete_markers, and false for find_and_delete.
func startsWithReadingVerb(words []string) bool {
	return len(words) > 0 && readingVerbs[words[0]] && !slices.Contains(words, "and")
}

func (s *Search) searchName(words []string) {
	isReading := startsWithReadingVerb(words)
	for start := range words {
		for i := range s.matcher.tool {
			k := &s.matcher.tool[i]
			if !k.isPrefixOf(words[start:]) {
				continue
			}
			// A last word is the verb, as in list_delete. delete_lines edits a document.
			end := start + len(k.words)
			if end == len(words) || !isReading && !editedObjects[words[end]] {
				s.reportKeyword(k)
			}
		}
	}
}

// searchArguments visits the members of objects at any depth.
func (s *Search) searchArguments(v rawjson.Value) {
	for item := range v.Elements() {
		s.searchArguments(item)
	}
	var args rawjson.Value
	hasCommand := false
	for key, value := range v.Members() {
		if s.err != nil {
			return
		}
		switch role := getArgumentRole(key); role {
		case roleSQL:
			s.SearchSQL(value)
		case roleQuery:
			if !s.isSearchTool {
				visitStrings(value, func(text string) { s.searchSQLText(text, sqlOrProse) })
			}
		case roleCommand:
			if !hasCommand {
				args, hasCommand = v.Get("args"), true
			}
			visitStrings(value, s.searchCodeAsSQL)
			if s.chargeScan(len(args.Raw())) {
				s.searchCommandArgument(value, args)
			}
		case roleCode, roleTerminal:
			if role == roleCode {
				visitStrings(value, s.searchCodeAsSQL)
			}
			if s.isTerminalTool {
				visitStrings(value, func(text string) { s.searchScript(text, 0) })
			}
		case roleAction:
			s.searchAction(value)
		case roleData:
		}
		s.searchArguments(value)
	}
}

func getArgumentRole(key rawjson.Value) argumentRole {
	name := key.Text()
	if len(name) > maxNameLength {
		return roleData
	}
	normalized := make([]byte, 0, maxNameLength)
	for _, c := range name {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		if c != '_' && c != '-' {
			normalized = append(normalized, c)
		}
	}
	return argumentRoles[string(normalized)]
}

func (s *Search) searchAction(v rawjson.Value) {
	if s.isReadingTool || v.Kind() != rawjson.String || len(v.Raw()) > maxNameLength {
		return
	}
	if action := v.Str(); !strings.Contains(action, " ") {
		s.searchName(splitName(action))
	}
}

// SearchSQL searches a string, or a list of strings, that is known to be SQL.
func (s *Search) SearchSQL(v rawjson.Value) {
	visitStrings(v, func(text string) { s.searchSQLText(text, sqlOnly) })
}

// searchCommandArgument reads a string as a script. It reads a list both as scripts and as the words of one
// command, which continue in args.
func (s *Search) searchCommandArgument(command, args rawjson.Value) {
	var words []string
	appendWord := func(word string) { words = s.appendWord(words, word) }
	if command.Kind() == rawjson.String {
		script := command.Str()
		s.searchScript(script, 0)
		if args.Kind() == rawjson.String {
			s.searchScript(script+" "+args.Str(), 0)
		}
		if args.Kind() != rawjson.Array {
			return
		}
		for word := range strings.FieldsSeq(script) {
			appendWord(word)
		}
	} else {
		visitStrings(command, appendWord)
		// In a list of words, a later item is data, as in [git, commit, -m, "rm -rf is gone"].
		if len(words) > 0 && (strings.ContainsAny(words[0], " \t\n") || !slices.ContainsFunc(words, isOption)) {
			visitStrings(command, func(text string) { s.searchScript(text, 0) })
		}
	}
	visitStrings(args, appendWord)
	s.searchCommand(words, 0)
}

func isOption(word string) bool { return strings.HasPrefix(word, "-") }

// visitStrings calls visit for a string, or for each string of a list.
func visitStrings(v rawjson.Value, visit func(string)) {
	if v.Kind() == rawjson.String {
		visit(v.Str())
	}
	for item := range v.Elements() {
		visitStrings(item, visit)
	}
}
