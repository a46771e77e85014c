package testserver

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// A postgresDir is the temporary directory of one PostgreSQL or PgBouncer server. They refuse to run as root, and no
// other user can enter tb.TempDir.
type postgresDir struct {
	tb      testing.TB
	path    string
	bin     string // PostgreSQL's programs
	asOwner func(*exec.Cmd) *exec.Cmd
}

func newPostgresDir(tb testing.TB) postgresDir {
	tb.Helper()
	bin := postgresBin(tb)
	path, err := os.MkdirTemp("", "corral-postgres-")
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, os.RemoveAll(path)) })
	return postgresDir{tb: tb, path: path, bin: bin, asOwner: unprivileged(tb, path)}
}

// postgresBin finds the server's programs, which Debian keeps off the PATH.
func postgresBin(tb testing.TB) string {
	tb.Helper()
	if chosen := os.Getenv("CORRAL_TEST_POSTGRES"); chosen != "" {
		return chosen
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	initdb, err := filepath.EvalSymlinks(Program(tb, "initdb"))
	Must(tb, err)
	return filepath.Dir(initdb)
}

func (d postgresDir) data() string { return filepath.Join(d.path, "data") }

func (d postgresDir) program(name string) string { return filepath.Join(d.bin, name) }

// run runs one of PostgreSQL's programs to its end, and returns its output.
func (d postgresDir) run(name string, args ...string) string {
	d.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), maxWait)
	defer cancel()
	var stderr strings.Builder
	cmd := d.asOwner(exec.CommandContext(ctx, d.program(name), args...))
	cmd.Stderr = &stderr
	cmd.WaitDelay = maxWait
	out, err := cmd.Output()
	if err != nil {
		d.tb.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (d postgresDir) psql(url, statements string) string {
	d.tb.Helper()
	return d.run("psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--dbname", url, "--command", statements)
}

func (d postgresDir) write(name string, content []byte) {
	d.tb.Helper()
	path := filepath.Join(d.path, name)
	Must(d.tb, os.WriteFile(path, content, 0o600))
	Must(d.tb, chownLike(path, d.path))
}

func (d postgresDir) mkdir(name string) {
	d.tb.Helper()
	path := filepath.Join(d.path, name)
	Must(d.tb, os.Mkdir(path, 0o700))
	Must(d.tb, chownLike(path, d.path))
}

func (d postgresDir) initdb() {
	d.tb.Helper()
	d.run("initdb", "--pgdata", d.data(), "--username", "postgres", "--auth", "trust", "--encoding", "UTF8",
		"--no-locale", "--no-sync")
}

// template is what initdb wrote for the first server. It is in memory, since nothing would remove a directory when the
// process ends.
var template struct {
	mu      sync.Mutex
	entries []templateEntry // each directory before what it holds
}

type templateEntry struct {
	name    string // relative to the postgresDir
	isDir   bool
	content []byte
}

// initFromTemplate has the effect of initdb, which it runs only once in a process.
func (d postgresDir) initFromTemplate() {
	d.tb.Helper()
	template.mu.Lock()
	defer template.mu.Unlock()
	if template.entries == nil {
		d.initdb()
		template.entries = d.readData()
		return
	}
	for _, entry := range template.entries {
		if entry.isDir {
			d.mkdir(entry.name)
		} else {
			d.write(entry.name, entry.content)
		}
	}
}

func (d postgresDir) readData() []templateEntry {
	d.tb.Helper()
	var entries []templateEntry
	root := os.DirFS(d.path)
	err := fs.WalkDir(root, "data", func(name string, file fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		entry := templateEntry{name: name, isDir: file.IsDir()}
		if !entry.isDir {
			entry.content, err = fs.ReadFile(root, name)
		}
		entries = append(entries, entry)
		return err
	})
	Must(d.tb, err)
	return entries
}
