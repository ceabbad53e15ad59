package test

import (
	"net/http"
	"sync/atomic"
	"testing"

	h "mcp-guardian/test/harness"
)

func TestOfflineCheckDoesNotDownloadTheBundle(t *testing.T) {
	t.Parallel()
	var requestCount atomic.Int32
	url := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		http.NotFound(w, r)
	})
	directory := writeConfigDirectory(t, "policy: {bundle: {url: %q, insecure-unsigned: true}}", url+"/bundle.tar.gz")

	assertCheckOutput(t, h.Run(t, directory, "", "check", "--offline"), 0, "skip  policy: not compiled")
	if count := requestCount.Load(); count != 0 {
		t.Errorf("check --offline sent %d requests, expected none", count)
	}
	assertCheckOutput(t, h.Run(t, directory, "", "check"), 2, "the bundle cannot be fetched")
}
