//go:build bench && linux

// Package bench measures the built binary beside proxies that check nothing. "make bench" runs it.
//
// The proxy under test has the first core; the upstream and the load share the
// others. Proxies alternate in short time slices, so that noise affects them equally.
package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	h "mcp-guardian/test/harness"
)

var (
	only     = flag.String("only", "small,rows,source,list,endpoint", "the `workloads` to run, or all; \"commands\" times the command line")
	duration = flag.Duration("duration", 6*time.Second, "the time that each proxy spends on each workload")
	upstream = flag.String("upstream", "127.0.0.1:0", "the `address` of the upstream, for another gateway to be pointed at")
	peerURL  = flag.String("peer", "", "the `URL` at which another gateway relays to that upstream")
	peerPID  = flag.Int("peer-pid", 0, "that gateway's process `id`")
	against  = flag.String("against", "", "a `directory` with another build of mcp-guardian, to take turns with this one")
	profile  = flag.String("profile", "", "a `directory` for CPU and heap profiles of the gateway under each workload")
	soak     = flag.Duration("soak", 0, "in place of the table, run the first workload for this `long` and print memory and goroutines")
)

// sliceDuration is how long one proxy runs before the next. The machine's speed drifts over seconds.
const sliceDuration = 250 * time.Millisecond

func isSelected(name string) bool {
	return *only == "all" || slices.Contains(strings.Split(*only, ","), name)
}

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "bare":
		serveBaselineProxy(os.Args[1], os.Args[2])
	case "stdio":
		serveStdio()
	default:
		os.Exit(h.Main(m))
	}
}

func BenchmarkGateway(b *testing.B) {
	all := buildWorkloads(b)
	run := slices.DeleteFunc(slices.Clone(all), func(w *workload) bool { return !isSelected(w.name) })
	if len(run) == 0 && !slices.ContainsFunc([]string{"commands", "endpoint", "tokens", "grants"}, isSelected) {
		b.Fatal("no workload has that name; see test/bench/workloads_test.go")
	}
	r := newTestbed(b, all)
	if *soak > 0 {
		r.runSoakTest(b, append(run, all...)[0])
		return
	}
	for i, w := range run {
		if i == 0 {
			fmt.Printf("\n%-14s %-9s %9s %12s %7s %10s %10s %10s\n", "workload", "proxy", "calls/s", "CPU/call", "x bare", "p50", "p99", "peak RSS")
		}
		r.compareProxies(b, w)
	}
	if isSelected("endpoint") {
		r.compareEndpoint(b)
	}
	if isSelected("tokens") {
		r.compareTokens(b)
	}
	if isSelected("grants") {
		r.compareGrants(b)
	}
	if isSelected("commands") {
		r.benchmarkCommands(b, all[0])
	}
}

func (r *testbed) compareProxies(b *testing.B, w *workload) {
	gateway := r.startGateway(b, w)
	defer gateway.process.Stop()
	proxies := append(slices.Clone(r.baselines), gateway)
	if *against != "" {
		other := r.startComparisonBuild(b, w)
		defer other.process.Stop()
		proxies = append(proxies, other)
	}
	results := make([]loadResult, len(proxies))
	for _, p := range proxies {
		r.runLoad(b, p, w, 4*sliceDuration) // warms connections and caches
		p.resetPeakMemory()
	}
	for range max(*duration/sliceDuration, 1) {
		for i, p := range proxies {
			results[i].mergeResult(r.runLoad(b, p, w, sliceDuration))
		}
	}
	for i, p := range proxies {
		res := &results[i]
		slices.Sort(res.latencies)
		calls := len(res.latencies)
		fmt.Printf("%-14s %-9s %9.0f %9.0f µs %6.2fx %7.2f ms %7.2f ms %6d MiB\n", w.name, p.name,
			float64(calls)/res.elapsed.Seconds(), res.getCPUPerCall()*1e6, res.getCPUPerCall()/results[0].getCPUPerCall(),
			res.latencies[calls/2].Seconds()*1e3, res.latencies[calls*99/100].Seconds()*1e3, p.readMemoryField("VmHWM")>>20)
	}
	if w.exports {
		h.WaitUntil(b, "every record to be shipped", func() bool {
			return strings.Contains(gateway.process.GetAdmin("/metrics").Body, "\nguardian_audit_shipping_lag_records 0\n")
		})
	}
	if *profile != "" {
		r.writeProfile(b, gateway, w)
	}
}

func (r *testbed) writeProfile(b *testing.B, p *proxyProcess, w *workload) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.runLoad(b, p, w, *duration)
	}()
	h.WriteFile(b, *profile, w.name+".pprof", p.process.GetAdmin(fmt.Sprintf("/api/debug/profile?seconds=%.0f", duration.Seconds())).Body)
	<-done
	h.WriteFile(b, *profile, w.name+".heap.pprof", p.process.GetAdmin("/api/debug/heap?gc=1").Body)
}

func (r *testbed) runSoakTest(b *testing.B, w *workload) {
	p := r.startGateway(b, w)
	goroutines := regexp.MustCompile(`\ngo_goroutines (\d+)`)
	fmt.Printf("\nready after %v, idle at %d MiB\n", p.startup.Round(time.Millisecond), p.readMemoryField("VmRSS")>>20)
	for i, calls := 1, 0; i <= 10; i++ {
		calls += len(r.runLoad(b, p, w, *soak/10).latencies)
		fmt.Printf("%8v %10d calls %5d MiB %5s goroutines\n", *soak/10*time.Duration(i), calls, p.readMemoryField("VmRSS")>>20,
			goroutines.FindStringSubmatch(p.process.GetAdmin("/metrics").Body)[1])
	}
}
