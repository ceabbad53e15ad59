package test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"mcp-guardian/internal/audit/export/elastic/elastictest"
	h "mcp-guardian/test/harness"
)

// shipOneCall starts a gateway that ships to a mock cluster in the given state, and waits for one call's document.
func shipOneCall(t *testing.T, initial elastictest.State, arguments string) (*h.Gateway, elastictest.State) {
	t.Helper()
	var cluster elastictest.Cluster
	cluster.UpdateState(func(s *elastictest.State) { *s = initial })
	g := h.StartGateway(t, fmt.Sprintf("servers: {db: {%s}}\naudit: {sync-interval: 10ms, elasticsearch: {urls: %q}}",
		h.NewServer(t, h.Streamable).Keys, h.StartHTTPServer(t, cluster.ServeHTTP)))
	g.CallTool("db", "", "echo", arguments)
	h.WaitUntil(t, "the document", func() bool { return len(cluster.State().Documents) > 0 })
	return g, cluster.State()
}

func TestForbiddenMappingUpgradeIsReported(t *testing.T) {
	t.Parallel()
	g, cluster := shipOneCall(t, elastictest.State{
		Stream: true, Mapping: `{"properties":{}}`,
		Template: `{"version":0,"_meta":{"owner":"mcp-guardian"},"template":{"mappings":{}}}`,
		Refuse: func(r *http.Request) int {
			if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/_mapping") {
				return http.StatusForbidden
			}
			return 0
		},
	}, `{}`)
	if !strings.Contains(cluster.Template, "traceId") {
		t.Fatalf("the template was not upgraded: %s", cluster.Template)
	}
	g.WaitForLog(`updating the mapping: HTTP 403.*manage`)
	h.WaitUntil(t, "the error in the status", func() bool { return strings.Contains(g.GetAdmin("/api/status").Body, "HTTP 403") })
	assertCheckOutput(t, g.Run("", "check"), 0, "warn  elasticsearch", "mapping lacks fields")
}

func TestShippedRecordVerifiesAfterSourceIsRebuilt(t *testing.T) {
	t.Parallel()
	g, cluster := shipOneCall(t, elastictest.State{}, `{"text":"<é\u2028\"\\>"}`)
	var document struct{ Event struct{ Original string } } // field values are all that a rebuilt _source keeps
	if err := json.Unmarshal([]byte(slices.Collect(maps.Values(cluster.Documents))[0]), &document); err != nil {
		t.Fatal(err)
	}
	if expected := string(g.ReadRecords()[0].Line); document.Event.Original != expected {
		t.Fatalf("event.original is %q, expected %q", document.Event.Original, expected)
	}
	path := h.WriteFile(t, t.TempDir(), "shipped.jsonl", document.Event.Original+"\n")
	if r := g.Run("", "audit", "verify", path); r.Code != 0 {
		t.Errorf("audit verify: %+v", r)
	}
}
