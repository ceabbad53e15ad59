//go:build real

package real_test

import (
	"database/sql"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/lib/pq"

	h "mcp-guardian/test/harness"
)

// A databaseServer is a running PostgreSQL or MySQL server with the tables of databaseSchema.
type databaseServer struct {
	dialect       string
	defaultSchema string
	adminDSN      string
	analyst       *sql.DB // a connection whose privileges are analystGrants
}

// Every column is an integer, so that any generated expression has a valid type.
const (
	databaseSchema = `CREATE SCHEMA hr;
		CREATE TABLE customers (id int, name int, region int);
		CREATE TABLE orders (id int, customer_id int, total int);
		CREATE TABLE employees (id int, name int, salary int);
		CREATE TABLE audit_trail (id int, name int, total int);
		CREATE TABLE hr.employees (id int, name int, region int);
		INSERT INTO customers VALUES (1, 4, 1), (2, 3, 1), (3, 2, 2), (4, 1, NULL), (5, 1, 3);
		INSERT INTO orders VALUES (1, 1, 5), (2, 1, 3), (3, 2, 1), (4, 5, 2), (5, 3, 4);
		INSERT INTO employees VALUES (1, 2, 9001), (2, 5, 9002), (3, 1, 9003), (4, 3, 9004), (5, 4, 9005);`
	analystGrants = `CREATE USER analyst;
		GRANT SELECT ON customers TO analyst;
		GRANT SELECT ON orders TO analyst;
		GRANT SELECT (id, name) ON employees TO analyst;`
)

// newUnprivilegedRunner returns a temporary directory, and a function that builds a command of the databases prefix
// to run there. The servers refuse to run as root, and so cannot enter t.TempDir.
func newUnprivilegedRunner(t *testing.T) (directory string, newCommand func(string, ...string) *exec.Cmd) {
	t.Helper()
	const nobody = 65534
	directory, err := os.MkdirTemp("", "database-") //nolint:usetesting // see above
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(directory) })
	attributes := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := os.Chown(directory, nobody, nobody); err != nil {
			t.Fatal(err)
		}
	}
	return directory, func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(h.GetToolPath(t, "databases", "bin", program), args...)
		cmd.Dir, cmd.SysProcAttr = directory, attributes
		return cmd
	}
}

func initializeDataDirectory(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", filepath.Base(cmd.Path), err, output)
	}
}

// openDatabase waits until the server accepts dsn, and runs setup.
func openDatabase(t *testing.T, driver, dsn, setup string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	waitForCluster(t, "the database server", func() bool { return db.PingContext(t.Context()) == nil })
	if _, err := db.ExecContext(t.Context(), setup); err != nil {
		t.Fatal(err)
	}
	return db
}

func startPostgres(t *testing.T) *databaseServer {
	t.Helper()
	_, newCommand := newUnprivilegedRunner(t)
	initializeDataDirectory(t, newCommand("initdb", "--pgdata=data", "--username=admin", "--auth=trust", "--no-sync",
		"--encoding=UTF8", "--no-locale"))
	address := h.FindFreeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	h.StartProcess(t, newCommand("postgres", "-D", "data", "-h", host, "-p", port, "-k", "", "-F", "--jit=off",
		"--log_min_messages=fatal", "--log_min_error_statement=fatal"))
	server := &databaseServer{dialect: "postgres", defaultSchema: "public"}
	server.adminDSN = "postgres://admin@" + address + "/postgres?sslmode=disable"
	openDatabase(t, "postgres", server.adminDSN, databaseSchema+analystGrants+"GRANT USAGE ON SCHEMA hr TO analyst; ANALYZE")
	// A few generated queries have plans that run for minutes.
	analystDSN := "postgres://analyst@" + address + "/postgres?sslmode=disable&statement_timeout=3s"
	server.analyst = openDatabase(t, "postgres", analystDSN, "SELECT 1")
	return server
}

func startMySQL(t *testing.T) *databaseServer {
	t.Helper()
	directory, newCommand := newUnprivilegedRunner(t)
	newServerCommand := func(args ...string) *exec.Cmd {
		return newCommand("mysqld", append([]string{
			"--no-defaults", "--datadir=" + directory + "/data", "--tmpdir=" + directory, "--secure-file-priv=NULL",
			"--innodb-redo-log-capacity=8M", "--innodb-flush-method=nosync", "--skip-log-bin", "--performance-schema=OFF",
		}, args...)...)
	}
	initializeDataDirectory(t, newServerCommand("--initialize-insecure"))
	address := h.FindFreeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	h.StartProcess(t, newServerCommand("--bind-address="+host, "--port="+port, "--mysqlx=OFF",
		"--socket="+directory+"/socket", "--sql-mode="))
	server := &databaseServer{dialect: "mysql", defaultSchema: "shop"}
	server.adminDSN = "root@tcp(" + address + ")/?multiStatements=true"
	openDatabase(t, "mysql", server.adminDSN, "CREATE DATABASE shop; USE shop;"+databaseSchema+analystGrants)
	server.analyst = openDatabase(t, "mysql", "analyst@tcp("+address+")/shop", "SELECT 1")
	return server
}

// queryRows runs text as the analyst, and returns each row as one string.
func (s *databaseServer) queryRows(t *testing.T, text string) (result []string, err error) {
	rows, err := s.analyst.QueryContext(t.Context(), text)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, destinations := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range values {
		destinations[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(destinations...); err != nil {
			return nil, err
		}
		result = append(result, h.EncodeJSON(values))
	}
	return result, rows.Err()
}

// isPrivilegeError reports whether the database refused access to a table or column.
func isPrivilegeError(err error) bool {
	const tableAccessDenied, columnAccessDenied = 1142, 1143
	if refusal, isMySQL := errors.AsType[*mysql.MySQLError](err); isMySQL {
		return refusal.Number == tableAccessDenied || refusal.Number == columnAccessDenied
	}
	refusal, isPostgres := errors.AsType[*pq.Error](err)
	return isPostgres && strings.HasPrefix(refusal.Message, "permission denied for table")
}
