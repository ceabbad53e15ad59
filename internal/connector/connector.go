// Package connector pairs an upstream server with its outbound credential, for the gateway and for the commands.
package connector

import (
	"context"
	"fmt"
	"net/http"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/config"
	"mcp-guardian/internal/credential"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/upstream"
)

// A Connector is an upstream server and the credential for requests to it. Its owner closes Server.
type Connector struct {
	Config     *config.Server
	Credential *credential.Credential
	Server     *upstream.Server
	// GrantServer is nil unless UseGrants was called.
	GrantServer *GrantServer
}

// New builds the credential and the server of cfg. It reuses previous, which may be nil, if that has the
// same connection settings.
func New(cfg *config.Server, resources *upstream.Resources, previous *upstream.Server) (*Connector, error) {
	serverCredential, err := credential.New(cfg)
	if err != nil {
		return nil, err
	}
	server := previous
	if server == nil || !server.MatchesConfig(cfg) {
		server, err = upstream.New(cfg, resources)
		if err != nil {
			return nil, err
		}
	}
	return &Connector{Config: cfg, Credential: serverCredential, Server: server}, nil
}

// A Caller is the user for whom the credential is obtained, and the headers of that user's request.
type Caller struct {
	User   *chain.User
	Header http.Header
}

// BuildHeader returns the credential and identity headers of an upstream request for caller.
func (c *Connector) BuildHeader(ctx context.Context, caller Caller) (http.Header, error) {
	header := http.Header{}
	err := c.Credential.SetHeaders(ctx, caller.User, caller.Header, header)
	return header, err
}

// SendRequest sends a request that the gateway originates, with caller's credential, and returns the response.
func (c *Connector) SendRequest(
	ctx context.Context, caller Caller, method string, params []byte,
) (*jsonrpc.Message, error) {
	header, err := c.BuildHeader(ctx, caller)
	if err != nil {
		return nil, err
	}
	if c.GrantServer != nil {
		return c.GrantServer.sendInternalRequest(ctx, caller.User, header, method, params)
	}
	return c.Server.SendInternalRequest(ctx, caller.User, header, method, params)
}

// ProbeServer requests health-check-url, if it is set, and runs a handshake with header from BuildHeader.
// It returns a description of the server.
func (c *Connector) ProbeServer(ctx context.Context, header http.Header) (string, error) {
	if c.Config.HealthCheckURL != "" {
		if err := c.Server.CheckHealth(ctx); err != nil {
			return "", fmt.Errorf("health-check-url: %w", err)
		}
	}
	return c.Server.ProbeHandshake(ctx, header)
}
