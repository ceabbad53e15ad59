package aggregate

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strconv"
	"weak"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/quota"
	"mcp-guardian/internal/upstream"
)

// maxListPages bounds the pages of one member's list.
const maxListPages = 1_000

const (
	// catalogMemoryDivisor divides limits.bytes-in-flight and its per-user limit to give those of cached catalogs.
	catalogMemoryDivisor = 8
	// catalogOverhead and catalogEntryOverhead estimate the bytes that a catalog, and each of its entries or
	// parameter bindings, take besides their strings.
	catalogOverhead      = 1024
	catalogEntryOverhead = 128
)

// A listKind describes one list method.
type listKind struct {
	method string
	key    string // of the array in the result
	noun   string // set if the items have qualified names
}

var (
	toolList   = &listKind{mcp.ListTools, "tools", "tool"}
	promptList = &listKind{mcp.ListPrompts, "prompts", "prompt"}
	taskList   = &listKind{"tasks/list", "tasks", ""}

	listKinds = map[string]*listKind{
		toolList.method:   toolList,
		promptList.method: promptList,
		taskList.method:   taskList,
		mcp.ListResources: {mcp.ListResources, "resources", ""},
		mcp.ListTemplates: {mcp.ListTemplates, "resourceTemplates", ""},
		mcp.ListSkills:    {mcp.ListSkills, "skills", ""},
	}
)

// A catalog maps the qualified names in a member's latest list to their entries. It never changes.
// It only routes: the chain decides each call, whatever the catalog holds.
type catalog struct {
	connection weak.Pointer[upstream.Server] // that listed it; a reload may replace it
	entries    map[string]catalogEntry
	size       int // an estimate of its memory, in bytes
}

type catalogEntry struct {
	name     string // the member's own
	bindings []mcp.ParamBinding
}

// findEntry returns the entry with a qualified name. c may be nil.
func (c *catalog) findEntry(qualifiedName string) (catalogEntry, bool) {
	if c == nil {
		return catalogEntry{}, false
	}
	entry, found := c.entries[qualifiedName]
	return entry, found
}

// A catalogKey identifies a cached catalog. It holds no pointer to a session, so that eviction frees the session.
type catalogKey struct {
	listingID uint64
	serverID  string
	kind      *listKind
}

// getCatalog returns the cached catalog of member, or nil.
func (s *session) getCatalog(member *Member, kind *listKind) *catalog {
	cached, _ := s.aggregator.catalogs.findValue(catalogKey{s.listing.listingID, member.ID, kind})
	if cached == nil || cached.connection.Value() != member.connection {
		return nil
	}
	return cached
}

// refreshCatalog lists member only for its names. After a failure it returns the cached catalog, which may be nil.
func (s *session) refreshCatalog(
	ctx context.Context, caller Caller, member *Member, kind *listKind,
) (*catalog, *chain.Refusal) {
	list := s.listMember(ctx, caller, member, kind)
	list.lease.ReleaseAll()
	if list.failure != nil {
		return s.getCatalog(member, kind), list.failure
	}
	return list.catalog, nil
}

// A memberList is all pages of one member's list, after the chain and with qualified names.
type memberList struct {
	member  *Member
	items   []byte // JSON values, separated by commas
	catalog *catalog
	ttlMs   int64
	failure *chain.Refusal
	lease   quota.Lease // for items and catalog
}

// listMember reads a member's list within limits.member-timeout. The caller must release the result's lease.
func (s *session) listMember(ctx context.Context, caller Caller, member *Member, kind *listKind) *memberList {
	a := s.aggregator
	list := &memberList{member: member, lease: a.resources.Bytes.NewLease(caller.GetUser(), quota.Request, 0)}
	if kind == taskList && s.findOpenMember(member) == nil {
		return list // tasks belong to the session that created them
	}
	ctx, cancel := context.WithTimeoutCause(ctx, a.limits.MemberTimeout, a.memberTimeout)
	defer cancel()
	for range 2 {
		var ms *memberSession
		ms, list.failure = s.openForList(ctx, caller, member)
		if list.failure != nil || !s.readPages(ctx, caller, ms, kind, list).IsSessionLost {
			break
		}
	}
	if list.failure == nil && kind.noun != "" {
		a.catalogs.putValue(caller.GetUser(), catalogKey{s.listing.listingID, member.ID, kind}, list.catalog, list.catalog.size)
	}
	return list
}

// readPages fills in list, and returns the outcome of the last request.
func (s *session) readPages(ctx context.Context, caller Caller, ms *memberSession, kind *listKind, list *memberList) ChildOutcome {
	list.items, list.ttlMs = nil, math.MaxInt64
	list.catalog = &catalog{connection: weak.Make(ms.member.connection), size: catalogOverhead}
	var cursorHashes [][sha256.Size]byte // a cursor can be as large as a message
	var params []byte
	for {
		var cursor string
		outcome, failure := ms.sendRequest(ctx, caller, kind.method, params, func(page *jsonrpc.Message) error {
			cursor = page.Result.Get("nextCursor").Str()
			return s.appendPage(ctx, ms, kind, list, page)
		})
		cursorHash := sha256.Sum256([]byte(cursor))
		switch list.failure = failure; {
		case failure != nil && failure.Code == mcp.CodeMethodNotFound && params == nil:
			list.failure = nil
			return ChildOutcome{}
		case failure != nil || cursor == "":
			return outcome
		case len(cursorHashes) == maxListPages || slices.Contains(cursorHashes, cursorHash):
			list.failure = upstream.NewFailure("The server's %s repeats a cursor or has more than %d pages.", kind.method, maxListPages)
			return outcome
		}
		cursorHashes, params = append(cursorHashes, cursorHash), fmt.Appendf(nil, `{"cursor":%s}`, rawjson.Quote(cursor))
	}
}

// appendPage qualifies the items of page, and appends them to list.
func (s *session) appendPage(ctx context.Context, ms *memberSession, kind *listKind, list *memberList, page *jsonrpc.Message) error {
	if err := commitEdits(ctx, page); err != nil {
		return err
	}
	if err := qualifyMessage(ctx, ms.member.ID, page); err != nil {
		return err
	}
	items := page.Result.Get(kind.key)
	ttlMs, _ := strconv.ParseInt(string(page.Result.Get("ttlMs").Raw()), 10, 64) // without one, the list is stale at once
	list.ttlMs = min(list.ttlMs, max(ttlMs, 0))
	if items.Kind() != rawjson.Array {
		return nil
	}
	if kind.noun != "" && !s.qualifyNames(ms, kind, list, items) {
		return quota.ErrTimeout
	}
	size := items.MaxEditedSize()
	if limit := s.aggregator.limits.MessageSize; config.Size(len(list.items)+size) > limit {
		return upstream.NewFailure("The server's %s is larger than %v (limits.message-size).", kind.method, limit)
	}
	const copyCount = 4 // list.items, the merged result, the response and its index
	if !list.lease.TryAcquire(copyCount * size) {
		return quota.ErrTimeout
	}
	array := items.Bytes()
	list.items = appendItems(list.items, bytes.TrimSpace(array[1:len(array)-1]))
	return nil
}

// qualifyNames renames the items and adds them to list.catalog. It removes an item without a name, and a duplicate.
// It returns false if list.lease cannot hold the entries.
func (s *session) qualifyNames(ms *memberSession, kind *listKind, list *memberList, items rawjson.Value) bool {
	names, previousSize := list.catalog, list.catalog.size
	if names.entries == nil {
		names.entries = map[string]catalogEntry{}
	}
	for item := range items.Elements() {
		name := item.Get("name")
		entry := catalogEntry{name: name.Str()}
		qualified := QualifyName(ms.member.ID, entry.name)
		if _, isDuplicate := names.entries[qualified]; isDuplicate || entry.name == "" {
			item.Remove()
			continue
		}
		name.Replace(rawjson.Quote(qualified))
		if kind == toolList {
			s.translateTool(ms, item)
		}
		if kind == toolList && ms.isSessionless() {
			entry.bindings = mcp.ListParamBindings(item.Get("inputSchema"))
		}
		names.entries[qualified] = entry
		names.size += catalogEntryOverhead + len(qualified) + len(entry.name)
		if entry.bindings != nil { // their strings are parts of the schema
			names.size += len(entry.bindings)*catalogEntryOverhead + len(item.Get("inputSchema").Raw())
		}
		if names.size-previousSize >= quota.MaxSmallLease { // charged in steps, because each takes the budget's lock
			if !list.lease.TryAcquire(names.size - previousSize) {
				return false
			}
			previousSize = names.size
		}
	}
	return list.lease.TryAcquire(names.size - previousSize)
}

func appendItems(dst, items []byte) []byte {
	if len(dst) > 0 && len(items) > 0 {
		dst = append(dst, ',')
	}
	return append(dst, items...)
}
