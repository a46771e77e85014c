package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// MasterName is what a [Sentinel] calls its primary.
const MasterName = "corral"

// A Sentinel is a primary, its replica, and one sentinel that watches them.
type Sentinel struct {
	Servers []*Server // the first primary, then its replica
	Monitor *Server   // the sentinel

	tb testing.TB
}

// RedisSentinel starts a Sentinel. args go to the primary and the replica.
func RedisSentinel(tb testing.TB, args ...string) *Sentinel {
	tb.Helper()
	primary, replica := Redis(tb, args...), Redis(tb, args...)
	replica.Follow(primary)
	return &Sentinel{Servers: []*Server{primary, replica}, Monitor: Monitor(tb, primary.Addr), tb: tb}
}

// Monitor starts a sentinel that announces primary, a host:port, as it is written. args are more options.
func Monitor(tb testing.TB, primary string, args ...string) *Server {
	tb.Helper()
	path := Program(tb, "redis-server")
	host, port, err := net.SplitHostPort(primary)
	Must(tb, err)
	dir := tb.TempDir()
	config := "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes\n"
	config += fmt.Sprintf("sentinel monitor %s %s %s 1\n", MasterName, host, port)
	Must(tb, os.WriteFile(filepath.Join(dir, "sentinel.conf"), []byte(config), 0o600))
	return start(tb, dir, spec{
		url: func(addr string) string { return "redis+sentinel://" + addr + "/" + MasterName },
		command: func(s *Server) *exec.Cmd {
			base := []string{"sentinel.conf", "--sentinel", "--bind", "127.0.0.1", "--port", s.port()}
			return exec.Command(path, append(base, args...)...)
		},
		ready: logged("+monitor"),
	})
}

// URL returns the address in the form that the corral command takes.
func (s *Sentinel) URL() string { return s.Monitor.URL() }

// Client returns a new client with default options. It is closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	options := &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: []string{s.Monitor.Addr}}
	return closing(s.tb, redis.NewFailoverClient(options))
}

// Failover kills the first primary once its replica has every write so far, and returns when the sentinel has
// promoted the replica. It works once.
func (s *Sentinel) Failover() {
	s.tb.Helper()
	primary, replica := s.Servers[0], s.Servers[1]
	ctx := context.Background()
	Await(s.tb, "the sentinel to find the replica", func() bool {
		return strings.Contains(s.Monitor.Log(), "+slave")
	})
	// Only now is the sentinel made impatient, so that a slow machine does not cause a failover of its own.
	s.Monitor.Do("SENTINEL", "SET", MasterName, "down-after-milliseconds", 500, "failover-timeout", 2000)

	const marker = "testserver:replicated"
	primary.Do("SET", marker, "", "PX", time.Minute.Milliseconds())
	Await(s.tb, "the replica to catch up", func() bool { return replica.admin().Exists(ctx, marker).Val() == 1 })
	primary.Kill()
	Await(s.tb, "the failover", func() bool { return strings.Contains(s.Monitor.Log(), "+switch-master") })
	replica.Do("DEL", marker)
}
