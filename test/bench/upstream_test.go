//go:build bench && linux

package bench

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
)

const initializeResult = `{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}`

// extractTextBetween returns the text between prefix and the next end byte. The upstream needs no
// full JSON parser, and its CPU time is not measured.
func extractTextBetween(data []byte, prefix string, end byte) string {
	_, rest, _ := bytes.Cut(data, []byte(prefix))
	return string(rest[:max(bytes.IndexByte(rest, end), 0)])
}

func formatResponsePrefix(id string) string { return `{"jsonrpc":"2.0","id":` + id + `,"result":` }

// serveUpstream responds to each workload's requests, and accepts audit records and spans.
// Its address can be fixed, so it also serves the issuer's keys to another gateway.
func serveUpstream(b *testing.B, all []*workload, issuer http.Handler) string {
	byName := map[string]*workload{"": {result: []byte(initializeResult)}}
	for _, w := range all {
		byName[w.name] = w
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /mcp", func(w http.ResponseWriter, r *http.Request) {
		body := make([]byte, min(r.ContentLength, 512))
		_, _ = io.ReadFull(r.Body, body)
		_, _ = io.Copy(io.Discard, r.Body)
		id, load := extractTextBetween(body, `"id":`, ','), byName[extractTextBetween(body, `"workload":"`, '"')]
		if load.name == "" && bytes.Contains(body, []byte(`"tools/list"`)) {
			load = byName["list"] // the gateway's own request
		}
		head, result, tail := formatResponsePrefix(id), load.formatResult(id), "}"
		if load.name == "" {
			w.Header().Set("Mcp-Session-Id", rand.Text())
		}
		switch {
		case id == "":
			w.WriteHeader(http.StatusAccepted)
			return
		case load.events:
			w.Header().Set("Content-Type", "text/event-stream")
			head, tail = "event: message\ndata: "+head, "}\n\n"
		default:
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Length", strconv.Itoa(len(head)+len(result)+len(tail)))
		}
		_, _ = io.WriteString(w, head)
		_, _ = w.Write(result)
		_, _ = io.WriteString(w, tail)
		if load.events {
			w.(http.Flusher).Flush() // as the SDKs do, before they end the stream
		}
	})
	mux.Handle("GET /keys", issuer)
	mux.HandleFunc("/search/", handleSearchRequest)
	mux.HandleFunc("POST /v1/traces", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })

	listener, err := net.Listen("tcp", *upstream)
	if err != nil {
		b.Fatal(err)
	}
	server := &http.Server{Handler: mux}
	go server.Serve(listener) //nolint:errcheck // it ends with the benchmark
	b.Cleanup(func() { server.Close() })
	return "http://" + listener.Addr().String()
}

// handleSearchRequest accepts whatever the audit shipper sends.
func handleSearchRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	items := strings.Repeat(`,{"create":{"status":201}}`, bytes.Count(body, []byte("\n"))/2)
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"acknowledged":true,"data_streams":[],"errors":false,"items":[%s]}`, strings.TrimPrefix(items, ","))
}

func serveStdio() {
	rows := buildRowsResult(1 << 10)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if id := extractTextBetween(lines.Bytes(), `"id":`, ','); bytes.Contains(lines.Bytes(), []byte(`"initialize"`)) {
			fmt.Printf("%s%s}\n", formatResponsePrefix(id), initializeResult)
		} else if id != "" {
			fmt.Printf("%s%s}\n", formatResponsePrefix(id), rows)
		}
	}
}
