//go:build bench && linux

package bench

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	h "mcp-guardian/test/harness"
)

const roleVariable = "BENCH_ROLE"

// A testbed is the upstream, the issuer and the proxies that the gateway is compared with.
type testbed struct {
	upstream  string
	issuer    *h.Issuer
	tokens    []string
	baselines []*proxyProcess // the bare proxy first
	proxyCore unix.CPUSet
	loadCores unix.CPUSet
}

// A proxyProcess is a process that relays to the upstream.
type proxyProcess struct {
	name, url string
	pid       int

	// Only for the gateway.
	process *h.Gateway
	startup time.Duration
}

func newTestbed(b *testing.B, all []*workload) *testbed {
	r := &testbed{issuer: h.NewIssuer(b)}
	r.upstream = serveUpstream(b, all, r.issuer)
	r.assignCores(b)
	self, _ := os.Executable()
	address := h.FindFreeAddress(b)
	bare := exec.Command(self, address, r.upstream)
	bare.Env = append(os.Environ(), roleVariable+"=bare")
	r.addBaseline(b, "bare", bare, address)

	nginx, _ := exec.LookPath(filepath.Join(os.Getenv("GUARDIAN_TOOLS"), "env", "bin", "nginx"))
	if nginx == "" {
		fmt.Println("nginx is left out; \"make tools\" installs it")
	} else {
		address, dir := h.FindFreeAddress(b), b.TempDir()
		conf := h.WriteFile(b, dir, "nginx.conf", fmt.Sprintf(nginxConf, dir, strings.TrimPrefix(r.upstream, "http://"), address))
		r.addBaseline(b, "nginx", exec.Command(nginx, "-p", dir, "-e", "stderr", "-c", conf), address)
	}
	if *peerURL != "" {
		r.baselines = append(r.baselines, &proxyProcess{name: "peer", url: *peerURL, pid: *peerPID})
		setAffinity(*peerPID, &r.proxyCore)
	}
	return r
}

const nginxConf = `daemon off; master_process off; user daemon daemon; pid %[1]s/pid;
events {}
http {
	access_log off; keepalive_requests 100000000; client_max_body_size 0; client_body_buffer_size 2m;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	upstream mcp { server %[2]s; keepalive 256; keepalive_requests 100000000; }
	server {
		listen %[3]s;
		location / { proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k; }
	}
}`

func (r *testbed) addBaseline(b *testing.B, name string, cmd *exec.Cmd, address string) {
	r.runOnProxyCore(func() { h.StartProcess(b, cmd) })
	h.WaitForListener(b, address)
	r.baselines = append(r.baselines, &proxyProcess{name: name, url: "http://" + address + "/mcp", pid: cmd.Process.Pid})
}

func (r *testbed) assignCores(b *testing.B) {
	if err := unix.SchedGetaffinity(0, &r.loadCores); err != nil || r.loadCores.Count() < 2 {
		b.Fatal("the benchmark needs two cores")
	}
	first := 0
	for !r.loadCores.IsSet(first) {
		first++
	}
	r.proxyCore.Set(first)
	r.loadCores.Clear(first)
	runtime.GOMAXPROCS(r.loadCores.Count())
	setAffinity(os.Getpid(), &r.loadCores)
}

// runOnProxyCore runs start on the proxies' core, which the process that it starts inherits.
func (r *testbed) runOnProxyCore(start func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.SchedSetaffinity(0, &r.proxyCore)
	start()
	setAffinity(os.Getpid(), &r.loadCores)
}

func setAffinity(pid int, cores *unix.CPUSet) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = unix.SchedSetaffinity(id, cores) // the thread may have ended
	}
}

// startGateway starts the binary with authentication, policy, DLP and audit enabled.
func (r *testbed) startGateway(b *testing.B, w *workload) *proxyProcess {
	server := "url: " + r.upstream + "/mcp"
	if w.stdio {
		self, _ := os.Executable()
		server = fmt.Sprintf("command: [%s], env: {%s: stdio}", h.EncodeJSON(self), roleVariable)
	}
	if w.server != "" {
		server += ", " + w.server
	}
	config := fmt.Sprintf("servers: {db: {%s}}\n%s\npolicy:\n  rules:\n%s%s\n%s", server, h.FormatAuthConfig(r.issuer), rules, w.rules, w.config)
	var g *h.Gateway
	start := time.Now()
	r.runOnProxyCore(func() {
		g = h.StartGateway(b, strings.ReplaceAll(config, "UPSTREAM", r.upstream), w.buildEnvironment(r.upstream)...)
	})
	url := g.Endpoint("db")
	if w.search {
		url = g.Endpoint("data")
	}
	return &proxyProcess{name: "guardian", url: url, pid: g.Cmd.Process.Pid, process: g, startup: time.Since(start)}
}

// startComparisonBuild is startGateway for the binary that -against names.
func (r *testbed) startComparisonBuild(b *testing.B, w *workload) *proxyProcess {
	defer b.Setenv(h.BinVariable, os.Getenv(h.BinVariable))
	b.Setenv(h.BinVariable, *against)
	p := r.startGateway(b, w)
	p.name = "against"
	return p
}

const rules = `  - {name: sql, action: DENY, methods: tools/call, keywords: [drop, truncate, delete from], exempt-roles: [admin, dba]}
  - {name: files, action: DENY, methods: tools/call, keywords: [delete_file, rm -rf, remove_directory], exempt-roles: admin}
  - {name: admin-tools, action: DENY, tools: "admin_*", exempt-roles: admin}
`

// getCPUTime returns the time that the process has run, in user and kernel mode.
func (p *proxyProcess) getCPUTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.pid<<3|2), &t) // the clock that clock_getcpuclockid(3) gives
	return time.Duration(t.Nano())
}

func (p *proxyProcess) readMemoryField(field string) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	kib, _ := strconv.Atoi(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	return kib << 10
}

func (p *proxyProcess) resetPeakMemory() {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.pid), []byte("5"), 0)
}

// serveBaselineProxy is the baseline: Go's reverse proxy with a buffer pool and enough idle connections.
func serveBaselineProxy(address, upstream string) {
	target, _ := url.Parse(upstream)
	proxy := &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:  &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
		BufferPool: &bufferPool{sync.Pool{New: func() any { return new([32 << 10]byte) }}},
	}
	log.Fatal(http.ListenAndServe(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise the server can close the request body while the transport reads it, which truncates the response.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	})))
}

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*[32 << 10]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*[32 << 10]byte)(b)) }
