package gateway

import (
	"net/http"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/mcp"
)

var errInvalidVersion = newInvalidRefusal(http.StatusBadRequest, chain.CodeInvalidRequest,
	"The protocol version (MCP-Protocol-Version or params._meta) must be a date, such as %s.", mcp.LastRevisionWithSessions)

// validateMessage returns the refusal for a well-formed message that must not
// enter the chain whatever the policy says, or nil.
func (x *exchange) validateMessage() *chain.Refusal {
	msg := x.in.msg
	if !x.hasValidVersion() {
		return errInvalidVersion
	}
	if x.call.Protocol >= mcp.FirstRevisionWithoutSessions {
		if err := mcp.CheckParamHeaders(x.pipeline.client.header, msg.Params.Get("arguments")); err != nil {
			return newInvalidRefusal(http.StatusBadRequest, mcp.CodeHeaderMismatch, "Header mismatch: %v.", err)
		}
	}
	if mcp.RequestsWebhook(msg) && !x.pipeline.route.Config.AllowWebhooks {
		return chain.DenyWebhook()
	}
	return nil
}

func (x *exchange) hasValidVersion() bool {
	metaVersion := mcp.GetRevision(x.in.msg)
	if x.in.msg.Method == mcp.Discover && metaVersion != "" {
		return true // it runs nothing, and only the server can answer with the versions that it supports
	}
	client := &x.pipeline.client
	ignoresHeader := client.session.owner != nil // the stored handshake sets the version
	return mcp.IsValidVersion(metaVersion) && (ignoresHeader || mcp.IsValidVersion(client.header.Get(mcp.HeaderVersion)))
}
