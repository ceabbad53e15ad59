// Package connect serves /connect, where a signed-in user sees the servers that they may use, connects or
// disconnects their own account on each OAuth server, and copies their client entry.
package connect

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"

	"mcp-guardian/internal/auth"
	"mcp-guardian/internal/auth/login"
	"mcp-guardian/internal/auth/page"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential/grant"
)

const (
	pagePath = "/connect"
	// signOutContext is the CSRF context of the sign-out form. That of the other forms is the user's key.
	signOutContext = "sign-out"
)

// Gateway is the part of the running gateway that the page uses.
type Gateway interface {
	// ListEnabledServers returns the enabled servers of the active configuration, ordered by id.
	ListEnabledServers() []*config.Server
	// HidesServer reports whether the policy denies user every tool, resource and prompt of server.
	HidesServer(ctx context.Context, user *chain.User, server string) bool
}

// A Handler serves /connect and the routes under it.
type Handler struct {
	Login    *login.Service
	Verifier *auth.Verifier
	Grants   *grant.Manager
	Gateway  Gateway
}

// AddRoutes adds the routes of h to routes.
func (h *Handler) AddRoutes(routes *http.ServeMux) {
	routes.HandleFunc("GET "+pagePath, h.servePage)
	routes.HandleFunc("POST "+pagePath, h.changeConnection)
	routes.HandleFunc("POST "+pagePath+"/sign-out", h.signOut)
	routes.HandleFunc("GET "+pagePath+"/{server}/callback", h.completeConnection)
	routes.HandleFunc("GET "+pagePath+"/{server}/client.json", h.serveClientMetadata)
}

// requireUser requests the scopes of the servers too, so that isPermitted can test them. A server with its own
// audience is omitted, because an issuer grants the scopes of one audience at a time.
func (h *Handler) requireUser(w http.ResponseWriter, r *http.Request) (*chain.User, bool) {
	var scopes []string
	for _, server := range h.Gateway.ListEnabledServers() {
		if len(server.Audience) == 0 {
			scopes = append(scopes, server.AdvertisedScopes...)
		}
	}
	return h.Login.RequireUser(w, r, scopes...)
}

func (h *Handler) isPermitted(ctx context.Context, user *chain.User, server *config.Server) bool {
	hasScopes := len(server.Audience) > 0 || h.Verifier.HasRequiredScopes(user, server)
	return hasScopes && !h.Gateway.HidesServer(ctx, user, server.ID)
}

// findOAuthServer returns the enabled server id if it has an OAuth credential, or nil.
func (h *Handler) findOAuthServer(id string) *config.Server {
	for _, server := range h.Gateway.ListEnabledServers() {
		if server.ID == id && server.Credential.IsOAuth() {
			return server
		}
	}
	return nil
}

// errUnknownServer does not distinguish a server that does not exist from one that the user may not use.
var errUnknownServer = &chain.Refusal{Status: http.StatusNotFound, Message: "The link names no server that you may connect."}

// changeConnection connects or disconnects the server in the query. Only this POST starts a connection, so a link
// alone cannot.
func (h *Handler) changeConnection(w http.ResponseWriter, r *http.Request) {
	user, ok := h.requireUser(w, r)
	if !ok || !h.Login.CheckCSRFToken(w, r, user.Key) {
		return
	}
	// A user who has lost access to a server can still withdraw their grant.
	server, isDisconnect := h.findOAuthServer(r.URL.Query().Get("server")), r.PostForm.Has("disconnect")
	if server == nil || !isDisconnect && !h.isPermitted(r.Context(), user, server) {
		h.renderFailure(w, "Unknown server", errUnknownServer)
		return
	}
	var err error
	title, location := "Not disconnected", h.Login.BuildURL(pagePath)
	if isDisconnect {
		err = h.Grants.Disconnect(r.Context(), user, server)
	} else {
		title = "Not connected"
		location, err = h.Grants.BeginConnection(r.Context(), user, server)
	}
	if err != nil {
		h.renderFailure(w, title, err)
		return
	}
	page.Redirect(w, location)
}

func (h *Handler) completeConnection(w http.ResponseWriter, r *http.Request) {
	user, ok := h.requireUser(w, r)
	if !ok {
		return
	}
	var err error = errUnknownServer
	server := h.findOAuthServer(r.PathValue("server"))
	if server != nil && h.isPermitted(r.Context(), user, server) {
		err = h.Grants.CompleteConnection(r.Context(), user, server, r.URL.Query())
	}
	if err != nil {
		h.renderFailure(w, "Not connected", err)
		return
	}
	page.Redirect(w, h.buildServerURL(server.ID))
}

func (h *Handler) buildServerURL(id string) string {
	return h.Login.BuildURL(pagePath + "?" + url.Values{"server": {id}}.Encode())
}

// serveClientMetadata needs no session, because the server's provider fetches the document.
func (h *Handler) serveClientMetadata(w http.ResponseWriter, r *http.Request) {
	server := h.findOAuthServer(r.PathValue("server"))
	if server == nil {
		http.NotFound(w, r)
		return
	}
	h.Grants.ServeClientMetadata(w, server)
}

// A message is the data of messageTemplate.
type message struct{ Text, LinkText, LinkURL string }

var messageTemplate = page.NewTemplate(`<section class="card"><p role="alert">{{visible .Text}}</p>` +
	`<p class="actions"><a class="button" href="{{.LinkURL}}">{{.LinkText}}</a></p></section>`)

func (h *Handler) signOut(w http.ResponseWriter, r *http.Request) {
	if h.Login.CheckCSRFToken(w, r, signOutContext) && h.Login.SignOut(w, r) {
		messageTemplate.Render(w, http.StatusOK, "Signed out", message{
			Text:     "Your accounts stay connected, and your MCP clients stay signed in.",
			LinkText: "Sign in again", LinkURL: h.Login.BuildURL(pagePath),
		})
	}
}

func (h *Handler) renderFailure(w http.ResponseWriter, title string, err error) {
	status, text := describeError(err)
	messageTemplate.Render(w, status, title, message{Text: text, LinkText: "Back to your servers", LinkURL: h.Login.BuildURL(pagePath)})
}

// describeError returns the status and message of a refusal. The text of any other error is not for users.
func describeError(err error) (status int, text string) {
	if refusal, ok := errors.AsType[*chain.Refusal](err); ok {
		return cmp.Or(refusal.Status, http.StatusBadGateway), refusal.Message
	}
	return http.StatusServiceUnavailable, "The gateway cannot read or store your connection just now. Try again shortly."
}
