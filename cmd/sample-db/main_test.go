package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func startServer(t *testing.T) (url string) {
	t.Helper()
	messages, stderr := io.Pipe()
	go func() { stderr.CloseWithError(run(t.Context(), "127.0.0.1:0", false, stderr)) }()
	line, err := bufio.NewReader(messages).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
}

func TestEveryTransportAndRevisionReturnsRows(t *testing.T) {
	url := startServer(t)
	for version, transport := range map[string]mcp.Transport{
		"2024-11-05": &mcp.SSEClientTransport{Endpoint: url + "/sse"},
		"2025-11-25": &mcp.StreamableClientTransport{Endpoint: url + "/mcp"},
		"2026-07-28": &mcp.StreamableClientTransport{Endpoint: url + "/mcp"},
	} {
		client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
		session, err := client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
		if err != nil {
			t.Fatal(version, err)
		}
		if got := session.InitializeResult().ProtocolVersion; got != version {
			t.Errorf("asked for %s and got %s", version, got)
		}
		reply, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "query_db", Arguments: queryInput{"SELECT email FROM users LIMIT 1"}})
		if err != nil {
			t.Fatal(version, err)
		}
		if got, expected := reply.Content[0].(*mcp.TextContent).Text, `{"rows":[{"email":"ada@example.com"}]}`; got != expected {
			t.Errorf("%s: got %s, expected %s", version, got, expected)
		}
		session.Close()
	}
}

func openTestDatabase(t *testing.T) *database {
	t.Helper()
	db, err := openDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.close() })
	return db
}

func TestStatementsAreExecuted(t *testing.T) {
	db := openTestDatabase(t)
	joined, err := db.executeStatements(t.Context(), "SELECT u.id, o.id FROM users u JOIN orders o ON o.user_id = u.id")
	if err != nil || len(joined.Rows) != 5 || len(joined.Rows[0]) != 2 {
		t.Errorf("the join gave %v, %v", joined, err)
	}
	if _, err := db.executeStatements(t.Context(), "DROP TABLE users"); err != nil {
		t.Fatal(err)
	}
	if _, err := db.executeStatements(t.Context(), "SELECT * FROM users"); err == nil || !strings.Contains(err.Error(), "no such table") {
		t.Errorf("after DROP: %v", err)
	}
}

func TestSQLCannotAccessFiles(t *testing.T) {
	db, dir := openTestDatabase(t), t.TempDir()
	file := "'" + filepath.Join(dir, "out.db") + "'"
	for _, statement := range []string{
		"ATTACH " + file + " AS other",
		"SELECT 1; attach database " + file + " as other; SELECT 2",
		"VACUUM INTO " + file,
		"PRAGMA temp_store = FILE",
		"PRAGMA temp_store_directory = '" + dir + "'",
		"SELECT load_extension(" + file + ")",
	} {
		if _, err := db.executeStatements(t.Context(), statement); err == nil {
			t.Errorf("%s ran", statement)
		}
	}
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Errorf("SQL wrote %v", files)
	}
}

func TestUnboundedQueriesAreInterruptedWithoutDataLoss(t *testing.T) {
	db := openTestDatabase(t)
	const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
	for _, statement := range []string{
		endless + "SELECT i FROM n",
		endless + "SELECT count(*) FROM n",
		endless + "SELECT i FROM n WHERE i < 3",
		"SELECT zeroblob(1000000000)",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if _, err := db.executeStatements(ctx, statement); err == nil {
			t.Errorf("%s succeeded", statement)
		}
		cancel()
	}
	if out, err := db.executeStatements(t.Context(), "SELECT * FROM users"); err != nil || len(out.Rows) != 12 {
		t.Errorf("afterwards: %d rows, %v", len(out.Rows), err)
	}
}
