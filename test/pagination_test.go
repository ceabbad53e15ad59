package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"mcp-guardian/internal/protocol/jsonrpc"
	h "mcp-guardian/test/harness"
)

// startPaginatedMock starts a server whose list results are pages, keyed by the cursor's JSON.
func startPaginatedMock(t *testing.T, pages map[string]string) (url string) {
	t.Helper()
	return h.StartMockServer(t, func(w http.ResponseWriter, _ *http.Request, m *jsonrpc.Message) {
		if page, ok := pages[string(m.Params.Get("cursor").Raw())]; ok {
			fmt.Fprint(w, h.FormatResponse(m, page))
		} else {
			_, _ = w.Write(jsonrpc.NewError(m.ID.Raw(), -32602, "invalid cursor", nil).Bytes())
		}
	})
}

func TestAllPagesOfAFilteredListHaveOneCacheScope(t *testing.T) {
	t.Parallel()
	url := startPaginatedMock(t, map[string]string{
		``:    `{"tools":[{"name":"a"}],"nextCursor":"2","cacheScope":"public"}`,
		`"2"`: `{"tools":[{"name":"hidden"}],"nextCursor":"3","cacheScope":"public"}`,
		`"3"`: `{"tools":[{"name":"c"}],"cacheScope":"public"}`,
	})
	g := h.StartGateway(t, "servers: {db: {url: "+url+"}}\npolicy: {rules: [{name: r, action: DENY, tools: hidden}]}")
	for _, params := range []string{`{}`, `{"cursor":"2"}`, `{"cursor":"3"}`} {
		if reply := h.PostMessage(t, g.Endpoint("db"), h.FormatRequest("1", "tools/list", params)); !reply.Result.Get("cacheScope").EqualsString("private") {
			t.Errorf("%s: %v", params, reply)
		}
	}
}

func TestPinningFollowsAnEmptyCursor(t *testing.T) {
	t.Parallel()
	const firstPage = `{"tools":[{"name":"a"}],"nextCursor":""}`
	for name, c := range map[string]struct {
		pages         map[string]string
		expectedTools string
	}{
		"another page":   {map[string]string{``: firstPage, `""`: `{"tools":[{"name":"b"}]}`}, "ab"},
		"restarted list": {map[string]string{``: firstPage, `""`: firstPage}, "a"},
		"invalid cursor": {map[string]string{``: firstPage}, "a"},
	} {
		directory := t.TempDir()
		h.WriteFile(t, directory, "guardian.yaml", h.FormatConfig("servers: {db: {url: "+startPaginatedMock(t, c.pages)+"}}"))
		result := h.Run(t, directory, "", "tools", "lock")
		lock, err := os.ReadFile(filepath.Join(directory, "tools.lock.json"))
		var tools strings.Builder
		for _, match := range regexp.MustCompile(`"name": *"(\w)"`).FindAllSubmatch(lock, -1) {
			tools.Write(match[1])
		}
		if err != nil || tools.String() != c.expectedTools {
			t.Errorf("%s: locked %q, expected %q: %v, %+v", name, tools.String(), c.expectedTools, err, result)
		}
	}
}
