package config

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Validator checks, and may complete, a struct once its fields are decoded.
// It runs for an absent section too, unless that is held by a pointer.
// It does not run for a section that has an error in one of its keys.
type Validator interface{ Validate() error }

// A CrossChecker checks a section against the finished configuration.
type CrossChecker interface{ CrossCheck(c *Config) error }

// An Enum is a string type with a fixed set of values, written in any letter case.
type Enum interface{ Choices() []string }

// DecodeFile reads a YAML file of another kind into the struct, slice or map that v
// points to, by the rules of the configuration, but leaves ${NAME} as it is.
// A json.RawMessage takes any YAML value.
func DecodeFile[T any](path string, data []byte, v *T) error {
	return (&decoder{file: path}).decodeDocument(data, v)
}

// A decoder continues after an error, so that one run reports every key that is wrong.
type decoder struct {
	file           string
	expand         bool
	fields         map[reflect.Type]map[string]reflect.StructField
	remainingSteps int
	depth          int
	files          []string // paths read so far
	crossCheckers  []CrossChecker
	errors         ErrorList
}

// These limits bound the expansion of nested and recursive aliases.
const (
	maxSteps = 1_000_000
	maxDepth = 200
)

func (d *decoder) decodeDocument(data []byte, v any) error {
	root, err := ParseYAML(d.file, data)
	if root == nil || err != nil {
		return err
	}
	d.remainingSteps = maxSteps + len(data)
	d.fields = map[reflect.Type]map[string]reflect.StructField{}
	d.decodeValue(Pos{File: d.file, Line: 1}, "the file", root, reflect.ValueOf(v).Elem())
	return d.errors.Join()
}

func (d *decoder) getPosition(node *yaml.Node) Pos { return Pos{File: d.file, Line: node.Line} }

// enterLevel counts a level of nesting until the function that it returns is called.
func (d *decoder) enterLevel() func() {
	d.depth++
	return func() { d.depth-- }
}

// resolveAlias returns the target of an alias node, or node itself. It returns nil for null, and after maxSteps or
// maxDepth is exceeded.
func (d *decoder) resolveAlias(node *yaml.Node) *yaml.Node {
	if d.remainingSteps < 0 {
		return nil
	}
	target := node
	if node.Kind == yaml.AliasNode {
		target = node.Alias
	}
	d.remainingSteps -= max(1, len(target.Content)/2)
	if d.remainingSteps < 0 || d.depth > maxDepth {
		d.remainingSteps = -1
		d.errors.Add(d.getPosition(node).Errorf(
			"the file expands by over %d values or past %d levels; look for an alias inside its own anchor",
			maxSteps, maxDepth))
		return nil
	}
	if isNull(target) {
		return nil
	}
	return target
}

// decodeValue decodes node, the value of the key name, into v.
func (d *decoder) decodeValue(at Pos, name string, node *yaml.Node, v reflect.Value) {
	if v.Type() == reflect.TypeFor[json.RawMessage]() {
		v.SetBytes(d.appendJSON(nil, node))
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		d.decodeValue(at, name, node, v.Elem())
		return
	}
	node = d.resolveAlias(node)
	isText := v.Addr().Type().Implements(textType)
	switch {
	case d.remainingSteps < 0:
		d.errors.count++ // reported once, but no enclosing section is complete
	case v.Kind() == reflect.Struct && !isText:
		d.decodeSection(at, name, node, v)
	case node == nil && v.Kind() == reflect.Map:
	case node == nil:
		// An empty condition or list could widen a rule.
		d.errors.Add(at.Errorf("%s has no value; give it one or remove it", name))
	case v.Kind() == reflect.Map:
		d.decodeMap(at, name, node, v)
	case v.Kind() == reflect.Slice && !isText:
		d.decodeList(at, name, node, v)
	case node.Kind != yaml.ScalarNode:
		d.errors.Add(at.Errorf("%s takes a single value, not a list or keys", name))
	case node.Style == 0 && strings.TrimSpace(node.Value) != node.Value:
		d.errors.Add(at.Errorf("%s: the value starts or ends with a space that is not a plain one; "+
			"type it again, or put the value in quotes", name))
	default:
		d.decodeScalar(at, name, node.Value, v)
	}
}

func (d *decoder) decodeList(at Pos, name string, node *yaml.Node, v reflect.Value) {
	items := []*yaml.Node{node}
	isList := node.Kind == yaml.SequenceNode
	if isList {
		items = node.Content
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		if isList {
			at = d.getPosition(item)
		}
		d.decodeValue(at, "an item of "+name, item, v.Index(i))
	}
}

type mappingEntry struct {
	key   string
	at    Pos
	value *yaml.Node
}

// listEntries returns a mapping's keys, with those that "<<" merges in and it does not override.
func (d *decoder) listEntries(at Pos, name string, node *yaml.Node) []mappingEntry {
	if node == nil {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		d.errors.Add(at.Errorf(`%s takes keys with values, each on an indented line as "key: value"`, name))
		return nil
	}
	defer d.enterLevel()()
	var own, merged []mappingEntry
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		at := d.getPosition(key)
		switch {
		case key.Kind != yaml.ScalarNode:
			d.errors.Add(at.Errorf("a key of %s is not a plain text; put it in quotes", name))
			continue
		case lines[key.Value] != 0:
			d.errors.Add(at.Errorf("the key %q is also on line %d; join the two", key.Value, lines[key.Value]))
			continue
		case key.Tag == "!!merge":
			merged = d.listEntries(at, "<<", d.resolveAlias(value))
		default:
			own = append(own, mappingEntry{key.Value, at, value})
		}
		lines[key.Value] = at.Line
	}
	return append(own, slices.DeleteFunc(merged, func(e mappingEntry) bool { return lines[e.key] != 0 })...)
}

func (d *decoder) decodeMap(at Pos, name string, node *yaml.Node, v reflect.Value) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range d.listEntries(at, name, node) {
		key, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		d.decodeScalar(e.at, "a key of "+name, e.key, key)
		if v.MapIndex(key).IsValid() {
			d.errors.Add(e.at.Errorf("the key %q of %s is equal to an earlier key; join the two", e.key, name))
		}
		d.decodeValue(e.at, e.key, e.value, item)
		v.SetMapIndex(key, item)
	}
}

func (d *decoder) decodeSection(at Pos, name string, node *yaml.Node, v reflect.Value) {
	errorCount := d.errors.count
	fields := d.fields[v.Type()]
	if fields == nil {
		fields = indexFieldsByKey(v.Type())
		d.fields[v.Type()] = fields
	}
	at.keys = map[string]int{}
	for _, e := range d.listEntries(at, name, node) {
		field, isKnown := fields[e.key]
		switch {
		case isKnown:
			at.keys[e.key] = e.at.Line
			d.decodeValue(e.at, e.key, e.value, v.FieldByIndex(field.Index))
		case d.errors.truncated:
			d.errors.count++ // it would not be shown, so no hint is computed
		default:
			d.errors.Add(e.at.Errorf("unknown key %q in %s; %s", e.key, name, suggestKey(v.Type(), e.key)))
		}
	}
	if d.errors.count == errorCount {
		d.completeSection(at, v)
	}
}

// indexFieldsByKey returns the fields of a struct, and of those that it embeds, that have a key.
func indexFieldsByKey(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if key := field.Tag.Get("yaml"); key != "" && key != "-" {
			fields[key] = field
		}
	}
	return fields
}

// completeSection sets the position and the defaults of a struct, and validates it.
// An embedded struct shares the keys of the one around it.
func (d *decoder) completeSection(at Pos, v reflect.Value) {
	errorCount := d.errors.count
	for field, value := range v.Fields() {
		key := field.Tag.Get("yaml")
		fallback, hasDefault := field.Tag.Lookup("default")
		switch {
		case field.Type == reflect.TypeFor[Pos]():
			value.Set(reflect.ValueOf(at))
		case field.Anonymous:
			d.completeSection(at, value)
		case key == "" || key == "-" || at.Has(key):
		case hasDefault:
			d.decodeScalar(at, key, fallback, value)
		case value.Kind() == reflect.Struct && !value.Addr().Type().Implements(textType):
			d.completeSection(Pos{File: at.File, Line: at.Line}, value)
		}
	}
	if c, ok := reflect.TypeAssert[CrossChecker](v.Addr()); ok {
		d.crossCheckers = append(d.crossCheckers, c)
	}
	if validator, ok := reflect.TypeAssert[Validator](v.Addr()); ok && d.errors.count == errorCount {
		d.errors.Add(at.wrapError(validator.Validate()))
	}
}

var textType = reflect.TypeFor[encoding.TextUnmarshaler]()
