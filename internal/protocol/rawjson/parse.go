// Package rawjson reads and edits JSON without decoding it.
//
// Parse validates a text in one pass and indexes the start and end offset of each value. Values are decoded on
// demand, and edits are spliced into the original bytes, so everything that is not edited is preserved byte for
// byte.
package rawjson

import (
	"cmp"
	"fmt"
	"slices"
)

// MaxSize is the size of the largest text that Parse can index.
const MaxSize = 1 << 30

// Limits bounds a parse. A zero field means no limit.
type Limits struct {
	Depth  int // levels of nesting
	Values int // values and keys in all
	Meter  Meter

	Workspace *Workspace // if nil, the document allocates its own memory
}

// A Meter accounts for the memory of an index as it grows. An error from Acquire ends the parse.
type Meter interface {
	Acquire(size int) error
	Release(size int)
}

// A SyntaxError gives the byte offset of invalid JSON. It never quotes the text.
type SyntaxError struct {
	Offset   int
	Expected string
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("invalid JSON at byte %d: expected %s", e.Offset, e.Expected)
}

// A LimitError reports a text that exceeds one of its Limits.
type LimitError struct {
	Limit int
	Unit  string
}

func (e *LimitError) Error() string { return fmt.Sprintf("more than %d %s", e.Limit, e.Unit) }

// A node locates one value or key. Nodes are stored in document order: the first child of node i is i+1, and the
// link of each child is the index of its next sibling.
type node struct {
	start, end uint32
	link       uint32 // index of the first node after this subtree, and the flags below
}

const nodeSize = 12 // in bytes

const (
	escapedFlag = 1 << 31 // a string that holds a backslash
	removedFlag = 1 << 30
	nextMask    = removedFlag - 1
)

type document struct {
	src         []byte
	nodes       []node
	edits       []edit
	texts       [][]byte // of the edits
	addedBytes  int      // the growth of the text by each edit that lengthens it, summed
	isUnsorted  bool     // edits is not in the order of compareEdits
	usesSpliced bool     // textBytes includes workspace.spliced

	textBytes int // the capacity of texts' elements, summed

	workspace *Workspace
}

// Parse indexes src, which must hold one JSON value, and keeps a reference to it.
// It accepts duplicate keys, lone surrogate escapes and invalid UTF-8, as the
// parsers of most servers do.
func Parse(src []byte, limits Limits) (Value, error) {
	if len(src) >= MaxSize {
		return Value{}, &LimitError{MaxSize, "bytes"}
	}
	limits.Depth, limits.Values = cmp.Or(limits.Depth, MaxSize), cmp.Or(limits.Values, MaxSize)
	p := parser{src: src, limits: limits, nodes: make([]node, min(len(src)/8+6, 32, limits.Values))}
	if err := p.parseDocument(); err != nil {
		return Value{}, err
	}
	nodes := limits.Workspace.dropExcessMemory(p.nodes[:p.nodeCount], len(src))
	return Value{doc: &document{src: src, nodes: nodes, workspace: limits.Workspace}}, nil
}

type parser struct {
	src    []byte
	nodes  []node // up to nodeCount; its length is the number that fits in the memory and in limits.Values
	limits Limits

	acquired int // bytes of nodes that limits.Meter has granted

	offset    int // of the next byte to read
	nodeCount int
	state     parserState
	open      uint32 // the index of the innermost open container
	closer    byte   // its closing bracket, or 0 at the top level
	depth     int
}

// A parserState says what the text must have at parser.offset.
type parserState uint8

const (
	expectsValue parserState = iota
	expectsKey
	expectsColon
	expectsSeparator // a comma, a closing bracket or the end of the text
)

// A stopReason says why indexTokens has returned.
type stopReason uint8

const (
	atDocumentEnd stopReason = iota
	atFullIndex
	atLongString // or one with an escape
	atOtherValue // a number, a literal or no valid value
	atDepthLimit
	atInvalidToken
)

var expectedTokens = [...]string{
	expectsValue: "a value", expectsKey: "a key in quotes", expectsColon: "a colon",
	expectsSeparator: "a comma or a closing bracket",
}

// parseDocument reads the text without recursion.
func (p *parser) parseDocument() (err error) {
	for err == nil {
		var reason stopReason
		p.offset, p.nodeCount, p.state, reason = p.indexTokens()
		switch reason {
		case atDocumentEnd:
			return checkEnd(p.src, p.offset)
		case atFullIndex:
			err = p.growIndex()
		case atLongString:
			err = p.parseString()
		case atOtherValue:
			err = p.parseLiteralOrNumber()
		case atDepthLimit:
			err = &LimitError{p.limits.Depth, "levels of nesting"}
		case atInvalidToken:
			err = &SyntaxError{p.offset, expectedTokens[p.state]}
		}
	}
	return err
}

// indexTokens reads punctuation and short strings, and returns the parser's position before anything else. It calls
// only functions that are inlined, since any other call would move its variables from registers to the stack.
//
// Until a container closes, its link is the index of its parent, and its end is the parent's closing bracket.
//
//nolint:gocyclo // a part that became a function would be too large to inline
func (p *parser) indexTokens() (i, count int, _ parserState, _ stopReason) {
	src, nodes := slices.Clip(p.src), p.nodes // without a separate capacity, src needs one register less
	i, count = p.offset, p.nodeCount
	var c byte
	var end int
	switch p.state {
	case expectsValue:
		goto value
	case expectsColon:
		goto colon
	case expectsSeparator:
		goto separator
	case expectsKey:
	}

key:
	for ; !hasByteAt(src, i, '"'); i++ {
		if !isSpace(getByteAt(src, i)) {
			return i, count, expectsKey, atInvalidToken
		}
	}
	if uint(count) >= uint(len(nodes)) {
		return i, count, expectsKey, atFullIndex
	}
	if end = skipShortString(src, i); !hasByteAt(src, end, '"') {
		return i, count, expectsKey, atLongString
	}
	nodes[count] = node{uint32(i), uint32(end + 1), uint32(count + 1)}
	i, count = end+1, count+1

colon:
	for ; !hasByteAt(src, i, ':'); i++ {
		if !isSpace(getByteAt(src, i)) {
			return i, count, expectsColon, atInvalidToken
		}
	}
	i++

value:
	if uint(count) >= uint(len(nodes)) {
		return i, count, expectsValue, atFullIndex
	}
	switch c = getByteAt(src, i); {
	case c == '"':
		if end = skipShortString(src, i); !hasByteAt(src, end, '"') {
			return i, count, expectsValue, atLongString
		}
		nodes[count] = node{uint32(i), uint32(end + 1), uint32(count + 1)}
		i, count = end+1, count+1
	case c == '{' || c == '[':
		if p.depth++; p.depth > p.limits.Depth {
			return i, count, expectsValue, atDepthLimit
		}
		nodes[count] = node{uint32(i), uint32(p.closer), p.open}
		p.open, p.closer, count = uint32(count), getClosingBracket(c), count+1
		if i = skipSpace(src, i+1); !hasByteAt(src, i, p.closer) {
			goto item
		}
	case isSpace(c):
		i++
		goto value
	default:
		return i, count, expectsValue, atOtherValue
	}

separator:
	for ; p.depth > 0; i++ {
		switch c = getByteAt(src, i); {
		case c == ',':
			i++
			goto item
		case c == p.closer:
			n := &nodes[p.open]
			p.open, p.closer = n.link, byte(n.end)
			n.end, n.link = uint32(i+1), uint32(count)
			p.depth--
		case !isSpace(c):
			return i, count, expectsSeparator, atInvalidToken
		}
	}
	return skipSpace(src, i), count, expectsSeparator, atDocumentEnd

item:
	if p.closer == '}' {
		goto key
	}
	goto value
}

// addScalar indexes the key or value from p.offset to end.
func (p *parser) addScalar(end int, flags uint32) {
	p.nodes[p.nodeCount] = node{uint32(p.offset), uint32(end), uint32(p.nodeCount+1) | flags}
	p.offset, p.nodeCount = end, p.nodeCount+1
	if p.state == expectsKey {
		p.state = expectsColon
	} else {
		p.state = expectsSeparator
	}
}

func checkEnd(src []byte, i int) error {
	if i < len(src) {
		return &SyntaxError{i, "the end of the text"}
	}
	return nil
}

func getClosingBracket(opener byte) byte { return opener + ']' - '[' } // '}'-'{' equals ']'-'['

// growIndex moves the nodes to a larger slice, whose memory it acquires first.
func (p *parser) growIndex() error {
	count := p.nodeCount
	if count >= p.limits.Values {
		return &LimitError{p.limits.Values, "JSON values"}
	}
	capacity := estimateCapacity(count, p.offset, len(p.src))
	capacity = min(capacity, count+(len(p.src)-p.offset)/2+4) // a node and its separator take two bytes
	capacity = min(max(capacity, count+count/64+2), p.limits.Values)
	if meter := p.limits.Meter; meter != nil {
		if err := meter.Acquire(capacity * nodeSize); err != nil {
			return err
		}
		defer meter.Release(p.acquired)
		p.acquired = capacity * nodeSize
	}
	p.nodes = append(p.limits.Workspace.allocateNodes(capacity), p.nodes...)[:capacity]
	return nil
}

// estimateCapacity extrapolates the item count of a text of size bytes from the count up to offset. That avoids the
// repeated reallocations of append for a long list.
func estimateCapacity(count, offset, size int) int {
	estimate := int(float64(count) * float64(size) / float64(offset+1) * 1.1)
	return max(min(estimate, max(count*64, 4096)), count+count/4, 16) // the sample may be denser than the rest
}

// growSlice returns a copy of items with the capacity that estimateCapacity gives.
func growSlice[T any](items []T, offset, size int) []T {
	return append(make([]T, 0, estimateCapacity(len(items), offset, size)), items...)
}

// getByteAt returns src[i], or 0 at the end of src.
func getByteAt(src []byte, i int) byte {
	if uint(i) < uint(len(src)) {
		return src[i]
	}
	return 0
}

func hasByteAt(src []byte, i int, c byte) bool { return uint(i) < uint(len(src)) && src[i] == c }

// skipSpace returns the offset of the first byte from i on that is not white space.
func skipSpace(src []byte, i int) int {
	for uint(i) < uint(len(src)) && isSpace(src[i]) {
		i++
	}
	return i
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

// parseLiteralOrNumber indexes the value at p.offset.
func (p *parser) parseLiteralOrNumber() error {
	var end int
	var isValid bool
	switch getByteAt(p.src, p.offset) {
	case 't':
		end, isValid = skipLiteral(p.src, p.offset, "true")
	case 'f':
		end, isValid = skipLiteral(p.src, p.offset, "false")
	case 'n':
		end, isValid = skipLiteral(p.src, p.offset, "null")
	default:
		end, isValid = skipNumber(p.src, p.offset)
	}
	if !isValid {
		return &SyntaxError{end, expectedTokens[expectsValue]}
	}
	p.addScalar(end, 0)
	return nil
}

// skipLiteral returns the offset after literal and true if it starts at i, and otherwise i and false.
func skipLiteral(src []byte, i int, literal string) (end int, found bool) {
	if end = i + len(literal); end <= len(src) && string(src[i:end]) == literal {
		return end, true
	}
	return i, false
}

// skipNumber returns the offset after the number that starts at i and true, or that of an invalid byte and false.
func skipNumber(src []byte, i int) (end int, isValid bool) {
	i, _ = skipLiteral(src, i, "-")
	if i, isValid = skipLiteral(src, i, "0"); !isValid {
		i, isValid = skipDigits(src, i)
	}
	if isValid && hasByteAt(src, i, '.') {
		i, isValid = skipDigits(src, i+1)
	}
	if c := getByteAt(src, i); isValid && (c == 'e' || c == 'E') {
		if sign := getByteAt(src, i+1); sign == '+' || sign == '-' {
			i++
		}
		return skipDigits(src, i+1)
	}
	return i, isValid
}

func skipDigits(src []byte, start int) (end int, found bool) {
	end = start
	for end < len(src) && src[end]-'0' <= 9 {
		end++
	}
	return end, end > start
}
