package rawjson

import "iter"

// Kind is the type of a value.
type Kind uint8

// The kinds of value. Missing is the kind of the zero Value.
const (
	Missing Kind = iota
	Null
	Bool
	Number
	String
	Array
	Object
)

var kindByFirstByte = [256]Kind{
	'n': Null, 't': Bool, 'f': Bool, '"': String, '[': Array, '{': Object, '-': Number,
	'0': Number, '1': Number, '2': Number, '3': Number, '4': Number,
	'5': Number, '6': Number, '7': Number, '8': Number, '9': Number,
}

// A Value refers to one node of a parsed text. The zero Value has the kind Missing and supports all reads, so
// lookups can be chained without checks. Values are comparable.
//
// Reads return the text as it was parsed, except that they skip removed values. Concurrent reads are safe while
// there is no edit.
type Value struct {
	doc   *document
	index uint32
}

func (v Value) getNode() *node { return &v.doc.nodes[v.index] }

// Exists reports whether v is not missing.
func (v Value) Exists() bool { return v.doc != nil }

// Kind returns the type of v.
func (v Value) Kind() Kind {
	if v.doc == nil {
		return Missing
	}
	return kindByFirstByte[v.doc.src[v.getNode().start]]
}

// Raw returns v as it is written in the source, which the caller must not change.
func (v Value) Raw() []byte {
	if v.doc == nil {
		return nil
	}
	n := v.getNode()
	return v.doc.src[n.start:n.end:n.end]
}

// HasEscapes reports whether v is a string that is written with escapes.
func (v Value) HasEscapes() bool { return v.doc != nil && v.getNode().link&escapedFlag != 0 }

// Text returns the decoded text of a string, and nil for any other kind.
// It points into the source unless v.HasEscapes().
func (v Value) Text() []byte {
	if v.Kind() != String {
		return nil
	}
	if v.HasEscapes() {
		return AppendUnescaped(nil, v.getContent())
	}
	return v.getContent()
}

// getContent returns the source between the quotes of the string v.
func (v Value) getContent() []byte {
	n := v.getNode()
	return v.doc.src[n.start+1 : n.end-1 : n.end-1]
}

// Str returns the decoded text of a string, and "" for any other kind.
func (v Value) Str() string { return string(v.Text()) }

// EqualsString reports whether v is the string s.
func (v Value) EqualsString(s string) bool { return v.Kind() == String && string(v.Text()) == s }

// Get returns the value at a path of object keys. Of duplicate keys the last one applies, as in JavaScript, Python
// and Go.
func (v Value) Get(path ...string) Value {
	for _, name := range path {
		v = v.getMember(name)
	}
	return v
}

// getMember compares keys without a call, which would move the loop's variables from registers to the stack.
func (v Value) getMember(name string) (found Value) {
	if v.Kind() != Object {
		return found
	}
	nodes, src := v.doc.nodes, v.doc.src
	for i, end := v.index+1, nodes[v.index].link&nextMask; i < end; {
		key, link := &nodes[i], nodes[i+1].link
		if key.link&escapedFlag != 0 {
			return v.getMemberByDecodedKey(name)
		}
		if int(key.end-key.start) == len(name)+len(`""`) && link&removedFlag == 0 && hasTextAt(src, int(key.start)+1, name) {
			found = Value{v.doc, i + 1}
		}
		i = link & nextMask
	}
	return found
}

// hasTextAt reports whether text is at offset in src, which must be long enough.
func hasTextAt(src []byte, offset int, text string) bool {
	for i := range len(text) {
		if src[offset+i] != text[i] {
			return false
		}
	}
	return true
}

func (v Value) getMemberByDecodedKey(name string) (found Value) {
	for key, value := range v.Members() {
		if key.EqualsString(name) {
			found = value
		}
	}
	return found
}

// Members yields the keys and values of an object, and nothing for any other kind.
func (v Value) Members() iter.Seq2[Value, Value] {
	return func(yield func(key, value Value) bool) {
		if v.Kind() != Object {
			return
		}
		nodes := v.doc.nodes
		for i, end := v.index+1, nodes[v.index].link&nextMask; i < end; i = nodes[i+1].link & nextMask {
			if nodes[i+1].link&removedFlag == 0 && !yield(Value{v.doc, i}, Value{v.doc, i + 1}) {
				return
			}
		}
	}
}

// Elements yields the values of an array, and nothing for any other kind.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v.Kind() != Array {
			return
		}
		nodes := v.doc.nodes
		for i, end := v.index+1, nodes[v.index].link&nextMask; i < end; i = nodes[i].link & nextMask {
			if nodes[i].link&removedFlag == 0 && !yield(Value{v.doc, i}) {
				return
			}
		}
	}
}

// A NamedElement is an element of an array, and its member that holds a name.
type NamedElement struct {
	Value, Name Value
	Text        []byte // Name.Text()
}

// NamedElements yields the elements of an array that have a string at key, in batches that reuse buf, which must not
// be empty. For a long array that is faster than Elements, Get and Text.
func (v Value) NamedElements(key string, buf []NamedElement) iter.Seq[[]NamedElement] {
	return func(yield func([]NamedElement) bool) {
		if v.Kind() != Array {
			return
		}
		for i, end := v.index+1, v.getNode().link&nextMask; i < end; {
			var count int
			if count, i = v.doc.readNamedElements(key, buf, i, end); count > 0 && !yield(buf[:count]) {
				return
			}
		}
	}
}

// readNamedElements fills buf from the siblings between the node indexes i and end, and returns where it stopped.
func (d *document) readNamedElements(key string, buf []NamedElement, i, end uint32) (count int, next uint32) {
	for ; i < end && count < len(buf); i = d.nodes[i].link & nextMask {
		name := Value{d, i}.getMember(key)
		if name.Kind() != String || d.nodes[i].link&removedFlag != 0 {
			continue
		}
		element := &buf[count]
		element.Value, element.Name, element.Text = Value{d, i}, name, name.getContent()
		if name.HasEscapes() {
			element.Text = name.Text()
		}
		count++
	}
	return count, i
}

// All yields v and every key and value inside it, removed or not, in document order.
func (v Value) All() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v.doc == nil {
			return
		}
		for i, end := v.index, v.getNode().link&nextMask; i < end; i++ {
			if !yield(Value{v.doc, i}) {
				return
			}
		}
	}
}

// LongStrings yields the strings among All that have at least minSize bytes in the source.
func (v Value) LongStrings(minSize int) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v.doc == nil {
			return
		}
		for i, n := range v.doc.nodes[v.index : v.getNode().link&nextMask] {
			if int(n.end-n.start) >= minSize && v.doc.src[n.start] == '"' && !yield(Value{v.doc, v.index + uint32(i)}) {
				return
			}
		}
	}
}

// IndexMemory returns the number of bytes that the index of v's text occupies. v must exist.
func (v Value) IndexMemory() int { return cap(v.doc.nodes) * nodeSize }

// Offset returns where v starts in the source. v must exist.
func (v Value) Offset() int { return int(v.getNode().start) }
