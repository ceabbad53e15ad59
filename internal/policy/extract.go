package policy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/open-policy-agent/opa/v1/util"

	"mcp-guardian/internal/policy/keyword"
	"mcp-guardian/internal/policy/operation"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/source"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A factExtractor computes the facts that require scanning params: keywords, SQL and findings.
type factExtractor struct {
	paramsMatcher    *keyword.Matcher   // keywords searched in all of params; nil if there are none
	operations       *operation.Matcher // keywords with match sql, shell or tool; nil if there are none
	argumentSearches []argumentSearch
	sqlArguments     map[string][]rules.SQLArgument
	detectorGroups   map[string]string // the group of each DLP detector

	// See KeywordsDigest and SQLDigest.
	keywordsDigest, sqlDigest string
}

type argumentSearch struct {
	path    []string
	matcher *keyword.Matcher
}

func (e *factExtractor) prepareMatchers(set *source.CompiledPolicy) error {
	settings := &set.Settings
	e.sqlArguments, e.detectorGroups = settings.SQL, set.Detectors
	e.keywordsDigest, e.sqlDigest = computeShortDigest(settings.Keywords), computeShortDigest(settings.SQL)
	for _, k := range settings.Keywords {
		if err := e.addKeyword(k); err != nil {
			return err
		}
	}
	if e.operations != nil { // operation keywords are also searched in the declared SQL arguments
		e.keywordsDigest = computeShortDigest([]string{e.keywordsDigest, e.sqlDigest})
	}
	return nil
}

// KeywordsDigest returns a digest that is equal for policies that extract the same keywords from every request.
func (e *factExtractor) KeywordsDigest() string { return e.keywordsDigest }

// SQLDigest returns a digest that is equal for policies that extract the same SQL facts from every request.
func (e *factExtractor) SQLDigest() string { return e.sqlDigest }

// HasSQLArguments reports whether server declares an argument that contains SQL.
func (e *factExtractor) HasSQLArguments(server string) bool { return e.sqlArguments[server] != nil }

func (e *factExtractor) addKeyword(k rules.Keyword) error {
	if k.Operation == "" {
		return e.getMatcher(k.Argument).AddKeyword(k.Name(), k.Text, k.Substring)
	}
	if e.operations == nil {
		e.operations = &operation.Matcher{}
	}
	return e.operations.AddKeyword(k.Name(), k.Text, k.Operation)
}

func computeShortDigest[T any](value T) string {
	sum := sha256.Sum256(util.MustMarshalJSON(value))
	return hex.EncodeToString(sum[:8])
}

func (e *factExtractor) getMatcher(path []string) *keyword.Matcher {
	if path == nil {
		if e.paramsMatcher == nil {
			e.paramsMatcher = keyword.NewMatcher()
		}
		return e.paramsMatcher
	}
	for _, search := range e.argumentSearches {
		if slices.Equal(search.path, path) {
			return search.matcher
		}
	}
	e.argumentSearches = append(e.argumentSearches, argumentSearch{path, keyword.NewMatcher()})
	return e.argumentSearches[len(e.argumentSearches)-1].matcher
}

// ExtractKeywords returns the sorted names of the keywords in r's params, and caches them in r.
// If the search is incomplete, it sets r.Err.
func (e *factExtractor) ExtractKeywords(r *Request) []string {
	if r.hasKeywords {
		return r.keywords
	}
	search := keyword.NewSearch()
	if e.paramsMatcher != nil {
		searchParams(search, e.paramsMatcher, r.params)
	}
	for _, s := range e.argumentSearches {
		visitPath(r.params.Get("arguments"), s.path, func(v rawjson.Value) { search.ScanValue(s.matcher, v) })
	}
	found, err := search.Finish()
	if err != nil {
		r.err = err
	}
	r.keywords, r.hasKeywords = e.findOperations(r, found), true
	return r.keywords
}

// hasKeywordInText reports whether text, which is decoded, has a keyword that is searched in all of params.
func (e *factExtractor) hasKeywordInText(text []byte) bool {
	if e.paramsMatcher == nil {
		return false
	}
	search := keyword.NewSearch()
	search.ScanText(e.paramsMatcher, text)
	found, _ := search.Finish() // only embedded JSON can fail
	return found != nil
}

// hasKeywordInName reports whether ExtractKeywords finds a keyword that is searched in all of params, or fails, for a
// request that holds only name, a JSON string.
func (e *factExtractor) hasKeywordInName(name rawjson.Value) bool {
	if e.paramsMatcher == nil {
		return false
	}
	search := keyword.NewSearch()
	search.ScanValue(e.paramsMatcher, name)
	found, err := search.Finish()
	return found != nil || err != nil
}

// hasOperationInName reports whether e.operations finds a keyword, or fails, for a call of tool without arguments.
func (e *factExtractor) hasOperationInName(tool string) bool {
	found, err := e.operations.SearchCall(tool, rawjson.Value{}).Finish()
	return len(found) > 0 || err != nil
}

// searchParams searches params for the keywords of m. It skips the fields that the protocol or the server generates.
func searchParams(search *keyword.Search, m *keyword.Matcher, params rawjson.Value) {
	for key, value := range params.Members() {
		switch string(key.Text()) {
		case "cursor", "requestState", "taskId":
			if value.Kind() == rawjson.String {
				continue
			}
		case "_meta":
			for key, value := range value.Members() {
				if !mcp.IsProtocolMetaKey(key.Str()) {
					search.ScanValue(m, key)
					search.ScanValue(m, value)
				}
			}
			if value.Kind() == rawjson.Object {
				continue
			}
		case "name", "arguments", "uri":
			search.ScanValue(m, value)
			continue
		}
		search.ScanValue(m, key)
		search.ScanValue(m, value)
	}
}

// visitPath calls visit for each value at path below v, descending into arrays. Like guardian.match, it reports the
// path as ambiguous if an intermediate value is not an object or a key differs only in letter case.
func visitPath(v rawjson.Value, path []string, visit func(rawjson.Value)) (isAmbiguous bool) {
	if v.Kind() != rawjson.Object {
		return v.Exists()
	}
	for key, value := range v.Members() {
		switch {
		case !key.EqualsString(path[0]):
			isAmbiguous = isAmbiguous || bytes.Equal(foldCase(key.Text()), foldCase([]byte(path[0])))
		case len(path) == 1:
			visit(value)
		case value.Kind() == rawjson.Array:
			for item := range value.Elements() {
				isAmbiguous = visitPath(item, path[1:], visit) || isAmbiguous
			}
		default:
			isAmbiguous = visitPath(value, path[1:], visit) || isAmbiguous
		}
	}
	return isAmbiguous
}

func foldCase(text []byte) []byte { return bytes.ToLower(bytes.ToUpper(text)) }

func (e *factExtractor) extractSQL(r *Request) *sql.Facts {
	if r.sql != nil {
		return r.sql
	}
	r.sql = &sql.Facts{}
	if r.target.kind != FactTool {
		return r.sql
	}
	arguments, named, found := r.params.Get("arguments"), false, false
	if arguments.Kind() == rawjson.Null {
		arguments = rawjson.Value{}
	}
	for _, a := range e.sqlArguments[r.server] {
		if a.Tools != nil && !rules.MatchesAnyPattern(a.Tools, r.target.name) {
			continue
		}
		named = named || a.Tools != nil
		if visitPath(arguments, a.Argument, func(v rawjson.Value) { found = true; readSQL(r.sql, a.Dialect, v) }) {
			r.sql.MarkUnreadable()
		}
	}
	if named && !found {
		r.sql.MarkUnreadable() // the tool is declared to run SQL, but the declared argument is missing
	}
	return r.sql
}

func readSQL(facts *sql.Facts, dialect sql.Dialect, v rawjson.Value) {
	switch v.Kind() {
	case rawjson.String:
		facts.Read(dialect, v.Str())
	case rawjson.Array:
		for item := range v.Elements() {
			readSQL(facts, dialect, item)
		}
	default:
		facts.MarkUnreadable()
	}
}

func (e *factExtractor) listFindingNames(r *Request) []string {
	var names []string
	for _, finding := range r.findings {
		names = append(names, finding.Detector)
		if group := e.detectorGroups[finding.Detector]; group != "" {
			names = append(names, group)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
