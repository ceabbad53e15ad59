package connect

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"net/http"
	"slices"

	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/grant"
)

//go:embed page.html
var pageText string

var pageTemplate = page.NewTemplate(pageText)

type pageView struct {
	UserID                  string
	CSRFToken               string
	SignOutURL, SignOutCSRF string
	Servers                 []serverView // the one that the link names comes first
	IsLinkUnknown           bool         // the link names no server in Servers
	Entries                 []clientEntry
}

type serverView struct {
	Name, EndpointURL, FormURL string
	IsSelected                 bool   // the link names this server
	IsDenied                   bool   // the user may not use it, so it is shown only for its grant
	TokenHeader                string // where the client sends the user's own token, or ""

	IsOAuth, IsConnected, IsExpired bool
	Status                          grant.Status
	StatusError                     string
}

// A clientEntry is the JSON that adds the gateway to one MCP client.
type clientEntry struct{ Client, File, JSON string }

func (h *Handler) servePage(w http.ResponseWriter, r *http.Request) {
	user, ok := h.requireUser(w, r)
	if !ok {
		return
	}
	selectedID := r.URL.Query().Get("server")
	view := pageView{
		UserID: user.ID, CSRFToken: h.Login.IssueCSRFToken(w, r, user.Key), IsLinkUnknown: selectedID != "",
		SignOutURL: h.Login.BuildURL(pagePath + "/sign-out"), SignOutCSRF: h.Login.IssueCSRFToken(w, r, signOutContext),
		Entries: listClientEntries(h.Login.BuildURL("/mcp")),
	}
	for _, server := range h.Gateway.ListEnabledServers() {
		row, index := h.buildServerView(r.Context(), user, server), len(view.Servers)
		if row.IsDenied && !row.IsConnected && !row.IsExpired {
			continue
		}
		if server.ID == selectedID {
			row.IsSelected, view.IsLinkUnknown, index = true, false, 0
		}
		view.Servers = slices.Insert(view.Servers, index, row)
	}
	pageTemplate.Render(w, http.StatusOK, "Your servers", view)
}

func (h *Handler) buildServerView(ctx context.Context, user *chain.User, server *config.Server) serverView {
	view := serverView{
		Name: cmp.Or(server.Name, server.ID), EndpointURL: h.Login.BuildURL("/mcp/" + server.ID),
		FormURL: h.buildServerURL(server.ID), IsOAuth: server.Credential.IsOAuth(), IsDenied: !h.isPermitted(ctx, user, server),
	}
	if server.Credential != nil {
		view.TokenHeader = server.Credential.FromHeader
	}
	if view.IsOAuth {
		var err error
		if view.Status, err = h.Grants.GetStatus(ctx, user, server); err != nil {
			_, view.StatusError = describeError(err)
		}
		view.IsConnected, view.IsExpired = view.Status.State == grant.Connected, view.Status.State == grant.Expired
	}
	return view
}

func listClientEntries(endpointURL string) []clientEntry {
	type settings struct {
		Type    string   `json:"type,omitempty"`
		URL     string   `json:"url,omitempty"`
		Command string   `json:"command,omitempty"`
		Args    []string `json:"args,omitempty"`
	}
	formatEntry := func(key string, value settings) string {
		text, _ := json.MarshalIndent(map[string]map[string]settings{key: {"guardian": value}}, "", "  ") // strings always encode
		return string(text)
	}
	return []clientEntry{
		{"Claude Code", ".mcp.json", formatEntry("mcpServers", settings{Type: "http", URL: endpointURL})},
		{"Cursor", ".cursor/mcp.json", formatEntry("mcpServers", settings{URL: endpointURL})},
		{"VS Code", ".vscode/mcp.json", formatEntry("servers", settings{Type: "http", URL: endpointURL})},
		{
			"Claude Desktop", "claude_desktop_config.json",
			formatEntry("mcpServers", settings{Command: "npx", Args: []string{"-y", "mcp-remote", endpointURL}}),
		},
	}
}
