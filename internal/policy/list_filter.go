package policy

import (
	"context"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/policy/rules"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A listType describes an array in a result whose items can be hidden.
type listType struct {
	kind       FactSet
	nameKey    string // the key of an item's name or URI
	isTemplate bool   // the name is a URI template
}

// getListType returns the type of the array under key in a result. It cannot use the request's method, which is
// unknown on a resumed stream.
func getListType(key []byte) (listType, bool) {
	switch string(key) {
	case "tools":
		return listType{kind: FactTool, nameKey: "name"}, true
	case "prompts":
		return listType{kind: FactPrompt, nameKey: "name"}, true
	case "resources", "skills":
		return listType{kind: FactResource, nameKey: "uri"}, true
	case "resourceTemplates":
		return listType{kind: FactResource, nameKey: "uriTemplate", isTemplate: true}, true
	}
	return listType{}, false
}

// Reply implements chain.Interceptor. It removes the list items that the policy denies to the user for all arguments,
// and adds to a tool's result how its call was rewritten.
func (s *Stage) Reply(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) error {
	s.filterResult(ctx, call, msg)
	if s.requirements.Rewrites {
		return s.addRewriteNotice(ctx, call, msg)
	}
	return nil
}

func (s *Stage) filterResult(ctx context.Context, call *chain.Call, msg *jsonrpc.Message) {
	isUserSpecific, isFilterable := s.dependencies.Facts&callerFacts != 0, false
	for key, value := range msg.Result.Members() {
		if l, ok := getListType(key.Text()); ok {
			isFilterable = true
			isUserSpecific = s.filterList(ctx, call, l, value) || isUserSpecific || isPaginated(call, msg)
		}
		switch string(key.Text()) {
		case "contents":
			isFilterable = true
		case "skill":
			isFilterable = true
			isUserSpecific = s.filterSkillFiles(ctx, call, value) || isUserSpecific
		case "skills":
			for skill := range value.Elements() {
				isUserSpecific = s.filterSkillFiles(ctx, call, skill) || isUserSpecific
			}
		}
	}
	// A shared cache must not serve one user's result to another. Protocol revisions without these keys have no cache.
	if isFilterable && isUserSpecific && (msg.Result.Get("cacheScope").Exists() || msg.Result.Get("resultType").Exists()) {
		msg.Result.Set("cacheScope", []byte(`"private"`))
	}
}

// isPaginated reports whether a list result may be one of several pages. All pages
// must have one cacheScope, and any stage may filter or redact another page, so
// each page is private.
func isPaginated(call *chain.Call, msg *jsonrpc.Message) bool {
	return msg.Result.Get("nextCursor").Kind() == rawjson.String ||
		call.Resumed || call.Message != nil && call.Message.Params.Get("cursor").Kind() == rawjson.String
}

// filterSkillFiles removes the denied files from a skill's manifest.
func (s *Stage) filterSkillFiles(ctx context.Context, call *chain.Call, skill rawjson.Value) (removed bool) {
	return s.filterList(ctx, call, listType{kind: FactResource, nameKey: "uri"}, skill.Get("resources"))
}

func (s *Stage) filterList(ctx context.Context, call *chain.Call, l listType, items rawjson.Value) (removed bool) {
	caller := Request{server: call.Server, user: call.User}
	if call.Facts.Pinned && l.kind == FactTool {
		caller.Pin = chain.PinLocked // the pin stage checks the other tools with HidesTool
	}
	filter := s.newListFilter(&caller, l)
	var buf [listBatchSize]listItem
	for batch := range items.NamedElements(l.nameKey, buf[:]) {
		filter.filterBatch(ctx, batch)
	}
	return filter.hasRemoved
}

// findPerCallFacts returns the facts that differ between one caller's requests for target. input.sql is always empty
// unless server declares an SQL argument for target.
func (s *Stage) findPerCallFacts(server string, target requestTarget) FactSet {
	declaresSQL := func(a rules.SQLArgument) bool { return a.Tools == nil || rules.MatchesAnyPattern(a.Tools, target.name) }
	if target.kind == FactTool && slices.ContainsFunc(s.sqlArguments[server], declaresSQL) {
		return perCallFacts
	}
	return perCallFacts &^ FactSQL
}

// isItemHidden reports whether the policy denies caller the item name for all arguments. isComplete is false if the
// evaluation timed out; filterList then evaluates no more items.
func (s *Stage) isItemHidden(ctx context.Context, caller *Request, l listType, name string) (hidden, isComplete bool) {
	r := caller.newAccessRequest(requestTarget{l.kind, name})
	if r.err != nil {
		return false, true
	}
	unknownFacts := s.findPerCallFacts(r.server, r.target)
	unknowns := listPerCallUnknowns(unknownFacts)
	if l.isTemplate {
		r.target.name, _, _ = strings.Cut(name, "{")
		r.hasKeywords, unknowns = true, append(unknowns, resourceRef, newParamsRef("uri"))
	}
	p := s.newPartialEvaluation(r, unknowns)
	// Most items are allowed with empty arguments, and a full evaluation is much cheaper than a partial one.
	if !s.allowsNetwork {
		v := s.evaluateVerdict(ctx, &p.evaluation)
		if v.Action != config.Deny {
			return false, true
		}
		if v.Failure == nil && !l.isTemplate && s.dependencies.Facts&unknownFacts == 0 &&
			!s.dependencies.Clock && !s.dependencies.Nondeterministic {
			return true, true // the policy reads no per-call fact
		}
	}
	return s.decidePartial(ctx, p) == config.Deny, !p.timedOut
}

// listPerCallUnknowns returns the parts of input that hold facts, which are among perCallFacts.
func listPerCallUnknowns(facts FactSet) []*ast.Term {
	unknowns := (facts &^ FactParams).InputRefs()
	for _, key := range []string{"arguments", "_meta", "task", "inputResponses", "requestState"} {
		unknowns = append(unknowns, newParamsRef(key))
	}
	return unknowns
}

func newParamsRef(key string) *ast.Term {
	return ast.RefTerm(ast.InputRootDocument, newStringTerm("params"), newStringTerm(key))
}

func (s *Stage) newPartialEvaluation(r *Request, unknowns []*ast.Term) *partialEvaluation {
	now := time.Now()
	input := wrapInput(s.BuildInput(r, s.dependencies.Facts))
	return &partialEvaluation{input: input, now: now, deadline: now.Add(s.timeout), unknowns: unknowns}
}

// IsBanned reports whether the policy denies a user every request to a server.
func (s *Stage) IsBanned(ctx context.Context, user *chain.User, server string) bool {
	r := &Request{server: server, user: user, method: mcp.Ping}
	key := visibilityKey{inputsHash: s.hashVisibilityInputs(r, listType{})}
	banned, known := s.visibility.getEntry(key)
	if known {
		return banned
	}
	p := s.newPartialEvaluation(r, (allFacts &^ (FactServer | callerFacts)).InputRefs())
	banned = s.evaluateVerdict(ctx, &p.evaluation).Action == config.Deny && s.evaluatePartial(ctx, s.denied, p) == alwaysTrue
	if !p.timedOut {
		s.visibility.putEntry(key, banned)
	}
	return banned
}

// The seeds are random, so that a caller cannot choose names with colliding hashes.
var hashSeed, classHashSeed = maphash.MakeSeed(), maphash.MakeSeed()

// hashVisibilityInputs hashes l and each fact of r, other than the item's name, that visibility depends on.
func (s *Stage) hashVisibilityInputs(r *Request, l listType) uint64 {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	maphash.WriteComparable(&h, l)
	write := func(f FactSet, values ...string) {
		if s.dependencies.Facts&f != 0 {
			maphash.WriteComparable(&h, len(values))
			for _, value := range values {
				maphash.WriteComparable(&h, maphash.String(hashSeed, value))
			}
		}
	}
	write(allFacts, r.server, string(r.Pin))
	write(FactUserID, r.user.ID)
	write(FactClient, r.user.ClientID)
	write(FactRoles, r.user.Roles...)
	write(FactScopes, r.user.Scopes...)
	if s.dependencies.Facts&FactClaims != 0 {
		h.Write(r.user.Claims)
	}
	return h.Sum64()
}

// A visibilityCache caches which list items are hidden and which users are banned. Stage.Request never reads it.
type visibilityCache struct {
	mu     sync.RWMutex
	hidden map[visibilityKey]bool
}

type visibilityKey struct {
	inputsHash uint64
	itemHash   uint64 // of a name, or of a class of nameClassifier
}

// maxVisibilityEntries bounds a visibilityCache to about 10 MiB. A full cache is cleared.
const maxVisibilityEntries = 200_000

func (l *visibilityCache) getEntry(key visibilityKey) (hidden, known bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	hidden, known = l.hidden[key]
	return hidden, known
}

func (l *visibilityCache) putEntry(key visibilityKey, hidden bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hidden == nil || len(l.hidden) >= maxVisibilityEntries {
		l.hidden = map[visibilityKey]bool{}
	}
	l.hidden[key] = hidden
}
