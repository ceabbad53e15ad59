package policy

import (
	"cmp"
	"errors"
	"fmt"
	"iter"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/policy/sql"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A Request is the subject of one policy evaluation. It is not safe for concurrent use.
type Request struct {
	server, method string
	user           *chain.User
	params         rawjson.Value
	target         requestTarget
	findings       []chain.Finding
	chain.Facts

	response       *ResponseFacts // nil until the call has run
	recordedClaims []byte         // in a replay, a JSON object of the claims that the record determines

	// Facts extracted from params, cached on first use.
	keywords    []string
	hasKeywords bool
	sql         *sql.Facts
	arguments   *ast.Term
	selection   *argumentSelection // the selection that arguments was converted with
	err         error              // the error that left a fact incomplete
}

// A requestTarget is the tool, prompt or resource that a request addresses.
type requestTarget struct {
	kind FactSet // FactTool, FactPrompt, FactResource, or 0 for none
	name string
}

// NewRequest returns the request for a message with method and params from user to server.
func NewRequest(
	server, method string, user *chain.User, params rawjson.Value, findings []chain.Finding, facts chain.Facts,
) *Request {
	r := &Request{server: server, method: method, user: user, findings: findings, Facts: facts}
	r.setParams(params)
	return r
}

func newCallRequest(call *chain.Call) *Request {
	return NewRequest(call.Server, call.Method, call.User, call.Message.Params, call.Scan.Request, call.Facts)
}

// Method returns the JSON-RPC method, or "" if the method or the target's name exceeds maxNameLength.
func (r *Request) Method() string { return r.method }

// Err returns the error that left a fact of r incomplete, or nil.
func (r *Request) Err() error { return r.err }

// TargetKind returns FactTool, FactPrompt or FactResource, or 0 if r has no target.
func (r *Request) TargetKind() FactSet { return r.target.kind }

// SetTargetName overrides the tool name, prompt name or resource URI that was read from params.
func (r *Request) SetTargetName(name string) { r.target.name = name }

// SetKeywords sets input.keywords, so that params is not searched.
func (r *Request) SetKeywords(keywords []string) { r.keywords, r.hasKeywords = keywords, true }

// SetRecordedClaims sets the claims that rewrites read, as a JSON object. A rewrite that reads another claim makes the
// verdict's Action "".
func (r *Request) SetRecordedClaims(claims []byte) { r.recordedClaims = claims }

// cloneWithParams returns a request like r with other params for the same target.
func (r *Request) cloneWithParams(params rawjson.Value) *Request {
	return NewRequest(r.server, r.method, r.user, params, r.findings, r.Facts)
}

func (r *Request) setParams(params rawjson.Value) {
	r.params = params
	switch r.method {
	case mcp.CallTool:
		r.target = requestTarget{FactTool, params.Get("name").Str()}
	case mcp.GetPrompt:
		r.target = requestTarget{FactPrompt, params.Get("name").Str()}
	case mcp.ReadResource, mcp.Subscribe, mcp.GetSkill, mcp.ReadDirectory:
		r.target = requestTarget{FactResource, params.Get("uri").Str()}
	case mcp.Complete:
		if ref := params.Get("ref"); ref.Get("type").EqualsString("ref/resource") {
			r.target = requestTarget{FactResource, ref.Get("uri").Str()}
		} else {
			r.target = requestTarget{FactPrompt, ref.Get("name").Str()}
		}
	}
	if max(len(r.method), len(r.target.name)) > maxNameLength {
		r.method, r.target, r.err = "", requestTarget{}, errLongName
	}
}

// maxNameLength bounds a method, name or URI in bytes, because glob matching can take quadratic time.
const maxNameLength = 16 << 10

var (
	errLongName = errors.New("a method, name or URI is longer than 16 KiB")
	errNotURIs  = errors.New("resourceSubscriptions is not a list of strings")
)

// newAccessRequest returns a request without arguments in which r's user calls, gets or reads t on r's server.
func (r *Request) newAccessRequest(t requestTarget) *Request {
	access := &Request{server: r.server, user: r.user, Facts: r.Facts, method: mcp.ReadResource}
	key := "uri"
	switch t.kind {
	case FactTool:
		access.method, key = mcp.CallTool, "name"
	case FactPrompt:
		access.method, key = mcp.GetPrompt, "name"
	}
	params, _ := rawjson.Parse(fmt.Appendf(nil, `{%q:%s}`, key, rawjson.Quote(t.name)), rawjson.Limits{}) // always valid JSON
	access.setParams(params)
	return access
}

// Subrequests yields the requests that must all be allowed for r to be allowed: r itself, and a resources/read for
// each resource that r subscribes to or describes. A resource is yielded once for each form of its URI.
func (r *Request) Subrequests() iter.Seq[*Request] {
	return func(yield func(*Request) bool) {
		if !r.yieldURIForms(yield) {
			return
		}
		switch {
		case mcp.ImpliesRead(r.method):
			r.newAccessRequest(r.target).yieldURIForms(yield)
		case r.method == mcp.Listen:
			uris := r.params.Get("notifications", "resourceSubscriptions")
			if kind := uris.Kind(); kind != rawjson.Array && kind != rawjson.Missing && kind != rawjson.Null {
				yield(&Request{user: r.user, err: errNotURIs})
				return
			}
			for uri := range uris.Elements() {
				read := r.newAccessRequest(requestTarget{FactResource, uri.Str()})
				if uri.Kind() != rawjson.String {
					read.err = errNotURIs
				}
				if !read.yieldURIForms(yield) {
					return
				}
			}
		}
	}
}

// yieldURIForms yields a copy of r for each form of its resource URI (see rules.ListURIForms). It returns false if the
// iteration must stop.
func (r *Request) yieldURIForms(yield func(*Request) bool) bool {
	if r.target.kind != FactResource {
		return yield(r)
	}
	uris, err := rules.ListURIForms(r.target.name)
	r.err = cmp.Or(r.err, err)
	if !yield(r) || err != nil {
		return false
	}
	for _, uri := range uris[1:] {
		other := *r
		other.target.name = uri
		if !yield(&other) {
			return false
		}
	}
	return true
}
