//go:build bench && linux

package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "mcp-guardian/test/harness"
)

type loadResult struct {
	latencies    []time.Duration
	elapsed, cpu time.Duration
}

func (r *loadResult) mergeResult(more loadResult) {
	r.latencies, r.elapsed, r.cpu = append(r.latencies, more.latencies...), r.elapsed+more.elapsed, r.cpu+more.cpu
}

func (r *loadResult) getCPUPerCall() float64 { return r.cpu.Seconds() / float64(len(r.latencies)) }

var (
	client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}, Timeout: time.Minute}
	serial atomic.Int64 // makes every request different
)

// runLoad sends workload w to proxy p for duration d, and checks every response.
func (r *testbed) runLoad(b *testing.B, p *proxyProcess, w *workload, d time.Duration) loadResult {
	users := cmp.Or(w.users, 100)
	for len(r.tokens) < users {
		r.tokens = append(r.tokens, "Bearer "+r.issuer.IssueToken(fmt.Sprint("user-", len(r.tokens)), "analyst"))
	}
	callers := make([]*loadClient, w.connections)
	for i := range callers {
		callers[i] = &loadClient{proxy: p, workload: w, url: p.url, tokens: r.tokens[:users]}
		if p.process != nil && (w.legacy || w.session) {
			defer callers[i].openSession(b, r.tokens[i])()
		}
	}
	var running sync.WaitGroup
	start, cpu := time.Now(), p.getCPUTime()
	for _, c := range callers {
		running.Go(func() {
			for time.Since(start) < d && !b.Failed() {
				if err := c.sendCall(); err != nil {
					b.Errorf("%s, %s: %v", w.name, p.name, err)
				}
			}
		})
	}
	if running.Wait(); b.Failed() {
		b.FailNow()
	}
	total := loadResult{elapsed: time.Since(start), cpu: p.getCPUTime() - cpu}
	for _, c := range callers {
		total.latencies = append(total.latencies, c.latencies...)
	}
	return total
}

// A loadClient sends calls sequentially.
type loadClient struct {
	proxy     *proxyProcess
	workload  *workload
	url       string
	tokens    []string
	session   string
	stream    *h.Stream // of an HTTP+SSE client
	reply     bytes.Buffer
	latencies []time.Duration
}

// openSession opens a session with token, and returns a function that closes it.
func (c *loadClient) openSession(b *testing.B, token string) func() {
	c.tokens = []string{token}
	auth := "Authorization: " + token
	if !c.workload.legacy {
		headers := h.OpenSession(b, c.url, auth)
		_, c.session, _ = strings.Cut(headers[1], ": ")
		return func() { h.DoRequest(b, http.MethodDelete, c.url, "", headers...) }
	}
	c.stream = h.OpenStream(b, http.MethodGet, c.url+"/sse", "", auth)
	c.url = strings.TrimSuffix(c.url, "/mcp/db") + c.stream.Next().Data
	h.PostMessage(b, c.url, h.InitializeRequest, auth)
	c.stream.NextMessage()
	return c.stream.Close
}

func (c *loadClient) sendCall() error {
	n := serial.Add(1)
	id := strconv.FormatInt(n, 10)
	req, err := http.NewRequest(http.MethodPost, c.url, strings.NewReader(c.workload.formatRequest(id)))
	if err != nil {
		return err
	}
	req.Header = http.Header{
		"Authorization": {c.tokens[int(n)%len(c.tokens)]}, "Content-Type": {"application/json"},
		"Accept": {"application/json, text/event-stream"}, "Mcp-Protocol-Version": {"2025-11-25"},
	}
	if c.workload.stateless {
		req.Header["Mcp-Protocol-Version"], req.Header["Mcp-Method"], req.Header["Mcp-Name"] = []string{"2026-07-28"}, []string{"tools/call"}, []string{"query_db"}
	}
	if c.session != "" {
		req.Header.Set("Mcp-Session-Id", c.session)
	}
	start := time.Now()
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	c.reply.Reset()
	_, err = c.reply.ReadFrom(resp.Body)
	if resp.Body.Close(); c.stream != nil {
		c.reply.WriteString(c.stream.NextMessage().Data)
	}
	c.latencies = append(c.latencies, time.Since(start))
	return errors.Join(err, c.checkResponse(id))
}

func (c *loadClient) checkResponse(id string) error {
	reply, w := c.reply.Bytes(), c.workload
	right := extractTextBetween(reply, `"id":`, ',') == id
	switch {
	case c.proxy.process != nil:
		right = right && bytes.Contains(reply, []byte(w.shows)) && !bytes.Contains(reply, []byte(w.hides))
	case c.proxy.name == "peer":
		right = right && bytes.Contains(reply, []byte(`"result"`))
	default:
		right = right && bytes.Contains(reply, w.formatResult(id))
	}
	if !right {
		return fmt.Errorf("a wrong reply to request %s: %.300s", id, reply)
	}
	return nil
}
