//go:build real

package real_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// maxResidentMiB leaves a margin below the 2 GiB of docs/deploy/kubernetes/gateway.yaml.
const maxResidentMiB = 1843

// rowLimitPolicy makes the gateway convert every row to OPA terms.
const rowLimitPolicy = `package guardian.rules.rows

deny contains "too many rows" if count(input.arguments.rows) > 100000
`

// A memoryLoad is callCount parallel calls with the same arguments and the same result.
type memoryLoad struct {
	name              string
	callCount         int
	arguments, result string
}

// buildRows returns an object of about size bytes, with an array that repeats element.
func buildRows(element string, size int) string {
	return `{"rows":[` + strings.Repeat(element+",", size/(len(element)+1)-1) + element + `]}`
}

func getPeakResidentMiB(t *testing.T, g *h.Gateway) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.Cmd.Process.Pid))
	if err != nil {
		t.Fatal(err)
	}
	kibibytes, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	return kibibytes >> 10
}

// postAndDiscard returns the first KiB of the response, and reads the rest without keeping it.
func postAndDiscard(ctx context.Context, url, token, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	head, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return string(head), err
}

// Without an issuer no per-user limit applies, so the load can fill the whole budget.
func TestMemoryStaysBoundedUnderLoad(t *testing.T) {
	encoded := `"` + base64.StdEncoding.EncodeToString([]byte("to ann@example.com")) + `"`
	loads := []memoryLoad{
		{"inserts", 250, buildRows(`{"id":12345,"name":"customer","amount":1234}`, 876<<10), `{}`},
		{"integers", 100, `{}`, buildRows("1", 8<<20)},
		{"addresses", 4, `{}`, h.FormatTextResult(strings.Repeat("10.1.2.3 ", 63<<20/9))},
		{"base64", 1, `{}`, buildRows(encoded, 60<<20)},
	}
	for _, load := range loads {
		t.Run(load.name, func(t *testing.T) { runMemoryLoads(t, nil, load) })
	}
	// Each load belongs to another user.
	loads[0].callCount, loads[1].callCount, loads[2].callCount = 100, 20, 1
	t.Run("mixed", func(t *testing.T) { runMemoryLoads(t, h.NewIssuer(t), loads[:3]...) })
}

// runMemoryLoads runs loads at the same time. issuer may be nil.
func runMemoryLoads(t *testing.T, issuer *h.Issuer, loads ...memoryLoad) {
	results, tokens, authConfig := map[string][]byte{}, map[string]string{}, ""
	for _, load := range loads {
		results[load.name] = []byte(load.result)
	}
	if issuer != nil {
		authConfig, tokens["echo"] = h.FormatAuthConfig(issuer), issuer.IssueToken("bystander")
		for _, load := range loads {
			tokens[load.name] = issuer.IssueToken(load.name)
		}
	}
	server := h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		if m.Params.Get("name").EqualsString("echo") {
			fmt.Fprint(w, h.FormatResponse(m, h.FormatTextResult("hi")))
			return
		}
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":`, m.ID.Raw())
		_, _ = w.Write(results[m.Params.Get("name").Str()])
		fmt.Fprint(w, "}")
	})
	dir := t.TempDir()
	h.WriteFile(t, dir, "rows.rego", rowLimitPolicy)
	g := h.StartGatewayIn(t, dir, "servers: {db: {url: "+server+"}}\npolicy: {paths: rows.rego}\n"+authConfig)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()

	var calls sync.WaitGroup
	var refusedCount atomic.Int64
	for _, load := range loads {
		body := h.FormatToolCall("1", load.name, load.arguments)
		for range load.callCount {
			calls.Go(func() {
				head, err := postAndDiscard(ctx, g.Endpoint("db")+"/message", tokens[load.name], body)
				switch {
				case err == nil && strings.Contains(head, `"result":`):
				case err == nil && len(body) > len(load.result) && strings.Contains(head, `"callStatus":"not_run"`):
					refusedCount.Add(1) // a slow machine reaches limits.memory-timeout or limits.policy-timeout
				default:
					t.Errorf("a call of %s got %.300s, %v", load.name, head, err)
				}
			})
		}
	}
	go func() {
		calls.Wait()
		cancel()
	}()

	smallCallCount, slowest := 0, time.Duration(0)
	for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
		start := time.Now()
		reply, err := postAndDiscard(ctx, g.Endpoint("db")+"/message", tokens["echo"], h.FormatToolCall("1", "echo", `{}`))
		if ctx.Err() == nil && (err != nil || !strings.Contains(reply, `"text":"hi"`)) {
			t.Errorf("a small call got %s, %v", reply, err)
		}
		smallCallCount, slowest = smallCallCount+1, max(slowest, time.Since(start))
	}
	calls.Wait()
	peak := getPeakResidentMiB(t, g)
	t.Logf("peak: %d MiB; %d of %d calls refused unsent; %d small calls, the slowest in %v",
		peak, refusedCount.Load(), loads[0].callCount, smallCallCount, slowest.Round(time.Millisecond))
	if peak > maxResidentMiB {
		t.Errorf("peak resident memory is %d MiB, expected at most %d MiB", peak, maxResidentMiB)
	}
	if actual, limit := int(refusedCount.Load()), loads[0].callCount/2; actual > limit {
		t.Errorf("%d of %d calls were refused, expected at most %d", actual, loads[0].callCount, limit)
	}
}
