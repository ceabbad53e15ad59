package policy

import (
	"slices"

	"mcp-guardian/internal/policy/rules"
)

// findOperations adds to found, which is sorted, the keywords with match sql, shell or tool that a tool call holds.
func (e *factExtractor) findOperations(r *Request, found []string) []string {
	if e.operations == nil || r.target.kind != FactTool {
		return found
	}
	arguments := r.params.Get("arguments")
	search := e.operations.SearchCall(r.target.name, arguments)
	for _, declared := range e.sqlArguments[r.server] {
		if declared.Tools == nil || rules.MatchesAnyPattern(declared.Tools, r.target.name) {
			visitPath(arguments, declared.Argument, search.SearchSQL)
		}
	}
	names, err := search.Finish()
	if err != nil {
		r.err = err
	}
	found = append(found, names...)
	slices.Sort(found)
	return found
}
