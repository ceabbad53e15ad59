package gateway

import "cmp"

// handleMessage serves POST /mcp/{serverId}/message: a message in an HTTP+SSE session
// if the query names one, and otherwise a sessionless call that is answered in the body.
func (rc *requestContext) handleMessage() {
	if rc.request.URL.RawQuery != "" {
		query := rc.request.URL.Query()
		if id := cmp.Or(query.Get("sessionId"), query.Get("sessionid"), query.Get("session_id")); id != "" {
			rc.handleSSEMessage(id)
			return
		}
	}
	rc.client.session.version = "" // the gateway negotiates the version itself
	body := rc.readBody(rc.checkRoute())
	defer body.releaseMemory()
	rc.checkHeaders(body, false)
	if body.isBatch {
		rc.relayBatch(body, modeSessionless)
		return
	}
	rc.relay.relayMessage(rc.request.Context(), &rc.client, body.messages[0], rc.writer.newReplyTarget(modeSessionless))
}
