package storeurl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

func wantWorking(t *testing.T, url string) {
	t.Helper()
	s, closeStore, err := storeurl.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	results, err := s.Swap(t.Context(), []store.Swap{{Key: "corral:k", Force: true, Value: []byte("v"), TTL: time.Hour}})
	if err != nil || !results[0].Done {
		t.Errorf("%s: Swap gave %+v and error %v", url, results, err)
	}
	if err := closeStore(); err != nil {
		t.Errorf("%s: closing: %v", url, err)
	}
}

// wantFailure checks that the error names cause in one line. Every password in these tests contains "s3cret".
func wantFailure(t *testing.T, url, cause string) {
	t.Helper()
	_, _, err := storeurl.Open(t.Context(), url)
	if err == nil {
		t.Fatalf("%s opened", url)
	}
	t.Log(err)
	wantCause(t, url, err, cause)
}

func wantCause(t *testing.T, url string, err error, cause string) {
	t.Helper()
	text := fmt.Sprint(err)
	if !strings.Contains(text, cause) || strings.Contains(text, "\n") || strings.Contains(text, "s3cret") {
		t.Errorf("%s: the error is %q, want one line with %q and no password", url, text, cause)
	}
}

func withUser(url, user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }

func TestMemoryOpens(t *testing.T) { wantWorking(t, "memory") }

func TestRedisOpensWithTheRightPasswordOnly(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--requirepass", "s3cret/@#")
	wantWorking(t, withUser(server.URL(), ":s3cret%2F%40%23")+"/3?pool_size=2")
	wantFailure(t, withUser(server.URL(), ":s3cret"), "wrong user name or password")
	wantFailure(t, server.URL(), "needs a password")
	wantFailure(t, withUser(server.URL(), ":s3cret%2F%40%23")+"/99", "DB index is out of range")
}

func TestRedisThatQuotesThePasswordBackDoesNotLeakIt(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--rename-command", "HELLO", "", "--rename-command", "AUTH", "")
	wantFailure(t, withUser(server.URL(), "app:s3cret"), "unknown command")
}

func TestUserWithoutRightsIsTold(t *testing.T) {
	t.Parallel()
	wantFailure(t, testserver.Redis(t).AddUser("app", "s3cret", "~other:* +@all"), "NOPERM")
}

func TestTLSIsVerifiedUnlessTheURLSaysOtherwise(t *testing.T) {
	t.Parallel()
	server := testserver.RedisTLS(t)
	wantWorking(t, server.URL())
	wantFailure(t, "rediss://"+server.Addr, "certificate")
}

func TestClusterOpens(t *testing.T) {
	t.Parallel()
	cluster := testserver.RedisCluster(t)
	wantWorking(t, cluster.URL())
	for _, server := range cluster.Servers {
		wantFailure(t, server.URL(), "use redis+cluster://")
	}
	wantFailure(t, "redis+cluster://"+testserver.Redis(t).Addr, "cluster support disabled")

	for _, server := range cluster.Servers {
		if server != cluster.Owner("corral:k") {
			server.Kill()
			break
		}
	}
	wantWorking(t, cluster.URL())
}

func TestClusterOfOneShardOpensAsOneServer(t *testing.T) {
	t.Parallel()
	wantWorking(t, testserver.RedisOneShard(t).URL())
}

func TestReplicaOpensOnlyToBeRead(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Do("SET", "k", "v")
	server.Demote()
	wantFailure(t, server.URL(), "leads to a replica")

	s, closeStore, err := storeurl.OpenToRead(t.Context(), server.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer closeStore()
	if values, err := s.Get(t.Context(), []string{"k"}); err != nil || string(values[0]) != "v" {
		t.Errorf("Get gave %q and error %v", values, err)
	}
}

func TestSentinelOpens(t *testing.T) {
	t.Parallel()
	sentinel := testserver.RedisSentinel(t)
	primary, base := sentinel.Servers[0], "redis+sentinel://"+sentinel.Monitor.Addr
	wantWorking(t, base+"?master_name="+testserver.MasterName)
	wantWorking(t, base+","+testserver.FreeAddr(t)+"/"+testserver.MasterName+"/2")
	if keyspace := primary.Client().Info(t.Context(), "keyspace").Val(); !strings.Contains(keyspace, "db2:") {
		t.Errorf("nothing went to database 2: %s", keyspace)
	}
	wantFailure(t, base+"/other", "no primary of that name")

	primary.AddUser("app", "s3cret", "~* +@all")
	sentinel.Monitor.Do("ACL", "SETUSER", "default", "resetpass", ">s3cret2")
	wantWorking(t, withUser(sentinel.URL(), "app:s3cret")+"?sentinel_password=s3cret2")
	wantFailure(t, withUser(sentinel.URL(), "app:s3cret3")+"?sentinel_password=s3cret2", "password")
	wantFailure(t, sentinel.URL()+"?sentinel_password=s3cret3", "password")
}

func TestMemcachedOpensWhileAnyServerAnswers(t *testing.T) {
	t.Parallel()
	pool := testserver.MemcachedPool(t, 2)
	wantWorking(t, pool.URL())
	pool.Servers[0].Freeze()
	_, closeStore, err := storeurl.Open(t.Context(), pool.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer closeStore()
}

func TestUnreachableServerIsNamed(t *testing.T) {
	t.Parallel()
	a, b := testserver.FreeAddr(t), testserver.FreeAddr(t)
	for _, url := range []string{
		"redis://:s3cret@" + a, "rediss://" + a, "redis+cluster://u:s3cret@" + a + "," + b,
		"redis+sentinel://" + a + "," + b + "/primary?sentinel_password=s3cret", "memcached://" + a + "," + b,
	} {
		wantFailure(t, url, "connection refused")
	}
}

func TestOpenEndsWithItsContext(t *testing.T) {
	t.Parallel()
	for _, server := range []*testserver.Server{testserver.Redis(t), testserver.Memcached(t)} {
		server.Freeze()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		if _, _, err := storeurl.Open(ctx, server.URL()); !errors.Is(err, context.Canceled) {
			t.Errorf("%s, cancelled: got %v", server.URL(), err)
		}
		ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
		if _, _, err := storeurl.Open(ctx, server.URL()); err == nil || !strings.Contains(err.Error(), "no answer") {
			t.Errorf("%s, out of time: got %v", server.URL(), err)
		}
		cancel()
	}
}

func TestBadURLIsExplained(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	for url, cause := range map[string]string{
		"":                                 "redis://",
		addr:                               "redis://",
		"http://:s3cret@" + addr:           "redis://",
		"redis://":                         "host",
		"redis://user:s3cret":              "port",
		"redis://127.0.0.1:70000":          "port",
		"redis://:s3cret/x@" + addr:        "percent-encode",
		"redis://:1?s3cret@" + addr:        "percent-encode",
		"redis://:s3cret#x@" + addr:        "percent-encode",
		"redis://:%s3cret@" + addr:         "percent-encode",
		"redis://" + addr + "," + addr:     "redis+cluster://",
		"redis://:s3cret@" + addr + "/x":   "database",
		"redis://" + addr + "?pool=s3cret": "unexpected option: pool",
		"redis+cluster://" + addr + ",":    "host",
		"redis+cluster://" + addr + "/1":   "database",
		"redis+sentinel://" + addr:         "name the primary",
		"memcached://u:s3cret@" + addr:     "only host:port",
		"memcached://" + addr + "," + addr: "twice",
		"redis+sentinel://" + addr + "/p?route_randomly=true": "replicas",
	} {
		wantFailure(t, url, cause)
	}
}

func TestRedactHidesEveryPassword(t *testing.T) {
	for url, want := range map[string]string{
		"memory":                              "memory",
		"redis://a:1/2":                       "redis://a:1/2",
		"redis://u:p@a":                       "redis://u:xxxxx@a",
		"redis://p@a":                         "redis://xxxxx@a",
		"redis+cluster://:p@/#?://@a:1,b:2":   "redis+cluster://:xxxxx@a:1,b:2",
		"u:p://p@a":                           "u:xxxxx@a",
		"redis://a:1?sentinel_password=p@p&b": "redis://a:1?sentinel_password=xxxxx&b",
		"postgres://u@a/db?Password=p":        "postgres://u@a/db?Password=xxxxx",
	} {
		if got := storeurl.Redact(url); got != want {
			t.Errorf("Redact(%q) = %q, want %q", url, got, want)
		}
	}
}
