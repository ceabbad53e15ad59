package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
	"mcp-guardian/internal/protocol/rawjson"
)

// A handshake is the result of an initialization that the gateway performs as a client. The fields after done are
// valid once it is closed.
type handshake struct {
	params  []byte // of initialize; nil for the gateway's own
	grantID string

	done       chan struct{}
	session    string
	version    string // "" for a server that has no handshake at all
	serverInfo string
	err        error
}

// negotiateRevision tries initialize and then server/discover, and stores the session, the revision and the server's
// description in h. A server that supports neither leaves h.version empty.
func (s *Server) negotiateRevision(ctx context.Context, h *handshake, req *Request) error {
	initialize := s.newInitializeRequest()
	if h.params != nil {
		initialize = jsonrpc.NewRequest(initialize.ID.Raw(), mcp.Initialize, h.params)
	}
	resp, err := s.SendMessage(ctx, req.cloneWithMessage(initialize))
	if err != nil {
		return err
	}
	response, err := readFinalMessage(resp)
	if err != nil && !errors.Is(err, errNotMCP) {
		return err
	}
	if err == nil && !response.IsError() {
		h.session, h.version = resp.Session, response.Result.Get("protocolVersion").Str()
		h.serverInfo = formatServerInfo(response.Result.Get("serverInfo"))
		if h.version == "" {
			return nil
		}
		next := req.cloneWithMessage(jsonrpc.NewRequest(nil, mcp.Initialized, nil))
		next.Session = h.session
		next.Header.Set(mcp.HeaderVersion, h.version)
		resp, err = s.SendMessage(ctx, next)
		if err == nil {
			resp.Close()
		}
		return err
	}
	if err == nil && response.ErrorCode() == mcp.CodeMethodNotFound {
		h.serverInfo = formatServerInfo(rawjson.Value{})
	}
	_, err = s.sendDiscover(ctx, h, req)
	return err
}

// sendDiscover fills in h if the server answers server/discover, and returns the HTTP status.
func (s *Server) sendDiscover(ctx context.Context, h *handshake, req *Request) (status int, err error) {
	discover := req.cloneWithMessage(jsonrpc.NewRequest([]byte("0"), mcp.Discover, nil))
	if err := s.addClientMeta(discover.Message); err != nil {
		return 0, err
	}
	mcp.SetMessageHeaders(discover.Header, discover.Message)
	resp, err := s.SendMessage(ctx, discover)
	if err != nil {
		return 0, err
	}
	response, err := readFinalMessage(resp)
	if err == nil && response.Result.Get("supportedVersions").Exists() {
		h.version = mcp.FirstRevisionWithoutSessions
		h.serverInfo = formatServerInfo(response.Result.Get("_meta", "io.modelcontextprotocol/serverInfo"))
	}
	return resp.Status, nil
}

func formatServerInfo(info rawjson.Value) string {
	return cmp.Or(strings.TrimSpace(info.Get("name").Str()+" "+info.Get("version").Str()), "an unnamed server")
}

func (s *Resources) marshalClientInfo() []byte {
	return fmt.Appendf(nil, `{"name":"mcp-guardian","version":%s}`, rawjson.Quote(s.Version))
}

func (s *Server) newInitializeRequest() *jsonrpc.Message {
	return jsonrpc.NewRequest([]byte("0"), mcp.Initialize,
		fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":%s,"clientInfo":%s}`, mcp.LastRevisionWithSessions,
			s.Capabilities, s.marshalClientInfo()))
}

// addClientMeta sets the fields of params._meta that replace the handshake from revision 2026-07-28 on.
func (s *Server) addClientMeta(m *jsonrpc.Message) error {
	if err := m.CommitEdits(); err != nil { // a stage may have added _meta
		return err
	}
	if m.Params.Kind() != rawjson.Object {
		m.Root.Set("params", []byte(`{"_meta":{}}`))
	} else if m.Params.Get("_meta").Kind() != rawjson.Object {
		m.Params.Set("_meta", []byte("{}"))
	}
	if err := m.CommitEdits(); err != nil {
		return err
	}
	meta := m.Params.Get("_meta")
	meta.Set(mcp.MetaVersion, rawjson.Quote(mcp.FirstRevisionWithoutSessions))
	meta.Set(mcp.MetaCapabilities, []byte(s.Capabilities))
	meta.Set(mcp.MetaClientInfo, s.marshalClientInfo())
	return m.CommitEdits()
}

// ProbeHandshake performs a handshake and returns the server's name, transport and revision. header contains the server's
// credential, if any. The result includes untrusted text from the server.
func (s *Server) ProbeHandshake(ctx context.Context, header http.Header) (string, error) {
	var h handshake
	req := &Request{User: chain.NewAnonymousUser(), Header: header}
	if err := s.negotiateRevision(ctx, &h, req); err != nil {
		return "", err
	}
	req.Session = h.session
	s.EndSessionBestEffort(req)
	if h.serverInfo == "" {
		return "", NewFailure("The server supports neither initialize nor server/discover. Check that its url is an MCP endpoint.")
	}
	return fmt.Sprintf("%s, over %s, revision %s", h.serverInfo, s.Transport(), cmp.Or(h.version, "unknown")), nil
}
