package gateway

import (
	"context"
	"slices"
	"sync"
)

// relayBatch relays each message of body as a separate call, so that the policy
// decides each one and the server need not support batches.
func (rc *requestContext) relayBatch(body *requestBody, mode responseMode) {
	ctx := rc.request.Context()
	isAllRefused := !slices.ContainsFunc(body.messages, func(m clientMessage) bool { return m.refusal == nil })
	if isAllRefused && body.messages[0].refusal.Status != 0 {
		// Every refusal is audited; the first one, with its status, is the HTTP response.
		for _, m := range body.messages {
			rc.relay.relayMessage(ctx, &rc.client, m, rc.writer.newReplyTarget(modePassthrough))
		}
		return
	}
	if slices.ContainsFunc(body.messages, clientMessage.expectsResponse) {
		rc.writer.beginBatchResponse()
	}
	rc.relay.startMessages(ctx, &rc.client, body.messages, rc.writer.newReplyTarget(mode)).Wait()
}

// startMessages relays notifications and responses in order, and starts a goroutine
// for each request. The returned group waits for those goroutines.
func (r *relay) startMessages(ctx context.Context, client *clientContext, messages []clientMessage, target replyTarget) *sync.WaitGroup {
	var calls sync.WaitGroup
	for _, m := range messages {
		if m.id != nil {
			calls.Go(func() { r.relayMessage(ctx, client, m, target) })
		} else {
			r.relayMessage(ctx, client, m, target)
		}
	}
	return &calls
}
