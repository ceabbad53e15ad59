// Package elastictest imitates the few requests of Elasticsearch that the
// shipper makes, for tests of faults that a real cluster cannot be made to show.
package elastictest

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"mcp-guardian/internal/protocol/rawjson"
)

// A Cluster is an http.Handler. Its zero value is an empty cluster that accepts every document.
type Cluster struct {
	mu    sync.Mutex
	state State
}

// State holds the contents and the injected failures of a Cluster.
type State struct {
	Template  string
	Stream    bool
	Mapping   string            // of the write index; if it is empty, the stream lists no indices
	Documents map[string]string // by id
	Rolled    map[string]string // likewise, in an earlier backing index
	Requests  []string          // as "METHOD /path"

	// Refuse returns a status for a whole request, or 0 to serve it.
	Refuse func(r *http.Request) int
	// Item returns a bulk reply's item for a document, or "" to create it.
	Item func(document string) string
}

// UpdateState changes the state.
func (c *Cluster) UpdateState(change func(*State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.state)
}

// State returns a copy of the state.
func (c *Cluster) State() (copied State) {
	c.UpdateState(func(s *State) { copied, copied.Documents = *s, maps.Clone(s.Documents) })
	return copied
}

func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.UpdateState(func(s *State) {
		status, reply := s.handleRequest(r, body)
		if reply == "" {
			reply = `{"error":{"type":"some_exception","reason":"as the test asked"}}`
		}
		if filter := r.URL.Query().Get("filter_path"); filter != "" && status == http.StatusOK {
			root, _ := rawjson.Parse([]byte(reply), rawjson.Limits{})
			filterMembers(root, strings.Split(filter, ","))
			reply = string(root.Bytes())
		}
		w.WriteHeader(status)
		fmt.Fprint(w, reply)
	})
}

// filterMembers removes the members of value that none of the dotted paths selects, as filter_path does.
func filterMembers(value rawjson.Value, paths []string) {
	for element := range value.Elements() {
		filterMembers(element, paths)
	}
	for key, member := range value.Members() {
		var subpaths []string
		for _, path := range paths {
			if name, subpath, _ := strings.Cut(path, "."); name == "*" || key.EqualsString(name) {
				subpaths = append(subpaths, subpath)
			}
		}
		if len(subpaths) == 0 {
			member.Remove()
		} else if !slices.Contains(subpaths, "") {
			filterMembers(member, subpaths)
		}
	}
}

func (s *State) handleRequest(r *http.Request, body []byte) (int, string) {
	s.Requests = append(s.Requests, r.Method+" "+r.URL.Path)
	if s.Refuse != nil {
		if status := s.Refuse(r); status != 0 {
			return status, ""
		}
	}
	is := func(method, part string) bool { return r.Method == method && strings.Contains(r.URL.Path, part) }
	switch {
	case is(http.MethodGet, "/_mapping"):
		return http.StatusOK, `{"write-index":{"mappings":` + s.Mapping + `}}`
	case is(http.MethodGet, "/_data_stream/") && s.Stream && s.Mapping != "":
		return http.StatusOK, `{"data_streams":[{"generation":1,"indices":[{"index_name":"write-index"}]}]}`
	case is(http.MethodGet, "/_data_stream/") && s.Stream:
		return http.StatusOK, fmt.Sprintf(`{"data_streams":[{"generation":%d}]}`, 1+min(len(s.Rolled), 1))
	case is(http.MethodPost, "/_search"):
		return http.StatusOK, s.handleSearch(body)
	case is(http.MethodGet, "/_index_template/") && s.Template != "":
		return http.StatusOK, `{"index_templates":[{"index_template":` + s.Template + `}]}`
	case is(http.MethodPut, "/_index_template/"):
		s.Template = string(body)
	case is(http.MethodPut, "/_data_stream/") && s.Template != "":
		s.Stream = true
	case is(http.MethodPut, "/_mapping") && r.URL.Query().Get("write_index_only") == "true":
	case is(http.MethodPost, "/_bulk") && s.Stream:
		return http.StatusOK, s.handleBulk(bytes.Split(body, []byte("\n")))
	default:
		return http.StatusNotFound, ""
	}
	return http.StatusOK, "{}"
}

func (s *State) handleSearch(body []byte) string {
	query, _ := rawjson.Parse(body, rawjson.Limits{})
	var hits []string
	for id := range query.Get("query", "ids", "values").Elements() {
		if s.Documents[id.Str()] != "" || s.Rolled[id.Str()] != "" {
			hits = append(hits, fmt.Sprintf(`{"_id":%s}`, id.Raw()))
		}
	}
	return `{"hits":{"hits":[` + strings.Join(hits, ",") + `]}}`
}

func (s *State) handleBulk(lines [][]byte) string {
	if s.Documents == nil {
		s.Documents = map[string]string{}
	}
	var items []string
	for ; len(lines) > 1; lines = lines[2:] {
		action, _ := rawjson.Parse(lines[0], rawjson.Limits{})
		id, document, item := action.Get("create", "_id").Str(), string(lines[1]), ""
		if s.Item != nil {
			item = s.Item(document)
		}
		switch {
		case item != "":
		case s.Documents[id] != "":
			item = `{"status":409}`
		default:
			s.Documents[id], item = document, `{"status":201}`
		}
		items = append(items, `{"create":`+item+`}`)
	}
	return `{"items":[` + strings.Join(items, ",") + `]}`
}
