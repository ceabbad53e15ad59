package policy

import (
	"errors"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// deferredFacts are the facts that are computed only when they are read. Computing one must be fast whatever the
// request, because it counts towards limits.policy-timeout, and must not set Request.err.
const deferredFacts = FactServer | FactMethod | FactTool | FactPrompt | FactResource | FactPin | FactClient |
	FactUserID | FactRoles | FactScopes

// maxInputFields bounds the lengths of inputFields and userFields.
const maxInputFields = 16

// A lazyObject is input, or input.user, before it is converted to an OPA object. A request for which the rule index
// selects no rule is decided without that conversion, and without the deferredFacts that the index does not test.
type lazyObject struct {
	stage              *Stage
	request            *Request
	fields             []inputField
	selected, computed FactSet
	values             [maxInputFields]*ast.Term // by index in fields
	term               *ast.Term
}

// BuildInput returns the input document of r with only the facts in selected.
func (s *Stage) BuildInput(r *Request, selected FactSet) *ast.Term {
	return s.buildObject(inputFields, r, selected)
}

func (s *Stage) buildObject(fields []inputField, r *Request, selected FactSet) *ast.Term {
	object := lazyObject{stage: s, request: r, fields: fields, selected: selected}
	return object.getTerm()
}

// newLazyInput returns the input of r's decision. It computes the facts other than deferredFacts, and so may set r.err.
func (s *Stage) newLazyInput(r *Request) *lazyObject {
	input := &lazyObject{stage: s, request: r, fields: inputFields, selected: s.dependencies.Facts}
	for i := range inputFields {
		if inputFields[i].FactSet&input.selected&^deferredFacts != 0 {
			input.getValue(i)
		}
	}
	return input
}

// wrapInput returns a lazyObject for an input that is already converted.
func wrapInput(term *ast.Term) *lazyObject { return &lazyObject{term: term} }

// getValue returns the value of o.fields[index], or nil if the object omits its key.
func (o *lazyObject) getValue(index int) *ast.Term {
	if f := &o.fields[index]; f.FactSet&o.selected&^o.computed != 0 {
		o.values[index] = f.compute(o.stage, o.request, o.selected)
		o.computed |= f.FactSet
	}
	return o.values[index]
}

// getTerm converts o, once.
func (o *lazyObject) getTerm() *ast.Term {
	if o.term == nil {
		items := make([][2]*ast.Term, 0, maxInputFields)
		for i := range o.fields {
			if value := o.getValue(i); value != nil {
				items = append(items, ast.Item(o.fields[i].key, value))
			}
		}
		o.term = ast.ObjectTerm(items...)
	}
	return o.term
}

// Resolve implements ast.ValueResolver for references to input.
func (o *lazyObject) Resolve(ref ast.Ref) (ast.Value, error) {
	if !ref.HasPrefix(ast.InputRootRef) {
		return nil, errNotInput
	}
	if len(ref) == 1 || o.term != nil {
		return findValue(o.getTerm(), ref[1:]), nil
	}
	index := slices.IndexFunc(o.fields, func(f inputField) bool { return f.key.Value == ref[1].Value })
	if index < 0 {
		return nil, nil
	}
	return findValue(o.getValue(index), ref[2:]), nil
}

var errNotInput = errors.New("the reference is not below input")

// findValue returns the value at path below term, or nil if that is undefined. term may be nil.
func findValue(term *ast.Term, path ast.Ref) ast.Value {
	if term == nil {
		return nil
	}
	value, err := term.Value.Find(path)
	if err != nil {
		return nil
	}
	return value
}
