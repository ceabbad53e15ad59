package storetest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"mcp-guardian/internal/audit/export/elastic/elastictest"
)

// OpenWithCluster opens a fixture that ships to a mock cluster. elasticsearch holds members of that section.
func OpenWithCluster(t *testing.T, settings, elasticsearch string) (*Fixture, *elastictest.Cluster) {
	var cluster elastictest.Cluster
	server := httptest.NewServer(&cluster)
	t.Cleanup(server.Close)
	return OpenFixture(t, fmt.Sprintf("elasticsearch: {urls: %q, %s}, %s", server.URL, elasticsearch, settings)), &cluster
}

// SetClusterDown makes cluster answer every request with status 503 while down is true.
func SetClusterDown(cluster *elastictest.Cluster, down bool) {
	cluster.UpdateState(func(s *elastictest.State) {
		s.Refuse = func(*http.Request) int { return map[bool]int{true: http.StatusServiceUnavailable}[down] }
	})
}

// WaitUntilShipped flushes the log and waits until the shipping lag is 0.
func (f *Fixture) WaitUntilShipped() {
	f.t.Helper()
	f.Log.RunMaintenance()
	WaitUntil(f.t, "all is shipped", func() bool { return f.Log.Status().Lag == 0 })
}
