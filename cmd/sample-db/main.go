// Command sample-db is an MCP server to try the gateway on. Its one tool,
// query_db, runs SQL on made-up customers in an SQLite database in memory.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:3001", "the `address` to serve /mcp, /sse and /health on")
	stdio := flag.Bool("stdio", false, "serve standard input and output instead")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *listen, *stdio, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, http.ErrServerClosed) {
		fmt.Fprintln(os.Stderr, "sample-db:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, address string, stdio bool, stderr io.Writer) error {
	db, err := openDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.close()

	server := mcp.NewServer(&mcp.Implementation{Name: "sample-db", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{
		Name:        "query_db",
		Description: "Runs SQL on an SQLite database of made-up customers, with the tables users, orders and integrations.",
	}, func(ctx context.Context, _ *mcp.CallToolRequest, in queryInput) (*mcp.CallToolResult, queryResult, error) {
		out, err := db.executeStatements(ctx, in.SQL)
		return nil, out, err
	})
	if stdio {
		return server.Run(ctx, &mcp.StdioTransport{})
	}

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(stderr, "listening on http://%s\n", listener.Addr())
	web := &http.Server{Handler: newHTTPHandler(server), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { web.Close() })
	return web.Serve(listener)
}

// firstSessionless is the first protocol revision without sessions.
const firstSessionless = "2026-07-28"

func newHTTPHandler(server *mcp.Server) http.Handler {
	get := func(*http.Request) *mcp.Server { return server }
	// An SDK handler supports either sessions or the sessionless revisions, so both are needed.
	sessions := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{SessionTimeout: time.Hour})
	sessionless := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{Stateless: true})

	mux := http.NewServeMux()
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Protocol-Version") >= firstSessionless {
			sessionless.ServeHTTP(w, r)
		} else {
			sessions.ServeHTTP(w, r)
		}
	})
	mux.Handle("/sse", mcp.NewSSEHandler(get, nil))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"status":"UP"}`)
	})
	return mux
}
