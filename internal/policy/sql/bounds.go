package sql

// Past these bounds SQL is Unreadable.
const (
	maxTextSize   = 1 << 20 // bytes
	maxTokens     = 100_000
	maxNesting    = 200       // parentheses and brackets
	maxPathTokens = 10_000    // tokens since the last comma, summed over the enclosing parentheses; bounds recursion
	maxSteps      = 1_000_000 // nodes converted and names resolved for one text
	maxFunctions  = 1000
	maxTables     = 1000
	maxColumns    = 10_000
	maxNameLength = 256 // bytes of a function, table or column fact

	nameBytesPerStep = 32 // bytes of a name that the resolver may compare or format in one step

	// The parsers backtrack. They may read each token reparseFactor times on average, and reparseAllowance more tokens.
	reparseFactor    = 8
	reparseAllowance = 250_000
)

// EstimateMemory returns the approximate peak bytes that reading size bytes of SQL allocates.
func EstimateMemory(size int) int { return 128 * min(size, 2*maxTokens) }

var timeUnits = newSet("MICROSECOND SECOND MINUTE HOUR DAY WEEK MONTH QUARTER YEAR")

// A tokenGroup is the state of checkBounds inside one pair of parentheses.
type tokenGroup struct {
	weight, itemWeight int // how often a parser may read a token: in the group, and in its current list item
	pathStart          int // the path length at the start of the group
}

// checkBounds sets the depth of each token. It reports whether parentheses are balanced and the parser's stack depth
// and worst-case time are within bounds.
//
// The PostgreSQL and MySQL parsers try "(SELECT" as a query and then as an expression, so their time is exponential in
// the nesting of subqueries. Each failed attempt also computes a position from the start of the text.
func checkBounds(dialect Dialect, tokens []token) bool {
	backtracks := dialect == Postgres || dialect == MySQL
	outer := make([]tokenGroup, 0, 8)
	group := tokenGroup{weight: 1, itemWeight: 1}
	pathLength, work, maxWork := 0, 0, reparseFactor*len(tokens)+reparseAllowance
	runWeight := 0 // the weight before the current run of opening parentheses
	for i := range tokens {
		t := &tokens[i]
		t.depth = int16(len(outer)) //nolint:gosec // at most maxNesting
		pathLength++
		switch {
		case t.isSymbol('(') || t.isSymbol('['):
			if i == 0 || !tokens[i-1].isSymbol('(') {
				runWeight = group.itemWeight
			}
			weight := group.itemWeight
			if backtracks && isQueryAhead(tokens[i+1:]) {
				weight += runWeight
				work += (weight - 2) * int(t.start) / 512
			} else if dialect == MySQL && i > 0 && tokens[i-1].isWord("JSON_VALUE") {
				weight *= 2
			}
			outer, group = append(outer, group), tokenGroup{weight, weight, pathLength}
		case t.isSymbol(')') || t.isSymbol(']'):
			if len(outer) == 0 {
				return false
			}
			pathLength, t.depth = group.pathStart, t.depth-1
			outer, group = outer[:len(outer)-1], outer[len(outer)-1]
		case t.isSymbol(',') || t.isSymbol(';'):
			pathLength, group.itemWeight = group.pathStart, group.weight
		case dialect == MySQL && isOpenInterval(tokens, i):
			group.itemWeight *= 3
		}
		work += group.itemWeight
		if len(outer) > maxNesting || pathLength > maxPathTokens || work > maxWork {
			return false
		}
	}
	return len(outer) == 0
}

// isQueryAhead reports whether tokens start with a query, after any opening parentheses.
func isQueryAhead(tokens []token) bool {
	for _, t := range tokens[:min(len(tokens), maxNesting+1)] {
		if !t.isSymbol('(') {
			return t.isWord("SELECT") || t.isWord("WITH") || t.isWord("VALUES") || t.isWord("TABLE")
		}
	}
	return false
}

// isOpenInterval reports whether tokens[index] is an INTERVAL whose operand is more than one token. The MySQL parser
// may read such an operand three times.
func isOpenInterval(tokens []token, index int) bool {
	if !tokens[index].isWord("INTERVAL") {
		return false
	}
	operand := getToken(tokens, index+1)
	return operand.kind == tokenSymbol || operand.isWord("INTERVAL") || operand.isWord("NOT") ||
		operand.isWord("BINARY") || operand.isWord("CASE") || !timeUnits[getKeyword(tokens, index+2)]
}
