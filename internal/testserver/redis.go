package testserver

import (
	"context"
	"crypto/tls"
	"os/exec"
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

// Valkey is [Redis] with valkey-server. Few systems package it, so its absence fails a test only when
// CORRAL_TEST_VALKEY is "required".
func Valkey(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return start(tb, tb.TempDir(), redisSpec(program(tb, "valkey-server", "CORRAL_TEST_VALKEY"), args))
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
	must(s.tb, err)
	return text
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
						must(s.tb, err)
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
