package policy

import (
	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/protocol/rawjson"
)

// A FactSet is a bit set of the fields of input.
type FactSet uint32

// The fields of input. To add one, define its bit here, its entry in inputFields or userFields, and its property in
// policies/schema/input.json. If it can differ between two calls of one user to one tool, add it to perCallFacts, so
// that list filtering treats it as unknown. maxInputFields must cover the new entry.
const (
	FactServer FactSet = 1 << iota
	FactMethod
	FactParams
	FactTool
	FactPrompt
	FactResource
	FactArguments
	FactKeywords
	FactFindings
	FactSQL
	FactLabels
	FactPin
	FactUserID
	FactRoles
	FactScopes
	FactClaims
	FactClient
	FactAnnotations
	FactResponse

	allFacts     = ^FactSet(0)
	userFacts    = FactUserID | FactRoles | FactScopes | FactClaims
	callerFacts  = userFacts | FactClient
	perCallFacts = FactParams | FactArguments | FactKeywords | FactFindings | FactSQL | FactLabels
)

// An inputField defines how one fact is computed. If compute returns nil, the key is omitted.
type inputField struct {
	FactSet
	key     *ast.Term
	compute func(*Stage, *Request, FactSet) *ast.Term
}

var inputFields = []inputField{
	{FactServer, newStringTerm("server"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringTerm(r.server)
	}},
	{FactMethod, newStringTerm("method"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringTerm(r.method)
	}},
	{FactParams, newStringTerm("params"), func(s *Stage, r *Request, selected FactSet) *ast.Term {
		return r.buildParamsTerm(s.selectArguments(selected))
	}},
	{FactTool, newStringTerm("tool"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return r.target.toTerm(FactTool)
	}},
	{FactPrompt, newStringTerm("prompt"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return r.target.toTerm(FactPrompt)
	}},
	{FactResource, newStringTerm("resource"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return r.target.toTerm(FactResource)
	}},
	{FactArguments, newStringTerm("arguments"), func(s *Stage, r *Request, selected FactSet) *ast.Term {
		return r.getArgumentsTerm(s.selectArguments(selected))
	}},
	{FactKeywords, newStringTerm("keywords"), func(s *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringArrayTerm(s.ExtractKeywords(r))
	}},
	{FactFindings, newStringTerm("findings"), func(s *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringArrayTerm(s.listFindingNames(r))
	}},
	{FactSQL, newStringTerm("sql"), func(s *Stage, r *Request, selected FactSet) *ast.Term {
		return newSQLTerm(s.extractSQL(r), s.selectSQLFields(selected))
	}},
	{FactLabels, newStringTerm("labels"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringArrayTerm(r.Labels)
	}},
	{FactPin, newStringTerm("pin"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		if r.Pin == "" {
			return nil
		}
		return newStringTerm(string(r.Pin))
	}},
	{FactClient, newStringTerm("client"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringTerm(r.user.ClientID)
	}},
	{FactAnnotations, newStringTerm("annotations"), func(s *Stage, r *Request, _ FactSet) *ast.Term {
		return s.getAnnotationsTerm(r)
	}},
	{FactResponse, newStringTerm("response"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return r.response.toTerm()
	}},
	{userFacts, newStringTerm("user"), func(s *Stage, r *Request, selected FactSet) *ast.Term {
		return s.buildObject(userFields, r, selected)
	}},
}

var userFields = []inputField{
	{FactUserID, newStringTerm("id"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringTerm(r.user.ID)
	}},
	{FactRoles, newStringTerm("roles"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringArrayTerm(r.user.Roles)
	}},
	{FactScopes, newStringTerm("scopes"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		return newStringArrayTerm(r.user.Scopes)
	}},
	{FactClaims, newStringTerm("claims"), func(_ *Stage, r *Request, _ FactSet) *ast.Term {
		claims, _ := rawjson.Parse(r.user.Claims, rawjson.Limits{}) // the anonymous user has no claims
		return convertObject(claims)
	}},
}

// InputRefs returns the reference below input, such as input.user.id, of each fact in set.
func (set FactSet) InputRefs() (refs []*ast.Term) {
	for _, f := range inputFields {
		if f.FactSet&set != 0 && f.FactSet != userFacts {
			refs = append(refs, ast.RefTerm(ast.InputRootDocument, f.key))
		}
	}
	for _, f := range userFields {
		if f.FactSet&set != 0 {
			refs = append(refs, ast.RefTerm(ast.InputRootDocument, newStringTerm("user"), f.key))
		}
	}
	return refs
}

// InputDependencies lists the facts and built-ins that a policy's decision can depend on.
type InputDependencies struct {
	Facts            FactSet
	arguments        argumentSelection
	sqlFields        sqlFieldSet
	Clock            bool // a rule calls time.now_ns
	Nondeterministic bool // a rule calls a network or random-number built-in
}

func findDependencies(rules []*ast.Rule) (r InputDependencies) {
	visitor := ast.NewGenericVisitor(func(node any) bool {
		ref, ok := node.(ast.Ref)
		switch {
		case !ok:
		case ref.HasPrefix(ast.InputRootRef):
			facts := findReachableFacts(ref[1:], inputFields, allFacts)
			r.Facts |= facts
			if facts == FactSQL {
				r.sqlFields |= findReachableSQLFields(ref[2:])
			}
		case ref.HasPrefix(ast.DefaultRootRef):
		default:
			if builtin := ast.BuiltinMap[ref.String()]; builtin == ast.NowNanos {
				r.Clock = true
			} else if builtin != nil && builtin.Nondeterministic {
				r.Nondeterministic = true
			}
		}
		return false
	})
	for _, rule := range rules {
		visitor.Walk(rule)
		r.arguments.addRule(rule)
	}
	return r
}

// findReachableFacts returns the facts that path can reference in an object with fields. It returns all unless path
// starts with the key of a field.
func findReachableFacts(path ast.Ref, fields []inputField, all FactSet) FactSet {
	for _, f := range fields {
		if len(path) > 0 && path[0].Equal(f.key) {
			if f.FactSet == userFacts {
				return findReachableFacts(path[1:], userFields, userFacts)
			}
			return f.FactSet
		}
	}
	return all
}

// getAnnotationsTerm returns the annotations that the lock file has for r's tool. Those that a server sends are not
// used, because it can change them after a review.
func (s *Stage) getAnnotationsTerm(r *Request) *ast.Term {
	if s.lock == nil || r.target.kind != FactTool {
		return ast.InternedEmptyObject
	}
	definition, _ := rawjson.Parse(s.lock.Servers[r.server][r.target.name], rawjson.Limits{}) // missing for a new tool
	return convertObject(definition.Get("annotations"))
}

func (t requestTarget) toTerm(kind FactSet) *ast.Term {
	if t.kind != kind {
		return nil
	}
	return newStringTerm(t.name)
}

// getArgumentsTerm converts the selected arguments, once for each selection.
func (r *Request) getArgumentsTerm(selection *argumentSelection) *ast.Term {
	if r.arguments == nil || r.selection != selection {
		r.arguments, r.selection = selection.convertArguments(r.params.Get("arguments")), selection
	}
	return r.arguments
}

func (r *Request) buildParamsTerm(selection *argumentSelection) *ast.Term {
	var items [][2]*ast.Term
	for key, value := range r.params.Members() {
		if key.EqualsString("arguments") && value.Kind() == rawjson.Object {
			items = append(items, ast.Item(convertValue(key), r.getArgumentsTerm(selection)))
		} else {
			items = append(items, ast.Item(convertValue(key), convertValue(value)))
		}
	}
	return ast.ObjectTerm(items...)
}
