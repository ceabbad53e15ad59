package match

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	// triggerLen is the most characters of a regular expression's trigger, and the most bytes that the prefilter
	// compares, of which the first precedes the trigger.
	triggerLen = 6
	// maxTriggers bounds the triggers of one pattern. Past it they get shorter.
	maxTriggers = 128
	// targetTriggerProbability is the match probability per byte below which the search for a rarer trigger stops.
	targetTriggerProbability = 1e-4
)

// A trigger is a run of characters, each from a set. Every match of a pattern holds one of its triggers.
type trigger []runeSet

// A Pattern is a compiled regular expression.
type Pattern struct {
	re             *regexp.Regexp
	dfa            *dfa // nil if the pattern runs on re
	literal        bool // it contains escape syntax, so the text is matched without decoding
	word           bool
	isRun          bool         // see NewRunPattern
	hasStartTest   bool         // see WithStartTest
	trie           *trieNode    // see NewKeywordPattern
	tail           *syntax.Prog // the part that starts with a trigger
	triggers       []trigger
	leadingClasses []bool        // by class, the characters that may stand before a trigger; nil if none do
	leadingBytes   *[1 << 8]bool // the bytes of those that are plain ASCII

	afterShortKeyword byteSet     // see NewKeywordPattern
	excludedPrefixes  [][]byteSet // see WithExcludedPrefixes
	afterWord         *byteSet    // see WithWordEnd; nil if any character may follow
}

var escapeSyntax = regexp.MustCompile(`\\\\|%[2-7]|&#|&quot`)

// Compile compiles a regular expression that does not match empty text. It finds
// what regexp.FindAll finds, in time that is linear in the text.
func Compile(expr string) (*Pattern, error) {
	re, err := regexp.Compile(expr)
	if err != nil {
		return nil, err
	}
	p := &Pattern{re: re}
	if p.literal = escapeSyntax.MatchString(expr) || strings.Map(foldToASCII, expr) != expr; p.literal {
		return p, nil
	}
	tree := mustParse(expr) // it has just compiled
	if p.dfa = newDFA(compileProgram(tree)); p.dfa != nil {
		p.chooseTriggers(tree)
	}
	return p, nil
}

// MustCompile is Compile for a built-in pattern, and panics on an error. If word is set, a match starts only where
// no letter or digit precedes; such a pattern must not be able to fail after reading far.
func MustCompile(expr string, word bool) *Pattern {
	p, err := Compile(expr)
	if err != nil || word && p.dfa == nil {
		panic("match: no automaton for " + expr)
	}
	p.word = word
	return p
}

// CompilePrefixTest returns a predicate that reports whether text, without decoding, starts with a match of the
// built-in expression expr. It is many times faster than package regexp.
func CompilePrefixTest(expr string) func(text []byte) bool {
	automaton := sync.OnceValue(func() *dfa { return newDFA(compileProgram(mustParse(expr))) })
	return func(text []byte) bool { return automaton().matchesPrefix(text) }
}

// WithWordEnd returns a copy of the regular expression p, for a Visitor that rejects each match that ends in a letter
// before an ASCII character for which endsWord is false. A PatternSet then omits most of those matches.
func (p *Pattern) WithWordEnd(endsWord func(after rune) bool) *Pattern {
	restricted := *p
	restricted.afterWord = new(newByteSet(func(r rune) bool { return r >= wildcardByte || endsWord(r) }))
	return &restricted
}

// WithPrefix returns a copy of p, for a Visitor that rejects each match unless the text there starts
// with a match of the built-in expression expr. A PatternSet then omits most of the others.
func (p *Pattern) WithPrefix(expr string) *Pattern {
	restricted := p.copyAnchored()
	restricted.tail = compileProgram(mustParse(expr))
	return &restricted
}

// WithExcludedPrefixes returns a copy of p, for a Visitor that rejects each match if the text there
// starts with a match of one of exprs. A PatternSet then omits most of those. Each expression is a sequence of at most
// prefixLen ASCII characters or classes.
func (p *Pattern) WithExcludedPrefixes(exprs ...string) *Pattern {
	restricted := p.copyAnchored()
	for _, expr := range exprs {
		var prefix []byteSet
		for _, in := range compileProgram(mustParse(expr)).Inst {
			if set := getInstructionRunes(&in); set != nil {
				prefix = append(prefix, newByteSet(func(r rune) bool { return r < wildcardByte && set.has(r) }))
			}
		}
		restricted.excludedPrefixes = append(restricted.excludedPrefixes, prefix)
	}
	return &restricted
}

// WithStartTest returns a copy of p, whose automaton runs only at the offsets that Visitor.MayStartAt accepts.
func (p *Pattern) WithStartTest() *Pattern {
	restricted := p.copyAnchored()
	restricted.hasStartTest = true
	return &restricted
}

// copyAnchored returns a copy of p for a restriction on the start of its matches. A PatternSet tests that at the
// trigger, so it panics if a match may start earlier.
func (p *Pattern) copyAnchored() Pattern {
	if p.leadingClasses != nil {
		panic("match: the triggers are not at the start of " + p.re.String())
	}
	return *p
}

func mustParse(expr string) *syntax.Regexp {
	tree, err := syntax.Parse(expr, syntax.Perl)
	if err != nil {
		panic(err)
	}
	return tree
}

// startsWord reports whether the pattern's triggers match only at the start of a word.
func (p *Pattern) startsWord() bool { return p.word && p.leadingClasses == nil }

// Regexp returns the pattern compiled by package regexp, or nil for a run or keyword pattern.
func (p *Pattern) Regexp() *regexp.Regexp { return p.re }

// FindMatchAt returns the match that starts at i, or an empty span. It is for patterns that start a word.
func (p *Pattern) FindMatchAt(t *Text, i int) Span {
	var end int
	if p.trie == nil {
		end, _, _ = p.dfa.findMatchAt(t, i)
	} else {
		end = p.findKeywordAt(t, i)
	}
	return Span{i, max(i, end)}
}

// FindGroup returns the span of a capture group within the match m, or m if the group did not participate.
func (p *Pattern) FindGroup(t *Text, m Span, group int) Span {
	found := p.re.FindSubmatchIndex(p.AppendDecoded(nil, t, m))
	if found == nil || found[2*group] < 0 {
		return m
	}
	return p.LocateDecoded(t, m.Start, Span{found[2*group], found[2*group+1]})
}

// AppendDecoded appends the text of m to dst, decoded as it is for matching p.
func (p *Pattern) AppendDecoded(dst []byte, t *Text, m Span) []byte {
	read := p.selectDecoder(t)
	for i := m.Start; i < m.End; {
		var r rune
		r, i = read(i)
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

// LocateDecoded converts a span of the result of AppendDecoded, for the text from offset start, to a span of t.
func (p *Pattern) LocateDecoded(t *Text, start int, decoded Span) Span {
	read := p.selectDecoder(t)
	return Span{advanceDecodedOffset(read, start, decoded.Start), advanceDecodedOffset(read, start, decoded.End)}
}

func (p *Pattern) selectDecoder(t *Text) func(int) (rune, int) {
	if p.literal {
		return t.decodeLiteralAt
	}
	return t.DecodeRuneAt
}

func compileProgram(parts ...*syntax.Regexp) *syntax.Prog {
	prog, _ := syntax.Compile((&syntax.Regexp{Op: syntax.OpConcat, Sub: parts}).Simplify()) // it never fails
	return prog
}

// chooseTriggers takes the triggers from the pattern's start or, if that is
// common text, from a later part, as from the @ of \w+@example\.com.
func (p *Pattern) chooseTriggers(tree *syntax.Regexp) {
	parts := flattenConcatenation(tree)
	p.triggers = extractTriggers(compileProgram(parts...))
	split := 0
	for k := 1; k < len(parts) && estimateTriggerProbability(p.triggers) > targetTriggerProbability; k++ {
		if later := extractTriggers(compileProgram(parts[k:]...)); estimateTriggerProbability(later) < estimateTriggerProbability(p.triggers)/10 {
			p.triggers, split = later, k
		}
	}
	if p.tail = compileProgram(parts[split:]...); split == 0 {
		return
	}
	p.leadingClasses = make([]bool, 1<<8)
	for _, in := range compileProgram(parts[:split]...).Inst {
		if len(in.Rune) == 0 {
			continue
		}
		for r, class := range p.dfa.ascii {
			p.leadingClasses[class] = p.leadingClasses[class] || in.MatchRune(rune(r))
		}
		for i, class := range p.dfa.classes {
			p.leadingClasses[class] = p.leadingClasses[class] || in.MatchRune(p.dfa.bounds[i])
		}
	}
	p.leadingBytes = new([1 << 8]bool)
	for b, class := range p.dfa.ascii {
		p.leadingBytes[b] = p.leadingClasses[class] && !mayStartEscape[b]
	}
}

// flattenConcatenation lists the parts that follow each other in re, also inside groups.
func flattenConcatenation(re *syntax.Regexp) (parts []*syntax.Regexp) {
	if re.Op != syntax.OpConcat && re.Op != syntax.OpCapture {
		return []*syntax.Regexp{re}
	}
	for _, sub := range re.Sub {
		parts = append(parts, flattenConcatenation(sub)...)
	}
	return parts
}

// extractTriggers lists the rune sequences with which a match of prog can begin.
func extractTriggers(prog *syntax.Prog) []trigger {
	type path struct {
		read trigger
		pc   uint32
		done bool
	}
	w := epsilonWalker{prog: prog, seen: make([]int, len(prog.Inst))}
	paths := []path{{pc: uint32(prog.Start)}}
	for depth := range triggerLen {
		var longer []path
		for _, p := range paths {
			ready := w.computeClosure([]uint32{p.pc}, allAssertions)
			if p.done || slices.ContainsFunc(ready, func(in *syntax.Inst) bool { return endsTrigger(in, depth) }) {
				longer = append(longer, path{p.read, p.pc, true})
				continue
			}
			for _, in := range ready {
				longer = append(longer, path{read: append(slices.Clip(p.read), getInstructionRunes(in)), pc: in.Out})
			}
		}
		if len(longer) > maxTriggers && depth > 0 {
			break
		}
		paths = longer
	}
	triggers := make([]trigger, len(paths))
	for i, p := range paths {
		triggers[i] = p.read
	}
	return triggers
}

// endsTrigger reports whether a trigger ends before the instruction in. Quotes and line ends are frequent and
// escaped in JSON, and each would have to be decoded.
func endsTrigger(in *syntax.Inst, depth int) bool {
	return in.Op == syntax.InstMatch || depth > 0 && slices.ContainsFunc([]rune("\"\n\t"), in.MatchRune)
}

// estimateTriggerProbability estimates how likely a position of ordinary text is to start one of the triggers.
func estimateTriggerProbability(triggers []trigger) (sum float64) {
	for _, tr := range triggers {
		sum += newTriggerPrefix(nil, tr, newFullByteSet()).estimateProbability()
	}
	return sum
}
