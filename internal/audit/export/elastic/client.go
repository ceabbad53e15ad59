// Package elastic writes audit records to a data stream of Elasticsearch or OpenSearch.
package elastic

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"

	"mcp-guardian/internal/config"
	"mcp-guardian/internal/httptransport"
	"mcp-guardian/internal/protocol/rawjson"
)

const (
	requestTimeout   = time.Minute
	checkTimeout     = 10 * time.Second
	maxResponseBytes = 32 << 20
)

// A Client is not safe for concurrent use.
type Client struct {
	// The transport is used without elasticsearch.Client, which reports a write
	// to OpenSearch as failed after it has succeeded, and without esapi, which is slow to compile.
	transport     *elastictransport.Client
	httpTransport *http.Transport
	stream        string // needs no escaping in a URL
	isPrepared    bool
	warning       error // see GetWarning
	// mayResendAcrossRollover is true if the next lines may already be in an earlier backing index, where the
	// cluster does not detect duplicate IDs.
	mayResendAcrossRollover bool
	maxRequestBytes         int // 0 until a request fails with status 413
}

// New returns a client. It does not connect.
func New(cfg *config.Elasticsearch) (*Client, error) {
	tlsConfig, err := cfg.TLS.LoadConfig()
	if err != nil {
		return nil, err
	}
	c := &Client{stream: cfg.DataStream, httpTransport: httptransport.New(httptransport.Options{TLS: tlsConfig})}
	var nodes []*url.URL
	for _, address := range cfg.URLs {
		node := address.Parsed()
		node.Path = strings.TrimRight(node.Path, "/")
		nodes = append(nodes, node)
	}
	key := string(cfg.APIKey)
	if strings.Contains(key, ":") {
		key = base64.StdEncoding.EncodeToString([]byte(key))
	}
	c.transport, err = elastictransport.NewClient(
		elastictransport.WithURLs(nodes...), elastictransport.WithTransport(c.httpTransport),
		elastictransport.WithUserAgent("mcp-guardian"),
		elastictransport.WithAPIKey(key), elastictransport.WithBasicAuth(cfg.Username, string(cfg.Password)),
		elastictransport.WithDisableRetry(),
	)
	return c, err
}

// Close drops the idle connections. It may be called at any time.
func (c *Client) Close() { c.httpTransport.CloseIdleConnections() }

// A statusError is an HTTP error from the cluster. reason is empty if it could quote a record.
type statusError struct {
	operation string
	status    int
	errorType string
	reason    string
}

func (e *statusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s: HTTP %d %.100s %.300s", e.operation, e.status, e.errorType, e.reason))
	if e.status == http.StatusUnauthorized {
		text += "; check api-key, or username and password"
	}
	return text
}

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.status == status
}

// formatFilterQuery returns the query that limits a response body to the members at paths.
func formatFilterQuery(paths ...string) string {
	return "?filter_path=" + url.QueryEscape(strings.Join(paths, ","))
}

// sendRequest returns the parsed response body, and a *statusError for an error status. The operation prefixes
// errors. target is the escaped path and query; the transport chooses the node.
func (c *Client) sendRequest(ctx context.Context, operation, method, target string, payload []byte) (rawjson.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(payload))
	if err != nil {
		return rawjson.Value{}, fmt.Errorf("%s: %w", operation, err)
	}
	if payload != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.transport.Perform(request)
	if err != nil {
		return rawjson.Value{}, fmt.Errorf("%s: %w", operation, err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return rawjson.Value{}, fmt.Errorf("%s: %w", operation, err)
	}
	body, err := rawjson.Parse(data, rawjson.Limits{})
	if response.StatusCode >= http.StatusMultipleChoices {
		e := &statusError{operation: operation, status: response.StatusCode, errorType: body.Get("error", "type").Str()}
		if operation != bulkOperation {
			e.reason = body.Get("error", "reason").Str()
		}
		return body, e
	}
	if err != nil {
		return body, fmt.Errorf("%s: the reply is not JSON; is this the address of Elasticsearch?", operation)
	}
	return body, nil
}
