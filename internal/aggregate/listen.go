package aggregate

import (
	"context"
	"encoding/json"
	"slices"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// serveListenRequest serves a client's subscriptions/listen.
func (x *exchange) serveListenRequest(ctx context.Context) *chain.Refusal {
	requested := x.Message.Params.Get("notifications")
	filters, refusal := x.splitFilter(requested)
	if refusal != nil {
		return refusal
	}
	x.Responder.ServeStream(ctx, func(ctx context.Context) {
		ctx, sub := x.newSubscriber(ctx)
		defer sub.closeStream()
		sub.subscriptionID = slices.Clone(x.Message.ID.Raw())
		var acknowledged objectBuilder
		for i, change := range listChanges {
			if string(requested.Get(change.filterKey).Raw()) == "true" {
				sub.changes |= 1 << i
				acknowledged.addMember(change.filterKey, []byte("true"))
			}
		}
		isAcknowledged := make(chan struct{})
		var accepted listenFilter
		defer sub.removeSubscriptions(ctx)
		for _, member := range x.Endpoint.Members {
			if filter := filters[member]; filter != nil && refusal == nil {
				refusal = sub.subscribeToMember(ctx, member, *filter, &accepted, isAcknowledged)
			}
		}
		if refusal != nil {
			return
		}
		defer sub.registerWithSessions()()
		sub.sendAcknowledgement(acknowledged, accepted)
		close(isAcknowledged)
		if acknowledged != nil || len(accepted.URIs)+len(accepted.TaskIDs) > 0 {
			sub.sendChanges(ctx)
		}
		var result, meta objectBuilder
		meta.addMember(mcp.MetaSubscription, sub.subscriptionID)
		result.addMember("_meta", meta.closeObject())
		x.sendResult(result)
	})
	return refusal
}

// splitFilter groups the requested resources and tasks by member, under the members' own URIs and ids.
func (x *exchange) splitFilter(requested rawjson.Value) (map[*Member]*listenFilter, *chain.Refusal) {
	var all listenFilter
	if requested.Kind() != rawjson.Object || json.Unmarshal(requested.Raw(), &all) != nil ||
		len(all.URIs)+len(all.TaskIDs) > maxSubscriptions {
		return nil, newInvalidParams("params.notifications must be an object with at most %d URIs and task ids.", maxSubscriptions)
	}
	filters := map[*Member]*listenFilter{}
	getFilter := func(member *Member) *listenFilter {
		if filters[member] == nil {
			filters[member] = new(listenFilter)
		}
		return filters[member]
	}
	for _, uri := range all.URIs {
		t, refusal := x.resolveURI(uri)
		if refusal != nil {
			return nil, refusal
		}
		getFilter(t.member).URIs = append(getFilter(t.member).URIs, t.value)
	}
	for _, qualified := range all.TaskIDs {
		serverID, id := splitID(qualified)
		member := x.Endpoint.FindMember(serverID)
		if member == nil {
			return nil, newInvalidParams("Task not found.")
		}
		getFilter(member).TaskIDs = append(getFilter(member).TaskIDs, id)
	}
	return filters, nil
}

// subscribeToMember subscribes to filter on member, and adds what the member accepts to accepted.
func (sub *subscriber) subscribeToMember(
	ctx context.Context, member *Member, filter listenFilter, accepted *listenFilter, isAcknowledged <-chan struct{},
) *chain.Refusal {
	if !sub.Caller.IsAuthorized(member) {
		return errUnauthorized
	}
	ms, refusal := sub.session.openForCall(ctx, sub.Caller, member)
	switch {
	case refusal != nil:
		return refusal
	case ms.isSessionless():
		filter, refusal = ms.listenToMember(ctx, sub.Caller, filter, func(msg *jsonrpc.Message) {
			select {
			case <-isAcknowledged:
				sub.sendEvent(msg)
			case <-ctx.Done():
			}
		}, sub.closeStream)
	default:
		refusal = sub.subscribeInSession(ctx, ms, filter.URIs)
		filter = listenFilter{URIs: sub.uris[member.ID]}
	}
	for _, uri := range filter.URIs {
		accepted.URIs = append(accepted.URIs, qualifyURI(member.ID, uri))
	}
	for _, id := range filter.TaskIDs {
		accepted.TaskIDs = append(accepted.TaskIDs, qualifyID(member.ID, id))
	}
	return refusal
}

// subscribeInSession sends resources/subscribe for each of uris, and adds the accepted ones to sub.uris.
func (sub *subscriber) subscribeInSession(ctx context.Context, ms *memberSession, uris []string) *chain.Refusal {
	for _, uri := range uris {
		refusal := ms.sendSubscription(ctx, sub.Caller, mcp.Subscribe, uri)
		if refusal == nil {
			sub.uris[ms.member.ID] = append(sub.uris[ms.member.ID], uri)
		} else if refusal.Code != mcp.CodeMethodNotFound {
			return refusal
		}
	}
	return nil
}

func (ms *memberSession) sendSubscription(ctx context.Context, caller Caller, method, uri string) *chain.Refusal {
	a := ms.owner.aggregator
	ctx, cancel := context.WithTimeoutCause(ctx, a.limits.MemberTimeout, a.memberTimeout)
	defer cancel()
	var params objectBuilder
	params.addMember("uri", rawjson.Quote(uri))
	_, refusal := ms.sendRequest(ctx, caller, method, params.closeObject(), nil)
	return refusal
}

// removeSubscriptions ends the subscriptions in member sessions that no other subscriber has.
func (sub *subscriber) removeSubscriptions(ctx context.Context) {
	for serverID, uris := range sub.uris {
		ms := sub.session.findOpenMember(sub.Endpoint.FindMember(serverID))
		for _, uri := range uris {
			isShared := slices.ContainsFunc(sub.session.listSubscribers(), func(other *subscriber) bool {
				return slices.Contains(other.uris[serverID], uri)
			})
			if ms != nil && !isShared && ms.sendSubscription(context.WithoutCancel(ctx), sub.Caller, mcp.Unsubscribe, uri) != nil {
				break // the remaining updates have no subscriber, and are dropped
			}
		}
	}
}

func (sub *subscriber) sendAcknowledgement(filter objectBuilder, accepted listenFilter) {
	encoded, _ := json.Marshal(accepted)                 // strings always encode
	named, _ := rawjson.Parse(encoded, rawjson.Limits{}) // and are valid JSON
	for key, value := range named.Members() {
		filter.addMember(key.Str(), value.Raw())
	}
	var params objectBuilder
	params.addMember("notifications", filter.closeObject())
	sub.Responder.BeginStream()
	sub.sendEvent(jsonrpc.NewRequest(nil, listenAcknowledged, params.closeObject()))
}
