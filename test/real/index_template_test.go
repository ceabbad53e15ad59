//go:build real

package real_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/test/audittest"
	h "mcp-guardian/test/harness"
)

func (c *searchCluster) sendRequest(method, path, body string) string {
	c.t.Helper()
	r, err := c.tryRequest(c.t.Context(), method, path, body)
	if err != nil || r.Status != http.StatusOK {
		c.t.Fatalf("%s %s: %v, %v", method, path, r, err)
	}
	return r.Body
}

// installWildcardTemplate installs a template that matches the data stream and maps no field of a record.
func (c *searchCluster) installWildcardTemplate(priority int) {
	c.sendRequest(http.MethodPut, "/_index_template/wildcard-"+c.stream, fmt.Sprintf(
		`{"index_patterns":["%s*"],"data_stream":{},"priority":%d,"template":{"mappings":{"dynamic":false}}}`, c.stream, priority))
}

func (c *searchCluster) startGateway() *h.Gateway {
	return h.StartGateway(c.t, fmt.Sprintf("servers: {db: {%s}}\naudit: {elasticsearch: %s}", h.NewServer(c.t, h.Streamable).Keys, c.formatConfig()))
}

// expectIndexedCall ships one call, and checks that it is searchable and verifiable and that check passes.
func (c *searchCluster) expectIndexedCall(g *h.Gateway) {
	c.t.Helper()
	g.CallTool("db", "", "echo", `{"text":"<é>"}`)
	waitForCluster(c.t, "shipping to end or fail", func() bool {
		return audittest.GetMetric(g, "guardian_audit_shipping_lag_records") == 0 || strings.Contains(g.Log(), "HTTP 400")
	})
	if stream := c.sendRequest(http.MethodGet, "/_data_stream/"+c.stream, ""); !strings.Contains(stream, `"template":"`+c.stream) {
		c.t.Fatalf("the stream has another template: %s", stream)
	}
	sources := c.searchDocuments(`{"term":{"tool":"echo"}}`)
	var document struct{ Event struct{ Original string } }
	if len(sources) != 1 || json.Unmarshal(sources[0], &document) != nil {
		c.t.Fatalf("the search found %s", sources)
	}
	path := h.WriteFile(c.t, c.t.TempDir(), "shipped.jsonl", document.Event.Original+"\n")
	if r := g.Run("", "audit", "verify", path); r.Code != 0 {
		c.t.Errorf("audit verify: %+v", r)
	}
	if r := g.Run("", "check"); !strings.Contains(r.Stdout, "ok    elasticsearch") {
		c.t.Errorf("check: %+v", r)
	}
}

func TestIndexTemplateTakesPrecedence(t *testing.T) {
	node := startOpenSearch(t)
	for _, priority := range []int{500, 501} {
		t.Run(fmt.Sprint("over priority ", priority), func(t *testing.T) {
			c := node.withNewDataStream(t)
			c.installWildcardTemplate(priority)
			c.expectIndexedCall(c.startGateway())
		})
	}
	t.Run("after an upgrade of a stream that had another template", func(t *testing.T) {
		c := node.withNewDataStream(t)
		g := c.startGateway()
		released := regexp.MustCompile(`"priority": \d+,\s+"version": \d+`).
			ReplaceAllString(g.Run("", "audit", "template").Stdout, `"priority": 500, "version": 1`)
		c.sendRequest(http.MethodPut, "/_index_template/"+c.stream, released)
		c.installWildcardTemplate(501)
		c.sendRequest(http.MethodPut, "/_data_stream/"+c.stream, "")
		c.expectIndexedCall(g)
	})
	t.Run("or check fails", func(t *testing.T) {
		c := node.withNewDataStream(t)
		c.installWildcardTemplate(2_000_000)
		g := c.startGateway()
		for range 2 { // before and after the stream is created
			if r := g.Run("", "check"); r.Code != 1 || !strings.Contains(r.Stdout, "wildcard-") {
				t.Fatalf("check: %+v", r)
			}
			g.CallTool("db", "", "echo", `{}`)
			g.WaitForLog(`misconfigured data stream.*wildcard-`)
		}
	})
}
