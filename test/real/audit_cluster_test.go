//go:build real

package real_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mcp-guardian/test/harness"
)

// A searchCluster is a search server and the name of a data stream in it.
type searchCluster struct {
	t       *testing.T
	url     string
	stream  string
	apiKey  string
	command func() *exec.Cmd
	process *harness.Process
}

// clusterTimeout is long enough for a JVM to start on a loaded machine.
const clusterTimeout = 5 * time.Minute

func waitForCluster(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(clusterTimeout); !done(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// getOrStartCluster returns the cluster that the environment names, or else an OpenSearch.
func getOrStartCluster(t *testing.T) *searchCluster {
	url := os.Getenv("GUARDIAN_TEST_ES_URL")
	if url == "" {
		return startOpenSearch(t)
	}
	return (&searchCluster{url: url, apiKey: os.Getenv("GUARDIAN_TEST_ES_API_KEY")}).withNewDataStream(t)
}

// withNewDataStream returns the same cluster with a data stream that is deleted afterwards.
func (c *searchCluster) withNewDataStream(t *testing.T) *searchCluster {
	c = &searchCluster{t: t, url: c.url, apiKey: c.apiKey, stream: "guardian-test-" + strings.ToLower(rand.Text())}
	t.Cleanup(func() {
		for _, kind := range []string{"/_data_stream/", "/_index_template/"} {
			_, _ = c.tryRequest(context.Background(), http.MethodDelete, kind+c.stream, "")
		}
	})
	return c
}

// startOpenSearch starts a node on loopback. A setting is "name=value".
func startOpenSearch(t *testing.T, settings ...string) *searchCluster {
	t.Helper()
	const nobody = 65534 // it refuses to run as root, and so cannot enter t.TempDir
	home := harness.GetToolPath(t, "env", "libexec", "opensearch")
	run, err := os.MkdirTemp("", "opensearch-") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(run) })
	options, err := os.ReadFile(filepath.Join(home, "config", "jvm.options"))
	err = errors.Join(err, os.MkdirAll(filepath.Join(home, "plugins"), 0o755), os.Mkdir(filepath.Join(run, "logs"), 0o755),
		os.CopyFS(filepath.Join(run, "config"), os.DirFS(filepath.Join(home, "config"))))
	harness.WriteFile(t, run, "config/jvm.options", strings.NewReplacer("logs/", run+"/logs/", "Path=data", "Path="+run).Replace(string(options)))
	attributes := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = errors.Join(err, filepath.WalkDir(run, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chown(path, nobody, nobody))
		}))
	}
	if err != nil {
		t.Fatal(err)
	}
	address := harness.FindFreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	var args []string
	for _, setting := range append(settings, "discovery.type=single-node", "network.host=127.0.0.1", "http.port="+port, "transport.port=0",
		"path.data="+run+"/data", "path.logs="+run+"/logs", "cluster.routing.allocation.disk.threshold_enabled=false") {
		args = append(args, "-E"+setting)
	}
	c := &searchCluster{t: t, url: "http://" + address, stream: "logs-mcp_guardian.audit-default", command: func() *exec.Cmd {
		cmd := exec.Command(filepath.Join(home, "bin", "opensearch"), args...)
		cmd.Dir, cmd.SysProcAttr = run, attributes
		cmd.Env = append(os.Environ(), "OPENSEARCH_JAVA_HOME="+harness.GetToolPath(t, "env", "lib", "jvm"),
			"OPENSEARCH_PATH_CONF="+run+"/config", "OPENSEARCH_TMPDIR="+run, "OPENSEARCH_JAVA_OPTS=-Xms512m -Xmx512m")
		return cmd
	}}
	c.startProcess()
	c.waitUntilReady()
	return c
}

func (c *searchCluster) startProcess() { c.process = harness.StartProcess(c.t, c.command()) }

func (c *searchCluster) waitUntilReady() {
	c.t.Helper()
	waitForCluster(c.t, "the search server", func() bool {
		if c.process.HasExited() {
			c.t.Fatalf("the search server ended:\n%s", c.process.Stdout())
		}
		r, err := c.tryRequest(c.t.Context(), http.MethodGet, "/_cluster/health?wait_for_status=yellow&timeout=1s", "")
		return err == nil && r.Status == http.StatusOK
	})
}

// formatConfig returns the value of the key elasticsearch.
func (c *searchCluster) formatConfig() string {
	return fmt.Sprintf("{urls: %q, data-stream: %q, api-key: %q}", c.url, c.stream, c.apiKey)
}

func (c *searchCluster) tryRequest(ctx context.Context, method, path, body string) (*harness.Reply, error) {
	headers := []string{"Accept: application/json"}
	if c.apiKey != "" {
		headers = append(headers, "Authorization: ApiKey "+c.apiKey)
	}
	return harness.TryRequest(ctx, method, c.url+path, body, headers...)
}

// requestDataStream makes a request about the data stream.
func (c *searchCluster) requestDataStream(method, path, body string) []byte {
	c.t.Helper()
	r, err := c.tryRequest(c.t.Context(), method, "/"+c.stream+path, body)
	if err != nil || r.Status/100 != 2 {
		c.t.Fatalf("%s %s: %v, %v", method, path, r, err)
	}
	return []byte(r.Body)
}

func (c *searchCluster) countDocuments(query string) int {
	c.t.Helper()
	c.requestDataStream(http.MethodPost, "/_refresh", "")
	var reply struct{ Count int }
	if err := json.Unmarshal(c.requestDataStream(http.MethodPost, "/_count", `{"query":`+query+`}`), &reply); err != nil {
		c.t.Fatal(err)
	}
	return reply.Count
}

// searchDocuments returns the source of each document that a query finds.
func (c *searchCluster) searchDocuments(query string) (sources []json.RawMessage) {
	c.t.Helper()
	c.requestDataStream(http.MethodPost, "/_refresh", "")
	for after := `[0,""]`; ; {
		var reply struct {
			Hits struct {
				Hits []struct {
					Source json.RawMessage `json:"_source"`
					Sort   json.RawMessage
				}
			}
		}
		page := c.requestDataStream(http.MethodPost, "/_search", `{"size":5000,"sort":["seq","id"],"search_after":`+after+`,"query":`+query+`}`)
		if err := json.Unmarshal(page, &reply); err != nil {
			c.t.Fatal(err)
		}
		if len(reply.Hits.Hits) == 0 {
			return sources
		}
		for _, hit := range reply.Hits.Hits {
			sources, after = append(sources, hit.Source), string(hit.Sort)
		}
	}
}
