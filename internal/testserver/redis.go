package testserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Redis starts redis-server, without persistence. args are more options, such as "--maxmemory", "2mb".
func Redis(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return start(tb, tb.TempDir(), redisSpec(Program(tb, "redis-server"), args))
}

// Valkey is [Redis] with valkey-server. It makes the test a [Long] one.
func Valkey(tb testing.TB, args ...string) *Server {
	tb.Helper()
	Long(tb)
	return start(tb, tb.TempDir(), redisSpec(Program(tb, "valkey-server"), args))
}

// Redis6 is [Redis] with a server of version 6.2, which must be on the path as redis6-server. It makes the test a
// [Long] one.
func Redis6(tb testing.TB, args ...string) *Server {
	tb.Helper()
	Long(tb)
	return start(tb, tb.TempDir(), redisSpec(Program(tb, "redis6-server"), args))
}

// A Starter is [Redis], [Redis6] or [Valkey].
type Starter func(tb testing.TB, args ...string) *Server

// OnEachRedis runs test on Redis and, as [Long] tests, on Redis 6 and Valkey, in parallel.
func OnEachRedis(t *testing.T, test func(*testing.T, Starter)) {
	t.Parallel()
	for name, start := range map[string]Starter{"redis": Redis, "redis6": Redis6, "valkey": Valkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start)
		})
	}
}

// Twemproxy starts nutcracker in front of a Redis or Memcached server. Its absence fails a test only when
// CORRAL_TEST_TWEMPROXY is "required".
func Twemproxy(tb testing.TB, behind *Server) *Server {
	tb.Helper()
	path := program(tb, "nutcracker", "CORRAL_TEST_TWEMPROXY")
	return start(tb, tb.TempDir(), spec{
		url: behind.url,
		command: func(s *Server) *exec.Cmd {
			config := fmt.Sprintf("pool:\n  listen: %s\n  redis: %t\n  servers:\n    - %s:1\n",
				s.Addr, strings.HasPrefix(behind.URL(), "redis"), behind.Addr)
			Must(tb, os.WriteFile(filepath.Join(s.dir, "pool.yml"), []byte(config), 0o600))
			_, statsPort, _ := strings.Cut(FreeAddr(tb), ":")
			return exec.Command(path, "-c", "pool.yml", "-o", "log", "-p", "pid", "-a", "127.0.0.1", "-s", statsPort)
		},
		ready: func(s *Server) bool { // it does not log that it listens
			conn, err := net.Dial("tcp", s.Addr)
			return err == nil && conn.Close() == nil
		},
	})
}

func redisSpec(path string, args []string) spec {
	return spec{
		url: func(addr string) string { return "redis://" + addr },
		command: func(s *Server) *exec.Cmd {
			base := []string{"--bind", "127.0.0.1", "--port", s.port(), "--save", "", "--repl-diskless-sync-delay", "0"}
			return exec.Command(path, append(base, args...)...)
		},
		ready: logged("Ready to accept connections"),
	}
}

func logged(line string) func(*Server) bool {
	return func(s *Server) bool { return strings.Contains(s.Log(), line) }
}

// Client returns a new client of a Redis or Valkey server, with default options. It is closed when the test ends.
func (s *Server) Client() *redis.Client {
	options := &redis.Options{Addr: s.Addr}
	if s.roots != nil {
		options.TLSConfig = &tls.Config{RootCAs: s.roots}
	}
	return closing(s.tb, redis.NewClient(options))
}

func closing[C interface{ Close() error }](tb testing.TB, client C) C {
	tb.Cleanup(func() { client.Close() })
	return client
}

// Do runs one command on a Redis or Valkey server, and fails the test if it fails.
func (s *Server) Do(args ...any) any {
	s.tb.Helper()
	reply, err := s.admin().Do(context.Background(), args...).Result()
	if err != nil {
		s.tb.Fatalf("%v on %s: %v", args, s.Addr, err)
	}
	return reply
}

// admin is the client behind this package's own commands.
func (s *Server) admin() *redis.Client {
	s.adminOnce.Do(func() { s.adminClient = s.Client() })
	return s.adminClient
}

func (s *Server) info(section string) string {
	s.tb.Helper()
	text, err := s.admin().Info(context.Background(), section).Result()
	Must(s.tb, err)
	return text
}

// Follow makes a Redis or Valkey server a replica of primary, and returns once it is in step.
func (s *Server) Follow(primary *Server) {
	s.tb.Helper()
	s.Do("REPLICAOF", "127.0.0.1", primary.port())
	s.awaitPrimary()
}

// Demote makes a Redis or Valkey server the replica of a primary that it cannot reach. It keeps its data.
func (s *Server) Demote() {
	s.tb.Helper()
	_, port, _ := strings.Cut(FreeAddr(s.tb), ":")
	s.Do("REPLICAOF", "127.0.0.1", port)
}

// AddUser gives a Redis or Valkey server a user with ACL rules such as "~corral:* +get", and returns the URL that
// logs in as that user.
func (s *Server) AddUser(name, password, rules string) (url string) {
	s.tb.Helper()
	args := []any{"ACL", "SETUSER", name, "reset", "resetchannels", "on", ">" + password}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	s.Do(args...)
	return strings.Replace(s.URL(), "://", "://"+name+":"+password+"@", 1)
}

// Info returns a number that INFO gives for a Redis or Valkey server, such as "evicted_keys".
func (s *Server) Info(name string) int {
	s.tb.Helper()
	_, rest, _ := strings.Cut(s.info("default"), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	n, err := strconv.Atoi(value)
	Must(s.tb, err)
	return n
}

// Commands counts commands by name, in lower case.
type Commands map[string]int

// Total is the number of all commands.
func (c Commands) Total() (n int) {
	for _, calls := range c {
		n += calls
	}
	return n
}

// CountCommands starts to count what Redis or Valkey servers run or reject, inside scripts too. The function that it
// returns reports the count so far, without the INFO commands that read it.
func CountCommands(servers ...*Server) func() Commands {
	read := func() Commands {
		counts := Commands{}
		for _, s := range servers {
			for line := range strings.FieldsSeq(s.info("commandstats")) { // cmdstat_get:calls=2,usec=9,...
				name, fields, _ := strings.Cut(strings.TrimPrefix(line, "cmdstat_"), ":")
				for field := range strings.SplitSeq(fields, ",") {
					if key, value, _ := strings.Cut(field, "="); key == "calls" || key == "rejected_calls" {
						n, err := strconv.Atoi(value)
						Must(s.tb, err)
						counts[name] += n
					}
				}
			}
		}
		return counts
	}
	before := read()
	return func() Commands {
		counts := Commands{}
		for name, n := range read() {
			if n > before[name] && name != "info" {
				counts[name] = n - before[name]
			}
		}
		return counts
	}
}
