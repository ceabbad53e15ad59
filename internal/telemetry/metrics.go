package telemetry

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// metrics holds the Prometheus collectors. Label values come from the configuration or a fixed list. Tools and
// users are not labels, because their cardinality is unbounded.
type metrics struct {
	registry                       *prometheus.Registry
	calls                          *prometheus.CounterVec
	serverDuration, clientDuration *prometheus.HistogramVec
	denials, wouldDeny, findings   *prometheus.CounterVec

	mu     sync.RWMutex
	series map[seriesKey]*callSeries // avoids three label lookups per call
}

type seriesKey struct {
	server, method string
	outcome        chain.Outcome
	forwarded      bool
}

type callSeries struct {
	calls                          prometheus.Counter
	serverDuration, clientDuration prometheus.Observer
}

func newMetrics(version string) *metrics {
	m := &metrics{registry: prometheus.NewRegistry(), series: map[seriesKey]*callSeries{}}
	newCounter := func(name, help string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		m.registry.MustRegister(c)
		return c
	}
	newHistogram := func(name, help string) *prometheus.HistogramVec {
		// The buckets of the semantic conventions, plus 1 ms and 5 ms.
		buckets := []float64{0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300}
		options := prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}
		h := prometheus.NewHistogramVec(options, []string{"server", "mcp_method_name"})
		m.registry.MustRegister(h)
		return h
	}
	m.calls = newCounter("guardian_calls_total", "Messages from clients, by how they ended.", "server", "mcp_method_name", "outcome")
	m.denials = newCounter("guardian_denials_total", "Calls that policy or DLP denied.", "server", "rule")
	m.wouldDeny = newCounter("guardian_would_deny_total", "Calls that a rule in shadow mode would have denied.", "server", "rule")
	m.findings = newCounter("guardian_dlp_findings_total", "Matches of DLP detectors.", "server", "detector", "direction")
	m.serverDuration = newHistogram("mcp_server_operation_duration_seconds", "The time from a client's message to its outcome.")
	m.clientDuration = newHistogram("mcp_client_operation_duration_seconds", "The time from forwarding a message to the server's reply.")
	m.registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "guardian_build_info", Help: "The gateway's version.", ConstLabels: prometheus.Labels{"version": version},
		}, func() float64 { return 1 }),
	)
	return m
}

func (m *metrics) observeCall(call *chain.Call, now time.Time) {
	key := seriesKey{getServerLabel(call), getMethodLabel(call.Method), call.Outcome, !call.Forwarded.IsZero()}
	if call.Message != nil && call.Message.Kind == jsonrpc.Response {
		key.method = "response"
	}
	s := m.getSeries(key)
	s.calls.Inc()
	s.serverDuration.Observe(now.Sub(call.Started).Seconds())
	if key.forwarded {
		s.clientDuration.Observe(getUpstreamEndTime(call, now).Sub(call.Forwarded).Seconds())
	}
	if call.Outcome == chain.Denied {
		m.denials.WithLabelValues(key.server, truncateText(getRuleName(call))).Inc()
	}
	for _, name := range call.ListShadowDenials() {
		m.wouldDeny.WithLabelValues(key.server, truncateText(name)).Inc()
	}
	for _, f := range call.Scan.Request {
		m.findings.WithLabelValues(key.server, f.Detector, "request").Add(float64(f.Count))
	}
	for _, f := range call.Scan.Reply {
		m.findings.WithLabelValues(key.server, f.Detector, "reply").Add(float64(f.Count))
	}
}

func (m *metrics) getSeries(key seriesKey) *callSeries {
	m.mu.RLock()
	s := m.series[key]
	m.mu.RUnlock()
	if s != nil {
		return s
	}
	s = &callSeries{
		calls:          m.calls.WithLabelValues(key.server, key.method, string(key.outcome)),
		serverDuration: m.serverDuration.WithLabelValues(key.server, key.method),
	}
	if key.forwarded {
		s.clientDuration = m.clientDuration.WithLabelValues(key.server, key.method)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.series[key] = s
	return s
}

func getServerLabel(call *chain.Call) string {
	if call.Routed {
		return call.Server
	}
	return ""
}

// getMethodLabel returns method if the specification defines it for clients, otherwise "other".
func getMethodLabel(method string) string {
	switch method {
	case mcp.CallTool, mcp.ListTools, mcp.Initialize, mcp.Initialized, mcp.Discover, mcp.Ping, mcp.GetPrompt, mcp.ListPrompts,
		mcp.ReadResource, mcp.ListResources, mcp.ListTemplates, mcp.Subscribe, mcp.Unsubscribe, mcp.Listen, mcp.SetLevel,
		mcp.RootsChanged, mcp.Cancelled, mcp.Progress, mcp.Complete,
		"tasks/get", "tasks/result", "tasks/cancel", "tasks/update", "tasks/list":
		return method
	}
	return "other"
}

// MetricsHandler returns the handler of /metrics.
func (s *Stage) MetricsHandler() http.Handler {
	return promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{})
}

// RegisterGauge adds a metric that is read at each scrape. A name that ends in _total is a counter.
func (s *Stage) RegisterGauge(name, help string, read func() float64) {
	desc := prometheus.NewDesc(name, help, nil, nil)
	s.metrics.registry.MustRegister(&callbackCollector{name, desc, func(report reportFunc) { report(read()) }})
}

// RegisterLabeledGauge is like RegisterGauge with one label. read returns the metric value for each label value.
func (s *Stage) RegisterLabeledGauge(name, help, label string, read func() map[string]float64) {
	desc := prometheus.NewDesc(name, help, []string{label}, nil)
	s.metrics.registry.MustRegister(&callbackCollector{name, desc, func(report reportFunc) {
		for labelValue, value := range read() {
			report(value, labelValue)
		}
	}})
}

type reportFunc func(value float64, labelValues ...string)

type callbackCollector struct {
	name string
	desc *prometheus.Desc
	read func(reportFunc)
}

func (s *callbackCollector) Describe(out chan<- *prometheus.Desc) { out <- s.desc }

func (s *callbackCollector) Collect(out chan<- prometheus.Metric) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(s.name, "_total") {
		kind = prometheus.CounterValue
	}
	s.read(func(value float64, labelValues ...string) {
		out <- prometheus.MustNewConstMetric(s.desc, kind, value, labelValues...)
	})
}
