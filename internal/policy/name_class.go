package policy

import (
	"bytes"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// A nameClassifier partitions the names of tools and prompts into classes that a policy cannot tell apart, so that
// filtering a list takes one evaluation for each class and not for each name.
type nameClassifier struct {
	literals map[string]bool // the strings that a name is compared with
	searches []*nameTest     // the tests that have a search function
	calls    []*nameTest     // the other tests
}

// A nameTest is a call of a boolean built-in whose operands are the name and constants.
type nameTest struct {
	builtin   topdown.BuiltinFunc
	operands  []*ast.Term
	nameIndex int // in operands

	// search, if set, is used in place of builtin, with constant as its second argument. It allocates nothing.
	search   func(name, constant []byte) bool
	constant []byte
	isPrefix bool // search fails unless the name starts with the first byte of constant
}

// appendSearchResult shifts the result of t.search for name into the lowest bit of class.
func (t *nameTest) appendSearchResult(class uint64, name []byte) uint64 {
	if t.isPrefix && len(name) > 0 && name[0] != t.constant[0] || !t.search(name, t.constant) {
		return class << 1
	}
	return class<<1 | 1
}

// substringSearches holds the equivalents of the built-ins that search a string for another.
var substringSearches = map[string]func(text, substring []byte) bool{
	ast.StartsWith.Name: bytes.HasPrefix, ast.EndsWith.Name: bytes.HasSuffix, ast.Contains.Name: bytes.Contains,
}

func newNameTest(operator string, operands []*ast.Term, nameIndex int) nameTest {
	test := nameTest{builtin: topdown.GetBuiltin(operator), operands: operands, nameIndex: nameIndex}
	if constant, isString := operands[1].Value.(ast.String); isString && nameIndex == 0 {
		test.search, test.constant = substringSearches[operator], []byte(constant)
		test.isPrefix = operator == ast.StartsWith.Name && constant != ""
	}
	return test
}

// maxNameTests is the number of bits in a class. More tests would also cost as much as an evaluation.
const maxNameTests = 64

// maxUncachedSearches is the number of substring searches that take about as long as a lookup in a visibilityCache.
const maxUncachedSearches = 4

var (
	comparisonBuiltins = []string{ast.Equality.Name, ast.Equal.Name, ast.NotEqual.Name, ast.Member.Name}
	// matchingBuiltins maps each built-in to its number of operands.
	matchingBuiltins = map[string]int{
		ast.StartsWith.Name: 2, ast.EndsWith.Name: 2, ast.Contains.Name: 2, ast.AnyPrefixMatch.Name: 2,
		ast.AnySuffixMatch.Name: 2, ast.RegexMatch.Name: 2, ast.GlobMatch.Name: 3,
	}
	nameRefs = (FactTool | FactPrompt).InputRefs()
	nameKey  = ast.StringTerm("name")
)

// newNameClassifier returns the classifier for compiled rules. It returns nil if a rule can read a name in any other
// way than comparing it with constants or passing it to one of matchingBuiltins.
func newNameClassifier(rules []*ast.Rule) *nameClassifier {
	literals, tests := map[string]bool{}, map[string]nameTest{}
	for _, rule := range rules {
		uses := nameUses{literals: literals, tests: tests, aliases: ast.NewVarSet()}
		if !uses.addRule(rule) || len(tests) > maxNameTests {
			return nil
		}
	}
	c := &nameClassifier{literals: literals}
	for _, test := range tests {
		if test.search != nil {
			c.searches = append(c.searches, &test)
		} else {
			c.calls = append(c.calls, &test)
		}
	}
	return c
}

// isSlowerThanCache reports whether running the tests takes longer than a lookup in a visibilityCache.
func (c *nameClassifier) isSlowerThanCache() bool {
	return len(c.calls) > 0 || len(c.searches) > maxUncachedSearches
}

// isLiteral reports whether a rule compares names with name, which is then in a class of its own.
func (c *nameClassifier) isLiteral(name []byte) bool {
	return len(c.literals) > 0 && c.literals[string(name)]
}

// A nameTester runs the tests of a nameClassifier. It holds what escapes to the built-ins, so that one list allocates
// that once. It is not safe for concurrent use.
type nameTester struct {
	classifier *nameClassifier
	name       ast.Term
	operands   []*ast.Term
	class      uint64
	addResult  func(*ast.Term) error // sets the lowest bit of class
}

func (c *nameClassifier) newTester() *nameTester {
	t := &nameTester{classifier: c}
	t.addResult = func(result *ast.Term) error {
		if result.Value == ast.Boolean(true) {
			t.class |= 1
		}
		return nil
	}
	return t
}

// classifyName returns the result of each test as one bit. ok is false if name is in a class of its own.
func (t *nameTester) classifyName(name []byte) (class uint64, ok bool) {
	c := t.classifier
	if c.isLiteral(name) {
		return 0, false
	}
	for _, test := range c.searches {
		class = test.appendSearchResult(class, name)
	}
	if len(c.calls) == 0 {
		return class, true
	}
	return t.callBuiltins(name, class)
}

// callBuiltins shifts the result of each of the classifier's calls into class. It returns false if one fails.
func (t *nameTester) callBuiltins(name []byte, class uint64) (uint64, bool) {
	t.name.Value, t.class = ast.String(name), class
	for _, test := range t.classifier.calls {
		t.class <<= 1
		t.operands = append(t.operands[:0], test.operands...)
		t.operands[test.nameIndex] = &t.name
		if test.builtin(topdown.BuiltinContext{Metrics: metrics.NoOp()}, t.operands, t.addResult) != nil {
			return 0, false
		}
	}
	return t.class, true
}

// nameUses collects what one compiled rule does with the name.
type nameUses struct {
	literals map[string]bool
	tests    map[string]nameTest // by the text of the call
	aliases  ast.VarSet          // the variables that are unified with the name

	// recognizedCount counts occurrences, because the compiler shares one *ast.Term between several.
	recognizedCount int
}

// addRule adds the comparisons and tests of rule, and reports whether those are all its uses of the name.
func (u *nameUses) addRule(rule *ast.Rule) (isComplete bool) {
	isComplete = true
	ast.WalkExprs(rule, func(expr *ast.Expr) bool {
		isComplete = isComplete && len(expr.With) == 0 // it can replace a built-in
		// The compiler rewrites f(input.tool) to: local = input.tool; f(local).
		if expr.IsEquality() && slices.ContainsFunc(nameRefs, expr.Operand(1).Equal) {
			if alias, isVar := expr.Operand(0).Value.(ast.Var); isVar {
				u.aliases.Add(alias)
				u.recognizedCount += 2
			}
		}
		return false
	})
	ast.WalkBodies(rule, func(body ast.Body) bool {
		for _, expr := range body {
			u.addCall(body, expr)
		}
		return false
	})
	occurrenceCount := 0
	countOccurrence := func(term *ast.Term) bool {
		if u.isName(term) || mayContainName(term) {
			occurrenceCount++
		}
		return false
	}
	ast.WalkTerms(rule, countOccurrence)
	ast.WalkTerms(rule.Head.Ref(), countOccurrence)
	return isComplete && occurrenceCount == u.recognizedCount
}

func (u *nameUses) isName(term *ast.Term) bool {
	alias, isVar := term.Value.(ast.Var)
	return isVar && u.aliases.Contains(alias) || slices.ContainsFunc(nameRefs, term.Equal)
}

// mayContainName reports whether term references a part of input that holds the name or is looked up by it.
func mayContainName(term *ast.Term) bool {
	ref, _ := term.Value.(ast.Ref)
	if !ref.HasPrefix(ast.InputRootRef) {
		return false
	}
	facts := findReachableFacts(ref[1:], inputFields, allFacts)
	if facts == FactParams {
		return len(ref) < 3 || !ast.IsScalar(ref[2].Value) || ref[2].Equal(nameKey)
	}
	return facts&(FactTool|FactPrompt|FactAnnotations) != 0
}

// addCall adds expr, which is in body, if it is a comparison or a test of the name.
func (u *nameUses) addCall(body ast.Body, expr *ast.Expr) {
	operands := expr.Operands()
	nameIndex := slices.IndexFunc(operands, u.isName)
	if nameIndex < 0 {
		return
	}
	operator := expr.Operator().String()
	isComparison := len(operands) == 2 && slices.Contains(comparisonBuiltins, operator)
	if !isComparison && len(operands) != matchingBuiltins[operator] {
		return
	}
	calls, isConstant := expandOperands(body, operands, nameIndex)
	if !isConstant {
		return
	}
	u.recognizedCount++
	for _, call := range calls {
		if !isComparison {
			u.tests[operator+ast.Args(call).String()] = newNameTest(operator, call, nameIndex)
			continue
		}
		ast.WalkTerms(call[1-nameIndex], func(term *ast.Term) bool {
			if literal, isString := term.Value.(ast.String); isString {
				u.literals[string(literal)] = true
			}
			return false
		})
	}
}

// expandOperands returns operands once for each constant value of the first, with a placeholder at nameIndex.
// isConstant is false if any other operand is not a constant.
func expandOperands(body ast.Body, operands []*ast.Term, nameIndex int) (calls [][]*ast.Term, isConstant bool) {
	operands = slices.Clone(operands)
	operands[nameIndex] = nameRefs[0]
	for i := 1; i < len(operands); i++ {
		if i != nameIndex && !ast.IsConstant(operands[i].Value) {
			return nil, false
		}
	}
	if nameIndex == 0 || ast.IsConstant(operands[0].Value) {
		return [][]*ast.Term{operands}, true
	}
	// The compiler rewrites "some pattern in {...}" to: local = {...}; pattern = local[_].
	element, _ := findUnifiedValue(body, operands[0]).(ast.Ref)
	if len(element) != 2 {
		return nil, false
	}
	patterns, isSet := findUnifiedValue(body, element[0]).(ast.Set)
	if !isSet || !ast.IsConstant(patterns) {
		return nil, false
	}
	for _, pattern := range patterns.Slice() {
		calls = append(calls, append([]*ast.Term{pattern}, operands[1:]...))
	}
	return calls, true
}

// findUnifiedValue returns the value that body unifies with term if that is a variable, and otherwise term's own.
func findUnifiedValue(body ast.Body, term *ast.Term) ast.Value {
	if _, isVar := term.Value.(ast.Var); isVar {
		for _, expr := range body {
			if expr.IsEquality() && !expr.Negated && expr.Operand(0).Equal(term) {
				return expr.Operand(1).Value
			}
		}
	}
	return term.Value
}
