package aggregate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/upstream"
)

// forEachMember calls visit concurrently for each member, and waits. It limits the
// concurrent stdio members, so that a list stays within limits.processes-per-user.
func (a *Aggregator) forEachMember(members []*Member, visit func(index int, member *Member)) {
	processSlots := make(chan struct{}, max(min(a.limits.ProcessesPerUser, a.limits.Processes)/2, 1))
	var visits sync.WaitGroup
	for i, member := range members {
		visits.Go(func() {
			if member.Transport == config.Stdio {
				processSlots <- struct{}{}
				defer func() { <-processSlots }()
			}
			visit(i, member)
		})
	}
	visits.Wait()
}

// An unavailableMember is a member that a merged result lacks.
type unavailableMember struct {
	Server string `json:"server"`
	Reason string `json:"reason"`
}

func formatUnavailableMembers(members []unavailableMember) string {
	parts := make([]string, len(members))
	for i, m := range members {
		parts[i] = m.Server + ": " + m.Reason
	}
	return strings.Join(parts, " ")
}

// A mergedList is the lists of all members that the caller may use, in the order of their ids.
type mergedList struct {
	lists       []*memberList
	items       []byte // a JSON array
	ttlMs       int64
	unavailable []unavailableMember
}

func (m *mergedList) releaseMemory() {
	for _, list := range m.lists {
		list.lease.ReleaseAll()
	}
}

// mergeLists lists every member. It returns a refusal if none answers. The caller must call releaseMemory.
func (x *exchange) mergeLists(ctx context.Context, kind *listKind) (*mergedList, *chain.Refusal) {
	members := x.listAuthorizedMembers()
	merged := &mergedList{lists: make([]*memberList, len(members)), ttlMs: math.MaxInt64}
	x.aggregator.forEachMember(members, func(i int, member *Member) {
		merged.lists[i] = x.session.listMember(ctx, x.Caller, member, kind)
	})
	if ctx.Err() != nil {
		return merged, convertError(context.Cause(ctx))
	}
	var denial *chain.Refusal
	var parts [][]byte
	successCount := 0
	for _, list := range merged.lists {
		switch {
		case list.failure == nil:
			merged.ttlMs, successCount = min(merged.ttlMs, list.ttlMs), successCount+1
			if len(list.items) > 0 {
				parts = append(parts, list.items)
			}
		case list.failure.Outcome == chain.Denied:
			denial = cmp.Or(denial, list.failure)
		default:
			merged.unavailable = append(merged.unavailable, unavailableMember{list.member.ID, list.failure.Message})
			x.session.markMemberMissing(list.member, kind, list.failure)
		}
	}
	if merged.unavailable != nil || merged.ttlMs == math.MaxInt64 {
		merged.ttlMs = 0
	}
	merged.items = slices.Concat([]byte("["), bytes.Join(parts, []byte(",")), []byte("]"))
	switch {
	case successCount > 0:
		return merged, nil
	case merged.unavailable != nil:
		return merged, upstream.NewFailure("No server of this endpoint is available. %s", formatUnavailableMembers(merged.unavailable))
	}
	return merged, denial
}

// serveList answers a list request with one page.
func (x *exchange) serveList(ctx context.Context, kind *listKind) *chain.Refusal {
	if x.Message.Params.Get("cursor").Str() != "" {
		return errCursor
	}
	merged := &mergedList{items: []byte(searchTools)}
	if kind != toolList || !x.Endpoint.ToolSearch {
		var refusal *chain.Refusal
		merged, refusal = x.mergeLists(ctx, kind)
		defer merged.releaseMemory()
		if refusal != nil {
			return refusal
		}
	}
	var result objectBuilder
	if x.session.profile.isSessionless() {
		result.addMember("ttlMs", strconv.AppendInt(nil, merged.ttlMs, 10))
		result.addMember("cacheScope", []byte(`"private"`))
	}
	if merged.unavailable != nil {
		meta, _ := json.Marshal(map[string][]unavailableMember{metaUnavailable: merged.unavailable}) // strings always encode
		result.addMember("_meta", meta)
	}
	result.addMember(kind.key, merged.items)
	x.sendResult(result)
	return nil
}
