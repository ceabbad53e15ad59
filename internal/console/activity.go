package console

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"mcp-guardian/internal/audit"
	"mcp-guardian/internal/chain"
	"mcp-guardian/internal/protocol/jsonrpc"
	"mcp-guardian/internal/protocol/mcp"
)

// A timeWindow is a period that ends now, divided into steps of equal duration.
type timeWindow struct {
	name  string
	step  time.Duration
	steps int64
}

const (
	maxSteps = 60
	// maxNames bounds the distinct rules, and the distinct detectors, of one step. Further names count as otherName.
	maxNames  = 100
	otherName = "(other)"
)

var windows = [...]timeWindow{{"15m", 15 * time.Second, 60}, {"1h", time.Minute, 60}, {"24h", 30 * time.Minute, 48}}

// Activity is the stage that counts calls for the charts. The audit log's ring buffer is too short for that: under
// load it covers less than a second. The zero value is ready for use.
type Activity struct {
	chain.NopInterceptor
	mu           sync.Mutex
	rings        [len(windows)][maxSteps]stepBucket
	lastAnswered map[string]time.Time // by the id of a configured server
}

// A stepBucket counts the calls that started in one step.
type stepBucket struct {
	step int64 // index of the step since the Unix epoch
	CallCounts
	rules, detectors nameCounts
}

// CallCounts are the numbers of calls, denials and DLP findings in a period.
type CallCounts struct {
	Calls    int `json:"calls"`
	Denied   int `json:"denied"`
	Findings int `json:"findings"`
}

type nameCounts map[string]int

func (n *nameCounts) addCount(name string, count int) {
	if *n == nil {
		*n = nameCounts{}
	}
	if len(*n) >= maxNames && (*n)[name] == 0 {
		name = otherName
	}
	(*n)[name] += count
}

// Name implements chain.Interceptor.
func (*Activity) Name() string { return "activity" }

// Finish implements chain.Interceptor. It counts the calls that the audit log records, by their start time as the
// log does.
func (a *Activity) Finish(call *chain.Call) error {
	if call.Refusal != nil || call.Message == nil || call.Message.Kind == jsonrpc.Request || !mcp.IsControlMethod(call.Method) {
		a.countCall(call, call.Started)
	}
	return nil
}

func (a *Activity) countCall(call *chain.Call, started time.Time) {
	rule := call.Decision.Rule
	if call.Refusal != nil {
		rule = cmp.Or(call.Refusal.Rule, rule)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addCalls(started, 1, call.Outcome, rule, call.Scan.Request, call.Scan.Reply)
	if call.Routed && !call.Forwarded.IsZero() && audit.HasServerReply(call.Outcome) {
		if a.lastAnswered == nil {
			a.lastAnswered = map[string]time.Time{}
		}
		a.lastAnswered[call.Server] = call.Forwarded
	}
}

// addCalls adds callCount calls to the step of started in each window that still holds it. The caller holds a.mu.
func (a *Activity) addCalls(started time.Time, callCount int, outcome chain.Outcome, rule string, request, reply []chain.Finding) {
	for i, w := range windows {
		step := max(started.UnixNano(), 0) / int64(w.step)
		t := &a.rings[i][step%w.steps]
		if t.step > step {
			continue
		}
		if t.step < step {
			*t = stepBucket{step: step}
		}
		t.Calls += callCount
		if outcome == chain.Denied {
			t.Denied += callCount
			t.rules.addCount(cmp.Or(rule, otherName), callCount)
		}
		for _, findings := range [][]chain.Finding{request, reply} {
			for _, f := range findings {
				t.Findings += f.Count
				t.detectors.addCount(f.Detector, f.Count)
			}
		}
	}
}

// getLastAnswered returns when the last call that server answered was forwarded, or the zero time.
func (a *Activity) getLastAnswered(server string) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lastAnswered[server]
}

// ActivityHistory is the response to GET /api/activity.
type ActivityHistory struct {
	Start       time.Time    `json:"start"` // of the first step
	StepSeconds float64      `json:"stepSeconds"`
	Steps       []CallCounts `json:"steps"` // the last step is incomplete
	Rules       []RankEntry  `json:"rules"` // denying rules, by descending count
	Detectors   []RankEntry  `json:"detectors"`
	Incomplete  string       `json:"incomplete,omitempty"` // why calls are missing from the counts
}

// RankEntry is the count of one rule or detector.
type RankEntry struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

// getHistory returns the counts of the window name that ends at now. found is false for an unknown name.
func (a *Activity) getHistory(name string, now time.Time) (h ActivityHistory, found bool) {
	i := slices.IndexFunc(windows[:], func(w timeWindow) bool { return w.name == name })
	if i < 0 {
		return h, false
	}
	w := windows[i]
	first := now.UnixNano()/int64(w.step) - w.steps + 1
	h = ActivityHistory{Start: time.Unix(0, first*int64(w.step)).UTC(), StepSeconds: w.step.Seconds(), Steps: make([]CallCounts, w.steps)}
	rules, detectors := nameCounts{}, nameCounts{}
	a.mu.Lock()
	for n := range w.steps {
		if t := &a.rings[i][(first+n)%w.steps]; t.step == first+n {
			h.Steps[n] = t.CallCounts
			rules.mergeCounts(t.rules)
			detectors.mergeCounts(t.detectors)
		}
	}
	a.mu.Unlock()
	h.Rules, h.Detectors = rules.rankByCount(), detectors.rankByCount()
	return h, true
}

func (n nameCounts) mergeCounts(other nameCounts) {
	for name, count := range other {
		n[name] += count
	}
}

func (n nameCounts) rankByCount() []RankEntry {
	ranked := []RankEntry{}
	for _, name := range slices.Sorted(maps.Keys(n)) {
		ranked = append(ranked, RankEntry{name, n[name]})
	}
	slices.SortStableFunc(ranked, func(a, b RankEntry) int { return b.Count - a.Count })
	return ranked
}
