//go:build bench && linux

package bench

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"mcp-guardian/internal/protocol/rawjson"
	h "mcp-guardian/test/harness"
)

// A workload is one kind of call. Its zero fields are those of "small".
type workload struct {
	name        string
	connections int
	users       int
	result      []byte
	// Substrings that a response from the gateway must and must not contain.
	shows, hides string

	list      bool   // it is tools/list, not tools/call
	sql       string // the argument
	events    bool   // the upstream frames its reply as an event stream
	stateless bool   // the client speaks 2026-07-28
	session   bool   // the client holds a session, as the SDKs' clients of the 2025 revisions do
	legacy    bool   // the gateway's client speaks HTTP+SSE
	stdio     bool   // the gateway's upstream is a process
	exports   bool   // the gateway ships a record and exports spans for every call
	search    bool   // the call is search_tools on a virtual server, and the baselines relay the list that it ranks

	server, rules, config string // added to the gateway's configuration
}

func buildWorkloads(b *testing.B) []*workload {
	source := readCompilerSource(b)
	huge := buildTextResult(strings.Repeat(source[:1<<20], 46) + " " + h.Secret)
	identity, err := age.GenerateX25519Identity() //nolint:staticcheck // the default of age-keygen
	if err != nil {
		b.Fatal(err)
	}
	all := []*workload{
		{name: "small"},
		{name: "rows", connections: 8, result: buildRowsResult(64 << 10)},
		{name: "source", connections: 4, result: buildTextResult(source[:1<<20] + " " + h.Secret)},
		{name: "list", connections: 8, list: true, result: buildToolList(), shows: `"report_99"`, hides: `"admin_`},

		{name: "one-by-one", connections: 1},
		{name: "events", events: true},
		{name: "session", events: true, session: true},
		{name: "rows-events", connections: 8, events: true, result: buildRowsResult(64 << 10)},
		{name: "http+sse", legacy: true},
		{name: "stdio", connections: 8, stdio: true, session: true},
		{name: "2026", stateless: true},
		{name: "denial", sql: "DROP TABLE users", shows: "-32602", hides: `"result"`},
		{name: "big-request", connections: 4, sql: strings.NewReplacer("rop", "rip", "runcate", "rim", "elete", "el").Replace(source)[:1<<20]},
		{name: "chinese", connections: 8, result: buildTextResult(generateText(64<<10, generateChineseLine))},
		{name: "logs", connections: 8, result: buildTextResult(generateText(64<<10, generateLogLine))},
		{name: "image", connections: 2, result: buildImageResult(10 << 20)},
		{name: "structured", connections: 8, result: buildStructuredResult(64 << 10)},
		{name: "1000-rules", rules: repeatFormat(1000, "  - {name: r%[1]d, action: DENY, tools: tool_%[1]d, exempt-roles: team%[1]d}\n")},
		{name: "50-regexes", connections: 8, result: buildRowsResult(64 << 10), config: "dlp:\n  custom:\n" + repeatFormat(50, "  - {name: c%[1]d, regex: 'PRJ%[1]d-[0-9]{6}'}\n")},
		{name: "10000-users", users: 10_000},
		{name: "exporting", exports: true, config: "audit: {elasticsearch: {urls: UPSTREAM/search}}"},
		{name: "tiny-tools", connections: 2, list: true, result: buildTinyToolList(1 << 20), shows: `_9999"`, hides: `"admin_`},
		{
			name: "tool-search", connections: 8, session: true, search: true, result: buildToolList(),
			config: "virtual-servers: {data: {servers: [db], tool-search: true}}", shows: "db__report_42", hides: "admin_",
		},
		{name: "sql-rules", server: sqlArgument, rules: sqlRules},
		{name: "rewrite", server: sqlArgument, rules: rewriteRule, shows: "100 rows"},
		{name: "response-rules", rules: responseRules},
		{name: "capture", server: "capture: full", config: fmt.Sprintf("audit: {capture-recipients: %s}", identity.Recipient())},
		{name: "base64", connections: 8, result: buildBase64Result(64 << 10), hides: encodeBase64(base64Secret)},
		{name: "50-MiB", connections: 1, result: huge},
		{name: "50-MiB-events", connections: 1, result: huge, events: true},
		{name: "50-MiB-rows", connections: 1, result: buildRowsResult(50 << 20)},
	}
	for _, w := range all {
		if w.result == nil {
			w.result = buildRowsResult(1 << 10)
		}
		w.connections, w.shows, w.hides = cmp.Or(w.connections, 32), cmp.Or(w.shows, h.Marker), cmp.Or(w.hides, h.Secret)
		w.sql = strings.TrimSuffix(string(rawjson.Quote(cmp.Or(w.sql, "SELECT id, name, email, phone FROM users WHERE id >"))), `"`)
	}
	return all
}

const (
	sqlArgument = "sql: {tools: query_db, argument: sql, dialect: postgres}"
	sqlRules    = `  - {name: no-writes, action: DENY, tools: query_db, sql: {not-statements: [SELECT]}}
  - {name: no-salaries, action: DENY, tools: query_db, sql: {columns: [employees.salary]}}
`
	rewriteRule   = "  - {name: row-cap, action: REWRITE, tools: query_db, rewrite: {max-rows: 100}}\n"
	responseRules = `  - {name: bulk-email, action: DENY, response: {findings: {email: {above: 100}}}}
  - {name: huge-replies, action: DENY, response: {bytes: {above: 5MiB}}}
`
	// requestIDPlaceholder is replaced in the result of a list, so that no two replies share a name.
	requestIDPlaceholder = "REQUEST"
	base64Secret         = "contact " + h.Secret
)

// formatResult returns the upstream's result for the request id.
func (w *workload) formatResult(id string) []byte {
	if w.list && bytes.Contains(w.result[:64], []byte(requestIDPlaceholder)) {
		return bytes.ReplaceAll(w.result, []byte(requestIDPlaceholder), fmt.Appendf(nil, "%07s", id))
	}
	return w.result
}

func (w *workload) formatRequest(id string) string {
	head := `{"jsonrpc":"2.0","id":` + id
	if w.list {
		return head + `,"method":"tools/list","params":{"workload":"` + w.name + `","cursor":"page-` + id + `"}}`
	}
	if w.search {
		return head + `,"method":"tools/call","params":{"name":"search_tools",` +
			`"arguments":{"query":"monthly totals of report 42, request r` + id + `"},"_meta":{"workload":"` + w.name + `"}}}`
	}
	meta := ""
	if w.stateless {
		meta = `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},` +
			`"io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1"}}`
	}
	return head + `,"method":"tools/call","params":{"name":"query_db","arguments":{"workload":"` + w.name + `","sql":` + w.sql + " " + id + `"}` + meta + "}}"
}

func (w *workload) buildEnvironment(upstream string) []string {
	if w.exports {
		return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + upstream, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"}
	}
	return nil
}

func repeatFormat(n int, format string) string {
	var out strings.Builder
	for i := range n {
		fmt.Fprintf(&out, format, i)
	}
	return out.String()
}

// generateText joins lines up to a size, counted as they are written inside a JSON string.
func generateText(size int, line func(*rand.Rand) string) string {
	var out strings.Builder
	for r := rand.New(rand.NewPCG(1, 2)); size > 0; {
		next := line(r)
		size -= len(rawjson.Quote(next)) - 2
		out.WriteString(next)
	}
	return out.String()
}

func pickWord(r *rand.Rand, words ...string) string { return words[r.IntN(len(words))] }

func generateEmail(r *rand.Rand) string {
	return pickWord(r, h.Secret, fmt.Sprintf("%s%d@example.org", pickWord(r, "customer", "a.sample", "test_user"), r.IntN(1000)))
}

func generatePhone(r *rand.Rand) string { return fmt.Sprintf("13%09d", r.IntN(1e9)) }

func generateRow(r *rand.Rand) string {
	return fmt.Sprintf(`{"id":%d,"name":"Customer %d","email":"%s","phone":"%s","city":"%s","plan":"%s","created":"2026-%02d-%02d"},`,
		r.IntN(1e6), r.IntN(1e4), generateEmail(r), generatePhone(r), pickWord(r, "Hangzhou", "Lisbon", "Nairobi", "Lima"), pickWord(r, "free", "team", "enterprise"), 1+r.IntN(12), 1+r.IntN(28))
}

func generateChineseLine(r *rand.Rand) string {
	return pickWord(r, "客户反馈订单已经发货，但是物流信息三天没有更新，请尽快核实并回复处理结果。", "本季度华东地区销售额同比增长百分之十二，库存周转天数有所下降。",
		"会议决定下周一开始试运行新的审批流程（见附件）：各部门负责人务必按时提交。", "联系人手机"+generatePhone(r)+"，邮箱"+generateEmail(r)+"。\n")
}

func generateLogLine(r *rand.Rand) string {
	return fmt.Sprintf("2026-12-%02dT%02d:%02d:%02d.%03dZ INFO req=%016x src=%s.%d.%d:%d status=%d bytes=%d took=%.3fms ts=%d\n",
		1+r.IntN(28), r.IntN(24), r.IntN(60), r.IntN(60), r.IntN(1000), r.Uint64(), pickWord(r, "10.4", "192.168", "198.51", "203.0"),
		r.IntN(256), r.IntN(256), 1024+r.IntN(60000), 200+r.IntN(4), r.IntN(1e7), r.Float64()*900, 1798000000000+r.IntN(1e9))
}

func buildTextResult(text string) []byte {
	return fmt.Appendf(nil, `{"content":[{"type":"text","text":%s}]}`, rawjson.Quote(text))
}

func buildRowsResult(size int) []byte {
	return buildTextResult("[" + strings.TrimSuffix(generateText(size-100, generateRow), ",") + "]")
}

func buildStructuredResult(size int) []byte {
	items := generateText(size, func(r *rand.Rand) string {
		return strings.Repeat(`{"level":1,"tags":["a","b"],"child":`, 12) + generateRow(r) + `"ok":true` + strings.Repeat("}", 12) + ","
	})
	return fmt.Appendf(nil, `{"content":[],"structuredContent":{"items":[%snull]}}`, items)
}

func buildImageResult(size int) []byte {
	image := make([]byte, size*3/4)
	_, _ = rand.NewChaCha8([32]byte{}).Read(image)
	copy(image, "\x89PNG\r\n\x1a\n")
	return fmt.Appendf(nil, `{"content":[{"type":"image","mimeType":"image/png","data":"%s"},{"type":"text","text":"by %s"}]}`,
		base64.StdEncoding.EncodeToString(image), h.Secret)
}

func buildToolList() []byte {
	tools := make([]string, 100)
	for i := range tools {
		name := "report"
		if i%10 == 0 {
			name = "admin"
		}
		tools[i] = fmt.Sprintf(`{"name":"%s_%d","description":"Returns report number %[2]d for a customer, with the totals of each month in the given range.",`+
			`"inputSchema":{"type":"object","properties":{"customer":{"type":"string","description":"The customer's id"},`+
			`"months":{"type":"integer","minimum":1}},"required":["customer"]}}`, name, i)
	}
	return fmt.Appendf(nil, `{"tools":[%s]}`, strings.Join(tools, ","))
}

// buildTinyToolList returns about size bytes of tools that have only the required members.
func buildTinyToolList(size int) []byte {
	var tools []byte
	for i := 0; len(tools) < size; i++ {
		prefix := "t"
		if i%10 == 0 {
			prefix = "admin_"
		}
		tools = fmt.Appendf(tools, `,{"name":"%s%s_%d","inputSchema":{"type":"object"}}`, prefix, requestIDPlaceholder, i)
	}
	return fmt.Appendf(nil, `{"tools":[%s]}`, tools[1:])
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// buildBase64Result returns about size bytes of short base64 strings that hold text, and two strings with a finding.
func buildBase64Result(size int) []byte {
	items := generateText(size, func(r *rand.Rand) string {
		return `"` + encodeBase64(fmt.Sprintf("%s:%d:cursor-%d", pickWord(r, "Customer", "Order", "Invoice"), r.IntN(1e6), r.IntN(1e4))) + `",`
	})
	return fmt.Appendf(nil, `{"content":[],"structuredContent":{"items":[%s"%s"],"owner":"%s"}}`, items, encodeBase64(base64Secret), h.Secret)
}

// readCompilerSource returns over a mebibyte of Go's own compiler front end.
func readCompilerSource(b *testing.B) string {
	root := getGoSourceDir(b)
	files, _ := filepath.Glob(filepath.Join(root, "go", "*", "*.go"))
	var code strings.Builder
	for _, file := range files {
		if data, err := os.ReadFile(file); err == nil && !strings.HasSuffix(file, "_test.go") {
			code.Write(data)
		}
	}
	if code.Len() < 1<<20+1<<16 {
		b.Fatalf("found only %d bytes of source code in %s", code.Len(), root)
	}
	return code.String()
}

func getGoSourceDir(b *testing.B) string {
	return filepath.Join(strings.TrimSpace(h.RunCommand(b, exec.Command("go", "env", "GOROOT")).Stdout), "src")
}
