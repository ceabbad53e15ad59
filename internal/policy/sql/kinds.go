package sql

import (
	"maps"
	"slices"
	"strings"
)

const (
	kindSelect     = "SELECT"
	kindSelectInto = "SELECT INTO"
	kindInsert     = "INSERT"
	kindUpdate     = "UPDATE"
	kindDelete     = "DELETE"
	kindMerge      = "MERGE"
	kindReplace    = "REPLACE"
	kindLock       = "LOCK"
)

var (
	// statementKeywords start a statement, and are its kind.
	statementKeywords = newSet(`ALTER ANALYZE ATTACH BEGIN CALL CHECK CHECKPOINT CLOSE CLUSTER COMMENT COMMIT COPY CREATE
		DEALLOCATE DECLARE DELETE DESCRIBE DETACH DISCARD DO DROP EXECUTE EXPLAIN FETCH FLUSH GRANT HANDLER IMPORT INSERT
		INSTALL KILL LISTEN LOAD LOCK MERGE MOVE NOTIFY OPTIMIZE PRAGMA PREPARE PURGE REASSIGN REFRESH REINDEX RELEASE
		RENAME REPAIR REPLACE RESET REVOKE ROLLBACK SAVEPOINT SELECT SET SHOW SHUTDOWN TRUNCATE UNINSTALL UNLISTEN UNLOCK
		UPDATE USE VACUUM`)
	synonyms = map[string]string{
		"WITH": kindSelect, "VALUES": kindSelect, "TABLE": kindSelect, "DESC": "DESCRIBE", "ANALYSE": "ANALYZE",
		"END": "COMMIT", "ABORT": "ROLLBACK", "EXEC": "EXECUTE",
	}
	// queryKinds are the statements that the common tree represents in full. The others are utility statements.
	queryKinds = newSet("SELECT INSERT UPDATE DELETE MERGE REPLACE")
	// nestedKinds count wherever they are a keyword in a utility statement, as in ALTER TABLE t DROP c.
	nestedKinds = newSet("SELECT INSERT UPDATE DELETE ALTER CREATE DROP GRANT REVOKE TRUNCATE EXECUTE CALL")
	// metadataKinds describe a table without reading its rows.
	metadataKinds = newSet("SHOW DESCRIBE EXPLAIN")
	// explicitKinds are the utility statements that use no table but those that they name.
	explicitKinds = newSet(`BEGIN COMMIT ROLLBACK SAVEPOINT RELEASE SHOW DESCRIBE TRUNCATE LOCK UNLOCK COPY DECLARE
		PREPARE CLOSE DEALLOCATE`)
	// rowReturningKinds are the utility statements that can return rows of a table, and take no limit.
	rowReturningKinds = newSet("CALL COPY EXECUTE FETCH HANDLER")
)

// ListStatementKinds returns every kind of statement, sorted.
func ListStatementKinds() []string {
	kinds := slices.AppendSeq([]string{kindSelectInto, Unreadable}, maps.Keys(statementKeywords))
	slices.Sort(kinds)
	return kinds
}

// getToken returns tokens[index], or a tokenEnd if index is out of range.
func getToken(tokens []token, index int) token {
	if index < 0 || index >= len(tokens) {
		return token{}
	}
	return tokens[index]
}

// getKeyword returns tokens[index] in upper case, or "" if it cannot be a keyword.
func getKeyword(tokens []token, index int) string {
	if !canBeKeyword(tokens, index) {
		return ""
	}
	return strings.Map(toUpperASCII, tokens[index].text)
}

func canBeKeyword(tokens []token, index int) bool {
	return getToken(tokens, index).kind == tokenWord && !getToken(tokens, index-1).isSymbol('.')
}

// maxKeywordLength is at least the length of each keyword in a nameSet.
const maxKeywordLength = 32

// hasKeyword reports whether s has getKeyword(tokens, index). It allocates nothing.
func (s nameSet) hasKeyword(tokens []token, index int) bool {
	if !canBeKeyword(tokens, index) || len(tokens[index].text) > maxKeywordLength {
		return false
	}
	var buffer [maxKeywordLength]byte
	keyword := append(buffer[:0], tokens[index].text...)
	for i, c := range keyword {
		keyword[i] = byte(toUpperASCII(rune(c))) //nolint:gosec // a byte maps to a byte
	}
	return s[string(keyword)]
}

// isKeyword reports whether tokens[index] is keyword and does not follow a dot.
func isKeyword(tokens []token, index int, keyword string) bool {
	return 0 <= index && index < len(tokens) && tokens[index].isWord(keyword) && canBeKeyword(tokens, index)
}

func lookupKind(keyword string) string {
	if statementKeywords[keyword] {
		return keyword
	}
	return synonyms[keyword]
}

// classifyStatement returns the kind of a statement's first keyword, or Unreadable. effective differs from it for an
// EXPLAIN, where it is the kind of the explained statement.
func classifyStatement(tokens []token) (kind, effective string) {
	index := 0
	for getToken(tokens, index).isSymbol('(') {
		index++
	}
	kind = lookupKind(getKeyword(tokens, index))
	switch {
	case isKeyword(tokens, index, "START") && isKeyword(tokens, index+1, "TRANSACTION"):
		kind = "BEGIN"
	case kind == "":
		kind = Unreadable
	case kind == "EXPLAIN" || kind == "DESCRIBE":
		for index++; index < len(tokens); index++ {
			if inner := lookupKind(getKeyword(tokens, index)); inner != "" && inner != "ANALYZE" {
				return kind, inner
			}
		}
		return kind, "DESCRIBE"
	}
	return kind, kind
}

// addNestedKinds adds the kinds whose keywords occur in tokens.
func (f *Facts) addNestedKinds(tokens []token) {
	for i := range tokens {
		if keyword := getKeyword(tokens, i); nestedKinds[keyword] {
			f.statements.addItem(keyword)
		}
	}
}

// addUnparsedKinds marks the SQL unreadable, and adds the kinds that its keywords suggest.
func (f *Facts) addUnparsedKinds(tokens []token) {
	f.MarkUnreadable()
	f.addNestedKinds(tokens)
	for i := range tokens {
		if kind := lookupKind(getKeyword(tokens, i)); kind != "" && (i == 0 || tokens[i-1].isSymbol(';')) {
			f.statements.addItem(kind)
		}
	}
}

// addUtilityFacts adds the facts of a utility statement that its syntax tree does not show.
func (f *Facts) addUtilityFacts(dialect Dialect, s *statement) {
	switch {
	case s.kind == "DO" && dialect == Postgres, (s.kind == "PREPARE" || s.kind == "EXECUTE") && dialect == MySQL:
		f.MarkUnreadable() // it runs a string
	case (s.kind == "COMMIT" || s.kind == "ROLLBACK") && isKeyword(s.tokens, 1, "PREPARED"):
		f.statements.addItem("PREPARE") // it ends another session's transaction
	case s.kind != "SHOW":
		f.addNestedKinds(s.tokens)
	}
	if !namesAllTables(s) {
		f.addUnknownTable()
	}
}

// namesAllTables reports whether the utility statement s affects no table but those in its syntax tree.
func namesAllTables(s *statement) bool {
	switch s.effectiveKind {
	case "CREATE", "ALTER", "DROP":
		for i := 1; i <= 3 && !isKeyword(s.tokens, i, "VIRTUAL"); i++ {
			if keyword := getKeyword(s.tokens, i); keyword == "TABLE" || keyword == "VIEW" || keyword == "INDEX" {
				return len(s.root.sources) > 0
			}
		}
		return false
	case "SET":
		return !slices.ContainsFunc(s.tokens, func(t token) bool {
			return t.isWord("SCHEMA") || strings.EqualFold(strings.Trim(t.text, `"`), "search_path")
		})
	}
	return explicitKinds[s.effectiveKind]
}
