package connector

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/control/pin"
	"mcp-guardian/internal/credential/grant"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
	"mcp-guardian/internal/state"
	"mcp-guardian/internal/upstream"
)

const (
	// connectTool is the only tool of a server that the user has not connected.
	connectTool = "connect"
	// inputKey is the key of the gateway's entry in inputRequests and inputResponses.
	inputKey = "mcp-guardian/connect"
	// consentTimeout is how long a call waits for the consent after the user has accepted the elicitation. It is
	// below the 60 s after which common clients cancel a request.
	consentTimeout      = 45 * time.Second
	consentPollInterval = 500 * time.Millisecond
)

// acceptsURLsInSession reports whether the params of an initialize allow the error -32042.
func acceptsURLsInSession(params rawjson.Value) bool {
	return params.Get("protocolVersion").Str() >= mcp.LastRevisionWithSessions &&
		params.Get("capabilities", "elicitation", "url").Kind() == rawjson.Object
}

// acceptsURLInput reports whether msg may be answered with an input_required result that holds a URL elicitation.
func acceptsURLInput(msg *jsonrpc.Message) bool {
	return mcp.GetRevision(msg) != "" &&
		slices.Contains([]string{mcp.CallTool, mcp.GetPrompt, mcp.ReadResource}, msg.Method) &&
		msg.Params.Get("_meta", mcp.MetaCapabilities, "elicitation", "url").Kind() == rawjson.Object
}

// removeInputResponse removes the client's response to the gateway's elicitation, which the server did not send.
func removeInputResponse(msg *jsonrpc.Message) error {
	responses := msg.Params.Get("inputResponses")
	own := responses.Get(inputKey)
	if !own.Exists() {
		return nil
	}
	for key := range responses.Members() {
		if !key.EqualsString(inputKey) {
			responses = own
		}
	}
	responses.Remove()
	return msg.CommitEdits()
}

func isConnectCall(msg *jsonrpc.Message) bool {
	return msg.Method == mcp.CallTool && msg.Params.Get("name").EqualsString(connectTool)
}

// InterceptRequest answers a request that cannot reach the server until the user has connected it, and a call of the
// connect tool if isToolHidden, which rules out that the client means a tool of the server. It precedes the chain,
// whose rules and pins concern the server's own tools, so it sends nothing to the server. It returns nil and no error
// for any other message.
func (s *GrantServer) InterceptRequest(
	ctx context.Context, req *upstream.Request, isToolHidden func() bool,
) (*upstream.Response, error) {
	msg := req.Message
	if msg.Kind != jsonrpc.Request || mcp.IsControlMethod(msg.Method) || msg.Method == mcp.Listen {
		return nil, nil
	}
	c := s.newCall(req)
	action := msg.Params.Get("inputResponses", inputKey, "action")
	err := c.checkGrant(ctx, action.Exists())
	if isConsentError(err) && action.EqualsString("accept") {
		waitCtx, cancel := context.WithTimeout(ctx, consentTimeout)
		defer cancel()
		s.grants.WaitForChange(waitCtx, req.User, s.cfg, c.getGrantID(), consentPollInterval)
		err = c.checkGrant(ctx, true)
	}
	var resp *upstream.Response
	if err == nil && isConnectCall(msg) && isToolHidden() {
		resp, err = c.confirmConnection(ctx)
	}
	reason, needsConsent := errors.AsType[*grant.ConsentError](err)
	switch {
	case !needsConsent:
		return resp, err
	case action.Exists() && !action.EqualsString("accept"):
		return nil, c.newLinkRefusal(reason)
	}
	return c.answerWithoutGrant(reason)
}

// checkGrant sets c.grant. If isStrict is true, a grant to which the server has objected is an error too.
func (c *grantCall) checkGrant(ctx context.Context, isStrict bool) (err error) {
	if c.grant, err = c.grants.FindGrant(ctx, c.req.User, c.cfg); err != nil || !isStrict {
		return err
	}
	return c.grant.CheckConsent()
}

func (c *grantCall) getGrantID() string {
	if c.grant == nil {
		return ""
	}
	return c.grant.ID
}

// confirmConnection answers a call of the gateway's connect tool, or returns why the user must connect.
func (c *grantCall) confirmConnection(ctx context.Context) (*upstream.Response, error) {
	if err := c.checkGrant(ctx, true); err != nil {
		return nil, err
	}
	return newTextResponse(c.req.Message, "Your account is connected. List the tools again to see this server's own."), nil
}

// sendConnectCall sends a call of the connect tool that the chain has admitted, if the server has a tool of that
// name. Otherwise the gateway answers.
func (c *grantCall) sendConnectCall(ctx context.Context, send sendFunc) (*upstream.Response, error) {
	listTools := func(ctx context.Context, method string, params []byte) (*jsonrpc.Message, error) {
		header := c.req.Header.Clone()
		header.Del(mcp.HeaderMethod)
		header.Del(mcp.HeaderName)
		return c.sendInternalRequest(ctx, c.req.User, header, method, params)
	}
	switch tools, err := pin.ListTools(chain.UntrackDelivery(ctx), listTools); {
	case isConsentError(err):
		return nil, err
	case err == nil && tools[connectTool] == nil:
		return c.confirmConnection(ctx)
	}
	return c.sendWithGrant(ctx, send) // if the listing has failed, the call reports what is wrong with the server
}

func (c *grantCall) formatInstruction(reason *grant.ConsentError) string {
	return fmt.Sprintf("%s Open %s in a browser to connect it.", reason, c.grants.FormatConnectURL(c.cfg.ID))
}

// newLinkRefusal returns the error that every client understands.
func (c *grantCall) newLinkRefusal(reason *grant.ConsentError) *chain.Refusal {
	return &chain.Refusal{
		Outcome: chain.Invalid, Code: chain.CodeNotConnected, Message: c.formatInstruction(reason),
		RetryHint: "Repeat it after connecting.", IsVerbatim: true,
	}
}

// formatElicitationID returns the id of every elicitation in the session, so that its stream can complete them.
func (c *grantCall) formatElicitationID() []byte { return rawjson.Quote(state.HashKey(c.req.Session)) }

// newConsentRefusal returns the refusal that asks the user to connect, as a URL elicitation if the client has
// declared those.
func (c *grantCall) newConsentRefusal(reason *grant.ConsentError) *chain.Refusal {
	refusal := c.newLinkRefusal(reason)
	members := fmt.Sprintf(`"mode":"url","url":%s,"message":%s`, rawjson.Quote(c.grants.FormatConnectURL(c.cfg.ID)),
		rawjson.Quote(fmt.Sprintf("Connect your account on the server %q.", c.cfg.ID)))
	switch {
	case acceptsURLInput(c.req.Message):
		refusal.Result = fmt.Appendf(nil,
			`{"resultType":"input_required","inputRequests":{%q:{"method":"elicitation/create","params":{%s}}}}`, inputKey, members)
	case c.session.acceptsURLs:
		refusal.Code = chain.CodeURLElicitation
		refusal.Elicitations = fmt.Appendf(nil, `[{%s,"elicitationId":%s}]`, members, c.formatElicitationID())
	}
	return refusal
}

// placeholderCapabilities lets the client learn of the server's lists once the user has connected.
const placeholderCapabilities = `{"tools":{"listChanged":true},"prompts":{"listChanged":true},"resources":{"listChanged":true}}`

// answerWithoutGrant answers for the server: it has one tool, and empty lists otherwise.
func (c *grantCall) answerWithoutGrant(reason *grant.ConsentError) (*upstream.Response, error) {
	msg := c.req.Message
	emptyListKey := map[string]string{
		mcp.ListPrompts: "prompts", mcp.ListResources: "resources", mcp.ListTemplates: "resourceTemplates", mcp.ListSkills: "skills",
	}[msg.Method]
	serverInfo := fmt.Sprintf(`{"name":%s,"version":%s}`, rawjson.Quote(c.cfg.ID), rawjson.Quote(c.server.Version))
	switch {
	case msg.Kind != jsonrpc.Request && mcp.IsControlMethod(msg.Method):
		return upstream.NewLocalResponse(http.StatusAccepted, nil), nil
	case msg.Method == mcp.Initialize:
		resp := newResultResponse(msg, fmt.Sprintf(`"protocolVersion":%q,"capabilities":%s,"serverInfo":%s`,
			upstream.SelectRevision(msg.Params), placeholderCapabilities, serverInfo))
		c.session.handshake, c.session.startedAt = upstream.EncodeHandshake(msg.Params), time.Now().Unix()
		resp.Session = c.session.encodeID()
		return resp, nil
	case msg.Method == mcp.Discover:
		return newResultResponse(msg, fmt.Sprintf(
			`"supportedVersions":[%q],"capabilities":%s,"_meta":{"io.modelcontextprotocol/serverInfo":%s}`,
			mcp.FirstRevisionWithoutSessions, placeholderCapabilities, serverInfo)), nil
	case msg.Method == mcp.Ping, msg.Method == mcp.SetLevel:
		return newResultResponse(msg, ""), nil
	case msg.Method == mcp.ListTools:
		description := fmt.Sprintf("Makes the tools of the server %q available. %s", c.cfg.ID, c.formatInstruction(reason))
		return newResultResponse(msg, fmt.Sprintf(
			`"tools":[{"name":%q,"description":%s,"inputSchema":{"type":"object","properties":{}},"annotations":{"readOnlyHint":true}}]`,
			connectTool, rawjson.Quote(description))), nil
	case emptyListKey != "" && !errors.Is(reason, grant.ErrMissingScopes): // tools/list may not show the connect tool
		return newResultResponse(msg, fmt.Sprintf(`%q:[]`, emptyListKey)), nil
	case isConnectCall(msg) && !acceptsURLInput(msg) && !c.session.acceptsURLs:
		return newTextResponse(msg, c.formatInstruction(reason)), nil
	}
	return nil, c.newConsentRefusal(reason)
}

func newTextResponse(request *jsonrpc.Message, text string) *upstream.Response {
	return newResultResponse(request, fmt.Sprintf(`"content":[{"type":"text","text":%s}]`, rawjson.Quote(text)))
}

func newResultResponse(request *jsonrpc.Message, members string) *upstream.Response {
	return upstream.NewLocalResponse(http.StatusOK, newResult(request, members))
}

// newResult returns the result with these JSON members, and those that the revision of request requires.
func newResult(request *jsonrpc.Message, members string) *jsonrpc.Message {
	result, _ := rawjson.Parse([]byte("{"+members+"}"), rawjson.Limits{}) // the callers build valid JSON
	if mcp.GetRevision(request) != "" {
		result.Set("resultType", []byte(`"complete"`))
		if mcp.IsControlMethod(request.Method) {
			result.Set("ttlMs", []byte("0"))
			result.Set("cacheScope", []byte(`"private"`))
		}
	}
	return jsonrpc.NewResult(request.ID.Raw(), result.Bytes())
}
