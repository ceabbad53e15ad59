package elastic

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"mcp-guardian/internal/audit/export/elastic/elastictest"
	"mcp-guardian/internal/config"
)

func parseSettings(text string) (*config.Elasticsearch, error) {
	cfg, err := config.Parse("guardian.yaml", []byte("guardian: {data-dir: x, audit: {elasticsearch: {"+text+"}}}"))
	if err != nil {
		return nil, err
	}
	return cfg.Audit.Elasticsearch, nil
}

func newClient(t *testing.T, text string) *Client {
	t.Helper()
	cfg, err := parseSettings(text)
	if err != nil {
		t.Fatal(err)
	}
	c, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func startCluster(t *testing.T, state elastictest.State) (*Client, *elastictest.Cluster) {
	var cluster elastictest.Cluster
	cluster.UpdateState(func(s *elastictest.State) { *s = state })
	server := httptest.NewServer(&cluster)
	t.Cleanup(server.Close)
	return newClient(t, "data-stream: audit, urls: '"+server.URL+"/'"), &cluster
}

func newRecordLines(ids ...string) (out [][]byte) {
	for _, id := range ids {
		out = append(out, fmt.Appendf(nil, `{"id":%q,"timestamp":"2027-01-02T03:48:28.120Z"}`, id))
	}
	return out
}

// sendLines returns how many lines are to be sent again, and why others were rejected.
func sendLines(t *testing.T, c *Client, lines [][]byte) string {
	t.Helper()
	again, rejected, err := c.SendBatch(t.Context(), lines)
	if (err != nil) != (len(again) > 0) || strings.Contains(fmt.Sprint(err), "payload") {
		t.Errorf("%d lines to send again, and the error is %v", len(again), err)
	}
	result := fmt.Sprint(len(again))
	for _, r := range rejected {
		result += " " + r.Type
	}
	return result
}

func TestADocumentIsTheRecordWithECSNames(t *testing.T) {
	const record = `"id":"a","timestamp":"T","traceId":"t","spanId":"s","userId":"al\"ice","method":"tools/call","outcome":"denied","durationMs":42}`
	actual, _ := appendAction(nil, []byte("{"+record))
	expected := `{"create":{"_id":"a"}}` + "\n" + `{"@timestamp":"T","trace":{"id":"t"},"span":{"id":"s"},"user":{"id":"al\"ice"},` +
		`"event":{"dataset":"mcp_guardian.audit","outcome":"failure","duration":42000000,"action":"tools/call",` +
		`"original":` + strconv.Quote("{"+record) + "}," + record + "\n"
	if string(actual) != expected {
		t.Errorf("actual   %s\nexpected %s", actual, expected)
	}
}

func TestTemplateIsInstalledFirstAndDuplicatesAreStoredOnce(t *testing.T) {
	c, cluster := startCluster(t, elastictest.State{})
	actual := sendLines(t, c, newRecordLines("a", "b")) + sendLines(t, c, newRecordLines("b", "c"))
	s := cluster.State()
	expected := []string{
		"GET /_data_stream/audit", "GET /_index_template/audit", "PUT /_index_template/audit", "PUT /_data_stream/audit",
		"GET /_data_stream/audit", "POST /audit/_bulk", "POST /audit/_bulk",
	}
	if actual != "00" || len(s.Documents) != 3 || !slices.Equal(s.Requests, expected) || !strings.Contains(s.Template, `["audit"]`) {
		t.Errorf("%s, %d documents, after %q", actual, len(s.Documents), s.Requests)
	}
}

func TestDuplicateAfterRolloverIsStoredOnceWithReadPrivilege(t *testing.T) {
	for status, expected := range map[int]string{0: "[c d e] after 3 searches", http.StatusForbidden: "[a b c d e] after 1 searches"} {
		c, cluster := startCluster(t, elastictest.State{Stream: true, Rolled: map[string]string{"a": "{}", "b": "{}"}, Refuse: func(r *http.Request) int {
			return map[bool]int{true: status}[strings.HasSuffix(r.URL.Path, "_search")]
		}})
		sent := sendLines(t, c, newRecordLines("a")) + sendLines(t, c, newRecordLines("b", "c")) + sendLines(t, c, newRecordLines("d")) + sendLines(t, c, newRecordLines("e"))
		s := cluster.State()
		if actual := fmt.Sprint(slices.Sorted(maps.Keys(s.Documents)), " after ", strings.Count(fmt.Sprint(s.Requests), "_search"), " searches"); sent != "0000" || actual != expected {
			t.Errorf("%s, %s; expected %s", sent, actual, expected)
		}
	}
}

func TestEachItemIsRetriedOrRejectedByItsCause(t *testing.T) {
	failure := func(status int, kind string) string {
		return fmt.Sprintf(`{"status":%d,"error":{"type":%q,"reason":"a payload"}}`, status, kind)
	}
	for _, c := range []struct{ item, alone, besideOthers string }{
		{failure(429, "es_rejected_execution_exception"), "1", "1"},
		{failure(403, "cluster_block_exception"), "1", "1"},
		{failure(503, "unavailable_shards_exception"), "1", "1"},
		{failure(400, "illegal_argument_exception"), "1", "0 illegal_argument_exception"},
		{failure(400, "document_parsing_exception"), "0 document_parsing_exception", "0 document_parsing_exception"},
		{`{"status":400,"error":{"type":"other","reason":"an immense term"}}`, "0 other", "0 other"},
		{`{"status":201,"failure_store":"used"}`, "0 failure_store", "0 failure_store"},
		{`{}`, "1", "1"},
	} {
		client, _ := startCluster(t, elastictest.State{Item: func(document string) string {
			return map[bool]string{true: c.item}[strings.Contains(document, "odd")]
		}})
		if alone, beside := sendLines(t, client, newRecordLines("odd")), sendLines(t, client, newRecordLines("a", "odd", "b")); alone != c.alone || beside != c.besideOthers {
			t.Errorf("%s: alone %q, beside others %q", c.item, alone, beside)
		}
	}
}

func TestARequestThatIsTooLargeIsSplit(t *testing.T) {
	c, cluster := startCluster(t, elastictest.State{Template: "{}", Refuse: func(r *http.Request) int {
		return map[bool]int{true: http.StatusRequestEntityTooLarge}[r.ContentLength > 600]
	}})
	actual := sendLines(t, c, append(newRecordLines("a", "b", "c", strings.Repeat("x", 500), "d", "e", "f", "g"), []byte("damaged")))
	if n := len(cluster.State().Documents); actual != "0 too_large not_a_record" || n != 7 {
		t.Errorf("%s, and %d documents", actual, n)
	}
}

func TestDataStreamIsRecreatedAfterAClusterReset(t *testing.T) {
	c, cluster := startCluster(t, elastictest.State{})
	actual := sendLines(t, c, newRecordLines("a"))
	cluster.UpdateState(func(s *elastictest.State) { *s = elastictest.State{} })
	if actual += sendLines(t, c, newRecordLines("b")) + sendLines(t, c, newRecordLines("b")); actual != "010" || cluster.State().Template == "" {
		t.Error(actual)
	}
}

func TestAnAdministratorsTemplateIsKept(t *testing.T) {
	const lifecycle = `"settings":{"index.lifecycle.name":"ours"}`
	for installed, upgraded := range map[string]bool{
		`{"version":0,"template":{` + lifecycle + `}}`:                                                               false,
		`{"version":2,"_meta":{"owner":"mcp-guardian"},"template":{` + lifecycle + `}}`:                              false,
		`{"version":1,"priority":500,"_meta":{"owner":"mcp-guardian"},"template":{"mappings":{},` + lifecycle + `}}`: true,
	} {
		c, cluster := startCluster(t, elastictest.State{Template: installed, Stream: true, Mapping: "{}"})
		if result := sendLines(t, c, newRecordLines("a")); result != "0" {
			t.Errorf("with %s, the batch result is %q, expected no line to retry", installed, result)
		}
		s := cluster.State()
		if slices.Contains(s.Requests, "PUT /audit/_mapping") != strings.Contains(installed, "mcp-guardian") {
			t.Errorf("%s led to %q", installed, s.Requests)
		}
		if !strings.Contains(s.Template, lifecycle) || strings.Contains(s.Template, "traceId") != upgraded ||
			strings.Contains(s.Template, `"priority":1000000`) != upgraded {
			t.Errorf("%s became %s", installed, s.Template)
		}
	}
}

func TestWriteOnlyKeyRequiresAnExistingDataStream(t *testing.T) {
	for exists, expected := range map[bool]string{true: "0", false: "1"} {
		c, _ := startCluster(t, elastictest.State{Stream: exists, Refuse: func(r *http.Request) int {
			return map[bool]int{true: http.StatusForbidden}[strings.Contains(r.URL.Path, "_index_template")]
		}})
		if actual := sendLines(t, c, newRecordLines("a")); actual != expected {
			t.Errorf("with the data stream %v: %s", exists, actual)
		}
	}
}

func TestNonElasticsearchResponseCausesARetry(t *testing.T) {
	for _, body := range []string{"<html>Sign in</html>", "{}", `{"data_streams":[],"items":[]}`} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
		if actual := sendLines(t, newClient(t, "urls: '"+server.URL+"'"), newRecordLines("a")); actual != "1" {
			t.Errorf("%s: %s", body, actual)
		}
		server.Close()
	}
}

func TestClientUsesCredentialsAndCustomCA(t *testing.T) {
	var cluster elastictest.Cluster
	server := httptest.NewTLSServer(&cluster)
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	cluster.UpdateState(func(s *elastictest.State) {
		s.Refuse = func(r *http.Request) int {
			known := slices.Contains([]string{"APIKey aWQ6a2V5", "Basic aWQ6a2V5"}, r.Header.Get("Authorization"))
			return map[bool]int{false: http.StatusUnauthorized}[known]
		}
	})
	trusted := fmt.Sprintf("tls: {ca: %q}, ", ca)
	for credentials, expected := range map[string]string{
		trusted + "api-key: aWQ6a2V5":           "<nil>",
		trusted + "api-key: 'id:key'":           "<nil>",
		trusted + "username: id, password: key": "<nil>",
		trusted + "api-key: wrong":              "check api-key",
		"api-key: aWQ6a2V5":                     "certificate",
	} {
		if _, err := newClient(t, "urls: '"+server.URL+"', "+credentials).CheckConnection(t.Context()); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: %v", credentials, err)
		}
	}
}

func TestSettingsAreParsedAndValidated(t *testing.T) {
	cloud := func(text string) string {
		return "cloud-id: 'prod:" + base64.StdEncoding.EncodeToString([]byte(text)) + "'"
	}
	for text, expected := range map[string]string{
		cloud("cloud.example$abc$kibana"):           "[https://abc.cloud.example]",
		cloud("cloud.example:443$abc$kibana"):       "[https://abc.cloud.example:443]",
		cloud("cloud.example:443$abc:9243$kibana"):  "[https://abc.cloud.example:9243]",
		cloud("cloud.example"):                      "not a valid Cloud ID",
		"":                                          "needs urls or cloud-id",
		"urls: 'http://a', " + cloud("a$b"):         "not both",
		"urls: 'http://a', username: u":             "go together",
		"urls: 'http://a', data-stream: 'Audit/*'":  "lower-case",
		"urls: ['']":                                "is empty",
		"urls: 'http://a', api-key: k, username: u": "not both",
	} {
		cfg, err := parseSettings(text)
		actual := fmt.Sprint(err)
		if err == nil {
			actual = fmt.Sprint(cfg.URLs)
		}
		if !strings.Contains(actual, expected) {
			t.Errorf("%s: %s", text, actual)
		}
	}
}
