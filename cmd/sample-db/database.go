package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// Bounds on one query. The database itself is bounded in schema.sql.
const (
	queryTimeout  = 5 * time.Second
	maxValueSize  = 16 << 20
	maxResultSize = 32 << 20
	maxRows       = 10_000
)

//go:embed schema.sql
var schema string

type queryInput struct {
	SQL string `json:"sql" jsonschema:"the SQL to run, in SQLite's dialect"`
}

type queryResult struct {
	Rows []map[string]any `json:"rows" jsonschema:"the rows that the last statement returned"`
}

// A database is one connection, since each connection to memory has its own data.
type database struct {
	pool *sql.DB
	mu   sync.Mutex
	conn *sql.Conn

	handle uintptr // SQLite's own, which the driver does not export
}

func openDatabase(ctx context.Context) (*database, error) {
	pool, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db := &database{pool: pool}
	if db.conn, err = pool.Conn(ctx); err != nil {
		return nil, err
	}
	if _, err := db.conn.ExecContext(ctx, schema); err != nil {
		return nil, err
	}
	if _, err := sqlite.Limit(db.conn, sqlite3.SQLITE_LIMIT_LENGTH, maxValueSize); err != nil {
		return nil, err
	}
	return db, db.conn.Raw(func(conn any) error {
		db.handle = uintptr(reflect.ValueOf(conn).Elem().FieldByName("db").Uint())
		return conn.(sqlite.AuthorizerRegisterer).RegisterAuthorizer(authorizeInMemoryAction)
	})
}

// authorizeInMemoryAction denies actions that could access a file or raise a limit: ATTACH, which
// VACUUM INTO also uses, and every pragma except those that describe tables.
func authorizeInMemoryAction(action sqlite.AuthorizerActionCode, name, _, _, _ string) sqlite.AuthorizerReturnCode {
	describing := []string{"table_list", "table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list"}
	if action == sqlite.AuthAttach || action == sqlite.AuthPragma && !slices.Contains(describing, strings.ToLower(name)) {
		return sqlite.AuthorizerDeny
	}
	return sqlite.AuthorizerOK
}

func (db *database) close() error { return errors.Join(db.conn.Close(), db.pool.Close()) }

func (db *database) executeStatements(ctx context.Context, statements string) (queryResult, error) {
	if strings.TrimSpace(statements) == "" {
		return queryResult{}, errors.New("sql is empty")
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := db.conn.QueryContext(ctx, statements)
	if err != nil {
		return queryResult{}, err
	}
	defer rows.Close()
	defer db.interruptOnCancel(ctx)()
	return collectRows(rows)
}

// interruptOnCancel stops the running statement when ctx ends. The driver does so only up to the first row.
func (db *database) interruptOnCancel(ctx context.Context) (stop func()) {
	sent := make(chan struct{})
	withdraw := context.AfterFunc(ctx, func() {
		sqlite3.Xsqlite3_interrupt(nil, db.handle)
		close(sent)
	})
	return func() {
		if !withdraw() {
			<-sent // otherwise the interrupt could cancel the next statement
		}
	}
}

func collectRows(rows *sql.Rows) (queryResult, error) {
	names, err := rows.Columns()
	if err != nil {
		return queryResult{}, err
	}
	values, targets := make([]any, len(names)), make([]any, len(names))
	for i, name := range names {
		targets[i] = &values[i]
		if slices.Contains(names[:i], name) { // as in a join of two tables with an id
			names[i] = fmt.Sprintf("%s:%d", name, i+1)
		}
	}
	out, size := queryResult{Rows: []map[string]any{}}, 0
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return queryResult{}, err
		}
		row := make(map[string]any, len(names))
		for i, name := range names {
			row[name] = values[i]
			size += len(name) + len(fmt.Sprint(values[i]))
		}
		if out.Rows = append(out.Rows, row); len(out.Rows) > maxRows || size > maxResultSize {
			return queryResult{}, fmt.Errorf("the result has more than %d rows or %d MiB; add a LIMIT", maxRows, maxResultSize>>20)
		}
	}
	return out, rows.Err()
}
