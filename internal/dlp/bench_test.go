package dlp

import (
	"bytes"
	"context"
	"fmt"
	"go/build"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mcp-guardian/internal/config"
)

func generateLines(size int, line func(i int) string) string {
	var out strings.Builder
	for i := 0; out.Len() < size; i++ {
		out.WriteString(line(i * 7919))
	}
	return out.String()
}

func generateRows(size int) string {
	return "[" + generateLines(size*5/6, func(i int) string {
		return fmt.Sprintf(`{"id":%d,"name":"Customer %d","email":"user%d@example.org","phone":"13%09d","city":"Lisbon","plan":"team","created":"2026-03-%02d"},`,
			i%1e6, i%1e4, i%1e3, i*i%1e9, 1+i%28)
	}) + "{}]"
}

// readGoSource returns a mebibyte of Go's own front end, in which the word token is common.
func readGoSource(b *testing.B) string {
	files, _ := filepath.Glob(filepath.Join(build.Default.GOROOT, "src", "go", "*", "*.go"))
	var code []byte
	for _, file := range files {
		if data, err := os.ReadFile(file); err == nil && !strings.HasSuffix(file, "_test.go") {
			code = append(code, data...)
		}
	}
	if len(code) < 1<<20 {
		b.Skip("Go's source is not installed")
	}
	return string(code[:1<<20])
}

type workload struct{ name, reply string }

func buildWorkloads(b *testing.B) []workload {
	return []workload{
		{"small", formatTextResult(generateRows(1 << 10))},
		{"rows", formatTextResult(generateRows(64 << 10))},
		{"source", formatTextResult(readGoSource(b))},
		{"list", `{"id":1,"result":{"tools":[` + generateLines(30<<10, func(i int) string {
			return fmt.Sprintf(`{"name":"report_%d","description":"Returns report number %[1]d for a customer, with the totals of each month in the given range.",`+
				`"inputSchema":{"type":"object","properties":{"customer":{"type":"string","description":"The customer's id"},"months":{"type":"integer"}}}},`, i%100)
		}) + `{}]}}`},
		{"structured", `{"id":1,"result":{"structuredContent":` + generateRows(64<<10) + `}}`},
		{"chinese", formatTextResult(generateLines(64<<10, func(i int) string {
			return fmt.Sprintf("客户反馈订单已经发货，但是物流信息三天没有更新（见附件）：请尽快核实并回复处理结果。联系人手机13%09d，邮箱li@example.cn。\n", i)
		}))},
		{"logs", formatTextResult(generateLines(64<<10, func(i int) string {
			return fmt.Sprintf("2026-12-03T10:%02d:07.123Z INFO req=%016x src=10.4.%d.7:%d status=200 bytes=%d took=%d.125ms ts=%d\n", i%60, i*i*i, i%256, i%6e4, i, i%900, 1798e9+i)
		}))},
	}
}

// BenchmarkCall measures a request and its reply. Parsing them is the edge's work, and is measured apart.
func BenchmarkCall(b *testing.B) {
	const request = `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"query_db","arguments":{"sql":"SELECT id, name, email, phone FROM users WHERE id > 7"}}}`
	s := newStage(b, "", "")
	for _, w := range buildWorkloads(b) {
		b.Run(w.name+"/parse", func(b *testing.B) {
			reply := []byte(w.reply)
			for b.Loop() {
				parseMessage(b, request)
				parseBytes(b, reply)
			}
		})
		b.Run(w.name+"/parse+dlp", func(b *testing.B) {
			reply := []byte(w.reply)
			b.ReportAllocs()
			for b.Loop() {
				call := newToolCall("query_db")
				call.Message = parseMessage(b, request)
				if s.Request(context.Background(), call) != nil || s.Reply(context.Background(), call, parseBytes(b, reply)) != nil {
					b.Fatal("refused")
				}
			}
		})
	}
}

func BenchmarkCopy(b *testing.B) {
	s, source := newStage(b, "", ""), []byte(strings.Repeat(readGoSource(b), 8))
	b.SetBytes(int64(len(source)))
	for b.Loop() {
		if err := s.RedactStream(io.Discard, bytes.NewReader(source), Stream{}); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		if _, err := New(&config.Config{}, testKeys); err != nil {
			b.Fatal(err)
		}
	}
}

var worstCaseInputs = []string{
	"kind: Secret\n", `{"kind":"Secret",`, "- kind: Secret\n  data:\n", `textbox "Password": `, `{"name":"password",`, "<input type=password ",
	"13912340001,", "13912340001\n", "a 13912340001\n", "x=13912340001 ", "[13912340001],", `"columns":["a"],[13912340001,`, "<td>13912340001</td>",
	"-----END PRIVATE KEY-----\nZx81mQp4Lr7Tn2Vb9Kd3\n", "a.yml:1:password:\n", "password = (\n", " -u a \\\n", "password = a_b\n", "MHcCAQEEI+",
	"kind: Secret\ndata: {\n", "textbox [\n", "('password').fill('", "name|value\npassword|",
	"okta adobe sumo lob etsy=Zx81mQp4Lr7Tn2Vb9Kd3 ", "Zx81mQp4Lr7Tn2Vb9Kd3:", "acme_Zx81mQp4Lr7Tn2Vb9Kd3/", "cpf 1-", "passport,", "護照", "cpf=",
	"password:a[", "cpf:a|", "cpf:A=", `password:str="`, "password: int = 1 = ", "cpf::a[", "password: a1 = a",
	`"phones":[`, `"cards":[{"number":`, "phones:\n- ", "phone: 1234567, ", "phone  ", "phones:\n\n", "[1234567,", "手机  ",
	"1", "13912340001 ", "4111 ", "+1 ", "@", "a.", "a@", "a@b.", "1.1@", `\`, `\"`, "%", "%40", "１", "password=", "password=$", `password="`, "password='", "password:[",
	`"password":[`, `"salary":{`, "password: |\n", "password,", "password,x\n", "phone|", "<password>", `"password",`, `"columns":["password"],`,
	`[["password"],`, "password is ", "password: a ", "cookie: a=b; ", "sk-", "eyJ-", "eyJhbGciOiJIUzI1NiJ9.", "://a:", "Bearer ", "SGVsbG8g", "SGVsbG8gSGVsbG8g/",
	"-----BEGIN PRIVATE KEY-----\n", "secret_key ", "10.0.0.1.", "[13912340001,", `"a@b.com":`, "密码", "password ",
	":5432:a:a", "\na:5432:a:a:", "'a:5432:a:a:", `" a:5432:a:a:`, "to-securestring -force", "'|to-securestring", "phone updated ",
	"\x1b[1m1", "mysql -", "&sig=", `auth=("`, "password for ", "password=“", `variable "password" {`, "password</td><td", `<a b="c">13912340001`, "  password\n0 ",
}

// BenchmarkWorstCase shows that time is linear: the speed is the same at both sizes.
func BenchmarkWorstCase(b *testing.B) {
	s := newStage(b, `fields: [salary], custom: [{name: greedy, regex: '\w+@corp\.example!'}]`, "")
	for _, unit := range worstCaseInputs {
		for _, size := range []int{1 << 17, 10 << 17} {
			b.Run(fmt.Sprintf("%q/%d", unit, size), func(b *testing.B) {
				reply := []byte(formatTextResult(strings.Repeat(unit, size/len(unit))))
				b.SetBytes(int64(size))
				for b.Loop() {
					if err := s.Reply(context.Background(), newToolCall("query"), parseBytes(b, reply)); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
