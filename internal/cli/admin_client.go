package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
	"mcp-guardian/internal/seal"
	"mcp-guardian/internal/visible"
)

// tokenVariable is the environment variable with the user's access token. A flag would expose the token in the
// process list.
const tokenVariable = "GUARDIAN_TOKEN"

func readEnvironmentToken() string {
	return tokenWrapping.ReplaceAllString(os.Getenv(tokenVariable), "")
}

const adminTimeout = 30 * time.Second

// adminClient is a client of a running gateway's admin listener.
type adminClient struct {
	*commandEnv
	url, ca string
}

// addFlags adds the flags that locate the admin listener to cmd and its subcommands.
func (a *adminClient) addFlags(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&a.url, "url", "", "the admin listener's `address` (default admin.listen)")
	cmd.PersistentFlags().StringVar(&a.ca, "ca", "", "a PEM `file` with the authorities to trust for it")
}

// resolveEndpoint returns the admin listener's base URL, TLS settings and bearer token, from the flags,
// tokenVariable and the configuration.
func (a *adminClient) resolveEndpoint() (base config.URL, clientTLS config.ClientTLS, token string, err error) {
	clientTLS.CA, token = config.Path(a.ca), readEnvironmentToken()
	if err := base.UnmarshalText([]byte(strings.TrimSuffix(a.url, "/"))); err != nil {
		return base, clientTLS, "", fmt.Errorf("--url: %w", err)
	}
	if u := base.Parsed(); base != "" && !config.IsLoopbackHost(u.Host) && token == "" {
		return base, clientTLS, "", errors.New("the local admin token is not sent to a non-loopback --url; put a token in " + tokenVariable)
	} else if base != "" && token != "" {
		return base, clientTLS, token, nil
	}

	cfg, err := a.loadConfigOrDefault()
	if err != nil {
		return base, clientTLS, "", err
	}
	host, port, _ := net.SplitHostPort(cfg.Admin.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	scheme := "http://"
	if cfg.Admin.TLS != nil {
		scheme, clientTLS.CA = "https://", cmp.Or(clientTLS.CA, cfg.Admin.TLS.Cert)
	}
	if base = cmp.Or(base, config.URL(scheme+net.JoinHostPort(host, port))); token == "" {
		if token, err = seal.Load(cfg.DataFile(config.AdminTokenFile)); err != nil {
			err = fmt.Errorf("%w; name the gateway's configuration with --config, or put your access token in %s", err, tokenVariable)
		}
	}
	return base, clientTLS, token, err
}

// sendRequest sends one request and decodes the JSON response into result. For a status other than 200 it prints the
// response's message and returns errFinding.
func (a *adminClient) sendRequest(ctx context.Context, method, path string, body []byte, result any) error {
	base, clientTLS, token, err := a.resolveEndpoint()
	if err != nil {
		return err
	}
	tlsConfig, err := clientTLS.LoadConfig()
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, string(base)+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	client := http.Client{
		Timeout: adminTimeout, Transport: httptransport.New(httptransport.Options{TLS: tlsConfig}),
		CheckRedirect: httptransport.RefuseRedirect,
	}
	resp, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("%w; is the gateway running, and is this its admin listener?", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return json.NewDecoder(resp.Body).Decode(result)
	}
	var refusal struct{ Message string }
	_ = json.NewDecoder(resp.Body).Decode(&refusal) // resp.Status is the fallback
	fmt.Fprintln(a.stderr, "mcp-guardian:", visible.EscapeText(cmp.Or(refusal.Message, resp.Status)))
	return errFinding
}
