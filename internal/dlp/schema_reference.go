package dlp

import (
	"bytes"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mcp-guardian/internal/protocol/rawjson"
)

// A schemaChanges records the edits of one output schema that change the JSON pointers into it.
type schemaChanges struct {
	wrapped map[rawjson.Value]bool // schemas that became the first branch of an anyOf
	renamed map[rawjson.Value]bool // the values of oneOf keys that became anyOf

	children map[rawjson.Value]map[string]rawjson.Value // by pointer segment; keeps the look-ups linear
}

// relaxRoot makes an output schema accept placeholders, and keeps its references valid.
func (l schemaRelaxer) relaxRoot(root rawjson.Value) {
	if bytes.Contains(root.Raw(), []byte(`"$ref"`)) {
		l.changes = schemaChanges{
			wrapped: map[rawjson.Value]bool{}, renamed: map[rawjson.Value]bool{},
			children: map[rawjson.Value]map[string]rawjson.Value{},
		}
	}
	l.relaxSubschemas(root)
	// An object schema keeps its type at the root, as clients require. No placeholder replaces an object.
	if !root.Get("type").EqualsString("object") && l.rejectsPlaceholder(root) {
		prefix := anyOf
		if dialect := root.Get("$schema"); dialect.Exists() {
			prefix = slices.Concat([]byte(`{"$schema":`), dialect.Raw(), []byte(","), anyOf[1:])
			dialect.Remove()
		}
		l.wrapSchema(root, prefix)
	}
	if len(l.changes.wrapped)+len(l.changes.renamed) > 0 {
		l.changes.updateReferences(root, root)
	}
}

// updateReferences rewrites each local $ref in v. base is the schema that such a reference is relative to.
func (c *schemaChanges) updateReferences(v, base rawjson.Value) {
	if hasOwnBase(v) {
		base = v
	}
	for item := range v.Elements() {
		c.updateReferences(item, base)
	}
	for key, value := range v.Members() {
		if key.EqualsString("$ref") && bytes.HasPrefix(value.Text(), []byte("#/")) {
			if pointer := c.translatePointer(base, value.Str()); !value.EqualsString(pointer) {
				value.Replace(rawjson.Quote(pointer))
			}
		}
		c.updateReferences(value, base)
	}
}

func hasOwnBase(schema rawjson.Value) bool {
	id := schema.Get("$id").Text()
	return len(id) > 0 && id[0] != '#'
}

var pointerUnescaper = strings.NewReplacer("~1", "/", "~0", "~")

// translatePointer returns the fragment that addresses in the edited schema what pointer addresses in base.
func (c *schemaChanges) translatePointer(base rawjson.Value, pointer string) string {
	segments, node := []string{"#"}, base
	for segment := range strings.SplitSeq(pointer[len("#/"):], "/") {
		if c.wrapped[node] && (node != base || !c.getChild(base, "$id").Exists()) {
			segments = append(segments, "anyOf", "0")
		}
		name, err := url.PathUnescape(segment)
		node = c.getChild(node, pointerUnescaper.Replace(name))
		if err != nil || !node.Exists() {
			return pointer
		}
		if c.renamed[node] {
			segment = "anyOf"
		}
		segments = append(segments, segment)
	}
	return strings.Join(segments, "/")
}

func (c *schemaChanges) getChild(parent rawjson.Value, name string) rawjson.Value {
	children := c.children[parent]
	if children == nil {
		children = map[string]rawjson.Value{}
		for key, value := range parent.Members() {
			children[key.Str()] = value
		}
		for item := range parent.Elements() {
			children[strconv.Itoa(len(children))] = item
		}
		c.children[parent] = children
	}
	return children[name]
}
