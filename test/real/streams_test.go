//go:build real

package real_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	h "mcp-guardian/test/harness"
)

func getGaugeValue(t *testing.T, g *h.Gateway, name string) int {
	t.Helper()
	match := regexp.MustCompile(`\n` + name + ` (\S+)`).FindStringSubmatch(g.GetAdmin("/metrics").Body)
	if match == nil {
		t.Fatalf("there is no metric %s", name)
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return int(value)
}

// Each client stream also opens an upstream stream, which is the case that uses most memory.
func TestIdleStreamsUseBoundedMemoryAndDoNotLeak(t *testing.T) {
	const streams, maxStreamKiB = 5000, 100
	var sessions, listening atomic.Int64
	server := h.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			listening.Add(1)
			defer listening.Add(-1)
			<-r.Context().Done()
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Mcp-Session-Id", fmt.Sprint(sessions.Add(1)))
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"hello","result":{"protocolVersion":"2025-11-25"}}`)
	})
	for _, clientMode := range []h.ClientMode{h.Legacy, h.Sessions} {
		t.Run(string(clientMode), func(t *testing.T) {
			g := h.StartGateway(t, "servers: {db: {url: "+server+"/mcp}}")
			const rss, heap, goroutines = "process_resident_memory_bytes", "go_memstats_heap_alloc_bytes", "go_goroutines"
			rssBefore, heapBefore, goroutinesBefore := getGaugeValue(t, g, rss), getGaugeValue(t, g, heap), getGaugeValue(t, g, goroutines)
			open := make([]*h.Stream, streams)
			for i := range open {
				if clientMode == h.Legacy {
					open[i] = h.OpenStream(t, http.MethodGet, g.Endpoint("db")+"/sse", "")
					h.PostMessage(t, g.URL+strings.TrimSpace(open[i].Next().Data), h.InitializeRequest)
				} else {
					open[i] = h.OpenStream(t, http.MethodGet, g.Endpoint("db"), "", h.OpenSession(t, g.Endpoint("db"))...)
				}
			}
			h.WaitUntil(t, "every stream to reach the server", func() bool { return listening.Load() == streams })
			streamKiB := (getGaugeValue(t, g, rss) - rssBefore) / streams >> 10
			t.Logf("%d KiB of resident memory for each stream", streamKiB)
			if streamKiB > maxStreamKiB {
				t.Errorf("each stream uses %d KiB of resident memory, expected at most %d KiB", streamKiB, maxStreamKiB)
			}
			for _, stream := range open {
				stream.Close()
			}
			h.WaitUntil(t, "the goroutines to end", func() bool { return listening.Load() == 0 && getGaugeValue(t, g, goroutines) <= goroutinesBefore+2 })
			// The runtime retains the descriptors of exited goroutines, and the audit ring buffer is full.
			h.WaitUntil(t, "the heap to shrink", func() bool { g.GetAdmin("/api/debug/heap?gc=1"); return getGaugeValue(t, g, heap) < heapBefore+24<<20 })
			t.Logf("goroutines: %d before, %d after; heap: %d MiB before, %d MiB after",
				goroutinesBefore, getGaugeValue(t, g, goroutines), heapBefore>>20, getGaugeValue(t, g, heap)>>20)
		})
	}
}
