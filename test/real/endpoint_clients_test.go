//go:build real

package real_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	h "mcp-guardian/test/harness"
)

// A signInClient runs one real client, which is given the endpoint's URL and no token. The client makes the calls and
// lists the tools. The list comes last, because a call waits for a member that starts slowly and a list does not.
type signInClient struct {
	t          *testing.T
	url, login string
	home       string // where the client stores its tokens
	calls      []memberCall

	output      strings.Builder // the results and the tool names
	signInCount int
}

func (c *signInClient) signIn(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
	c.signInCount++
	return newAuthorizationCodeFetcher(c.login)(ctx, args)
}

func (c *signInClient) runGoClient(revision string) {
	handler, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		PreregisteredClient: &oauthex.ClientCredentials{ClientID: "registered"},
		RedirectURL:         signInCallback, AuthorizationCodeFetcher: c.signIn,
	})
	if err != nil {
		c.t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(c.t.Context(),
		&mcp.StreamableClientTransport{Endpoint: c.url, OAuthHandler: handler}, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	if err != nil {
		c.t.Fatal(err)
	}
	defer session.Close()
	if version := session.InitializeResult().ProtocolVersion; version != revision {
		c.t.Errorf("got the revision %s, expected %s", version, revision)
	}
	for _, call := range c.calls {
		text, err := h.CallTool(c.t.Context(), session, call.Name, string(call.Arguments))
		fmt.Fprintln(&c.output, text, err)
	}
	list, err := session.ListTools(c.t.Context(), nil)
	fmt.Fprintln(&c.output, h.EncodeJSON(list), err)
}

var authorizationURL = regexp.MustCompile(`(http://\S+/auth\?\S+)\n`)

// runCommand runs cmd, and signs in at each authorization URL that it prints. A client without a callback listener
// gets the code and the state on standard input.
func (c *signInClient) runCommand(cmd *exec.Cmd) {
	// BROWSER=true makes opening a browser succeed without one. By default the Inspector stores tokens in the OS keychain.
	cmd.Env = append(cmd.Environ(), "HOME="+c.home, "BROWSER=true", "DISPLAY=",
		"MCP_AUTO_OPEN_ENABLED=true", "MCP_INSPECTOR_SECRET_STORE=file")
	stdin, err := cmd.StdinPipe()
	if err != nil {
		c.t.Fatal(err)
	}
	process := h.StartProcess(c.t, cmd)
	var visited []string
	for !process.HasExited() {
		url, outputLength := "", len(process.Stdout())
		h.WaitUntil(c.t, "an authorization URL, a result or the client's exit", func() bool {
			for _, match := range authorizationURL.FindAllStringSubmatch(process.Log(), -1) {
				if !slices.Contains(visited, match[1]) {
					url = match[1]
				}
			}
			return url != "" || len(process.Stdout()) > outputLength || process.HasExited()
		})
		if url == "" {
			continue
		}
		visited = append(visited, url)
		result, err := c.signIn(c.t.Context(), &auth.AuthorizationArgs{URL: url})
		if err != nil {
			c.t.Fatal(err)
		}
		if result != nil {
			fmt.Fprintln(stdin, result.Code, result.State)
		}
	}
	if code := process.Wait(); code != 0 {
		c.t.Fatalf("the client exited with %d: %s", code, process.Stdout())
	}
	c.output.WriteString(process.Stdout())
}

func (c *signInClient) runTypeScriptClient() {
	c.runCommand(h.NewNodeCommand(c.t, "endpoint.mjs", c.url, h.EncodeJSON(c.calls)))
}

func (c *signInClient) runPythonClient() {
	script := filepath.Join(h.GetProjectRoot(), "test", "real", "scripts", "endpoint_client.py")
	c.runCommand(exec.Command(getFastMCPCommand(c.t)[0], "-u", script, c.url, h.EncodeJSON(c.calls)))
}

func (c *signInClient) runMCPRemote() {
	remote := h.NewNodeCommand(c.t, h.GetToolPath(c.t, "npm", "node_modules", ".bin", "mcp-remote"),
		c.url, "--transport", "http-only", "--host", "127.0.0.1")
	c.runCommand(h.NewNodeCommand(c.t, "endpoint.mjs", append([]string{c.url, h.EncodeJSON(c.calls)}, remote.Args...)...))
}

// runInspectorCommands runs the Inspector once for each request. The later runs use the stored token.
func (c *signInClient) runInspectorCommands() {
	runRequest := func(args ...string) {
		c.runCommand(h.NewNodeCommand(c.t, h.GetToolPath(c.t, "npm", "node_modules", ".bin", "mcp-inspector"), append([]string{
			"--cli", c.url, "--transport", "http", "--callback-url", "http://127.0.0.1:0/oauth/callback",
		}, args...)...))
	}
	// The Inspector calls only a listed tool, so the list comes first.
	h.WaitUntil(c.t, "every member in the Inspector's list", func() bool {
		c.output.Reset()
		runRequest("--method", "tools/list")
		return !slices.ContainsFunc(c.calls, func(call memberCall) bool { return !strings.Contains(c.output.String(), call.Name) })
	})
	for _, call := range c.calls {
		runRequest("--method", "tools/call", "--tool-name", call.Name, "--tool-args-json", string(call.Arguments))
	}
}
