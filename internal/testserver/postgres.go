package testserver

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A PostgresServer is a PostgreSQL primary or standby. Its URL is that of the database "postgres", for a superuser who
// needs no password. Kill, Restart, Freeze and Thaw act on all its processes, and its data outlasts them.
type PostgresServer struct {
	*Server

	files postgresDir
	args  []string
}

// Postgres is [StartPostgres] for a test that needs only the URL.
func Postgres(tb testing.TB, args ...string) (url string) {
	tb.Helper()
	return StartPostgres(tb, args...).URL()
}

// StartPostgres starts an empty PostgreSQL server. args are more options, such as "-c", "max_connections=20".
//
// The servers that it starts in one process are copies of one data directory, and so have one system identifier.
func StartPostgres(tb testing.TB, args ...string) *PostgresServer {
	tb.Helper()
	files := newPostgresDir(tb)
	files.initFromTemplate()
	return startPostgres(files, args)
}

func startPostgres(files postgresDir, args []string) *PostgresServer {
	files.tb.Helper()
	server := start(files.tb, files.path, spec{
		url: func(addr string) string { return postgresURL(addr, "postgres") },
		command: func(s *Server) *exec.Cmd {
			base := []string{"-D", files.data(), "-h", "127.0.0.1", "-p", s.port(), "-k", "", "-F"}
			return files.asOwner(exec.Command(files.program("postgres"), append(base, args...)...))
		},
		ready: logged("database system is ready to accept"), // "connections", or "read-only connections"
		quit:  syscall.SIGQUIT,                              // ends its children and frees its shared memory
		forks: true,
	})
	return &PostgresServer{Server: server, files: files, args: args}
}

func postgresURL(addr, database string) string {
	return "postgres://postgres@" + addr + "/" + url.PathEscape(database) + "?sslmode=disable"
}

// SQL runs statements in the database "postgres", and returns their rows: one a line, with "|" between columns.
func (p *PostgresServer) SQL(statements string) string {
	p.tb.Helper()
	return p.files.psql(p.URL(), statements)
}

// Shutdown stops the server cleanly, in the mode "fast", and returns when all its processes are gone. PostgreSQL first
// waits for each replication client to confirm what it was sent, so one that does not fails the test.
func (p *PostgresServer) Shutdown() {
	p.tb.Helper()
	p.Thaw()
	p.signal(os.Interrupt)
	select {
	case <-p.exited:
	case <-time.After(maxWait):
		p.tb.Errorf("%s did not shut down in %v:\n%s", p.Addr, maxWait, p.Log())
		p.Kill()
	}
}

// Crash stops the server without a checkpoint, in the mode "immediate", and returns when all its processes are gone.
func (p *PostgresServer) Crash() { p.Kill() }

// Start starts a stopped server on the same address and data, and returns when it accepts connections.
func (p *PostgresServer) Start() {
	p.tb.Helper()
	select {
	case <-p.exited:
		p.Restart()
	default:
		p.tb.Errorf("%s is already running", p.Addr)
	}
}

// Standby starts a hot standby of p, without a replication slot, and returns when it streams. It has p's options, and
// then args. applicationName is its name in p's pg_stat_replication and synchronous_standby_names.
func (p *PostgresServer) Standby(applicationName string, args ...string) *PostgresServer {
	p.tb.Helper()
	files := newPostgresDir(p.tb)
	source := p.URL() + "&application_name=" + url.PathEscape(applicationName)
	files.run("pg_basebackup", "--dbname", source, "--pgdata", files.data(), "--write-recovery-conf",
		"--checkpoint", "fast", "--no-sync", "--no-manifest")
	standby := startPostgres(files, slices.Concat(p.args, args))
	Await(p.tb, "the standby to stream", func() bool {
		names := p.SQL("select application_name from pg_stat_replication where state = 'streaming'")
		return slices.Contains(strings.Split(names, "\n"), applicationName)
	})
	return standby
}

// Promote makes a standby a primary, and returns when it takes writes. The old primary is left as it is.
func (p *PostgresServer) Promote() {
	p.tb.Helper()
	if p.SQL("select pg_promote()") != "t" {
		p.tb.Fatalf("%s was not promoted:\n%s", p.Addr, p.Log())
	}
}

// PgBouncer starts pgbouncer in transaction mode, in front of one of p's databases. It admits only the superuser.
func (p *PostgresServer) PgBouncer(database string) *Server {
	p.tb.Helper()
	path, err := exec.LookPath("/usr/sbin/pgbouncer") // Debian's, which is off most users' PATH
	if err != nil {
		path = Program(p.tb, "pgbouncer")
	}
	files := newPostgresDir(p.tb)
	files.write("users", []byte(`"postgres" ""`+"\n"))
	return start(p.tb, files.path, spec{
		url: func(addr string) string { return postgresURL(addr, database) },
		command: func(s *Server) *exec.Cmd {
			files.write("pgbouncer.ini", fmt.Appendf(nil, pgBouncerConfig, database, p.port(), s.port()))
			return files.asOwner(exec.Command(path, "pgbouncer.ini"))
		},
		ready: logged("process up"),
	})
}

const pgBouncerConfig = `[databases]
%s = host=127.0.0.1 port=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
`
