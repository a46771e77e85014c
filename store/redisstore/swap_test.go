package redisstore_test

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

func wantRefused(t *testing.T, s store.Store, sw store.Swap, cause string) {
	t.Helper()
	if result := swap(t, s, sw); result.Done || !strings.Contains(fmt.Sprint(result.Refused), cause) {
		t.Fatalf("swap of %q: got %+v, want it refused for %q", sw.Key, result, cause)
	}
}

func TestAFullServerTakesOnlyUrgentSwapsAndRemovals(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server := start(t, "--maxmemory-policy", "noeviction")
		s, first, second := open(t, server.Client()), newValue(), newValue()
		wantDone(t, s, write("k", nil, first))
		server.Do("CONFIG", "SET", "maxmemory", 1)
		server.Do("SCRIPT", "FLUSH")

		wantRefused(t, s, write("k", first, second), "OOM")
		wantRefused(t, s, write("absent", nil, second), "OOM")
		wantValue(t, s, "k", first)

		for _, sw := range []store.Swap{write("k", first, second), write("absent", nil, second)} {
			sw.Urgent = true
			wantDone(t, s, sw)
			wantValue(t, s, sw.Key, second)
			wantDone(t, s, write(sw.Key, second, nil))
			wantValue(t, s, sw.Key, nil)
		}
	})
}

func TestAWorkingServerThatWillNotWriteRefuses(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server, sw := start(t), write("corral:k", nil, newValue())
		for rights, cause := range map[string]string{
			"~* +@all -@scripting": "NOPERM", "~other +@all": "NOPERM", "~* +@all -set": "script", "~* +@all -get": "script",
		} {
			wantRefused(t, open(t, dial(t, server.AddUser("app", "secret", rights), nil)), sw, cause)
		}

		s := open(t, server.Client())
		if !strings.HasSuffix(t.Name(), "redis6") { // which does not hold scripts to this setting
			server.Do("CONFIG", "SET", "min-replicas-to-write", 1)
			wantRefused(t, s, sw, "NOREPLICAS")
			server.Do("CONFIG", "SET", "min-replicas-to-write", 0)
		}
		server.Do("CONFIG", "SET", "save", "3600 1")

		// A directory in the place of the dump makes saving fail.
		dir := server.Client().ConfigGet(t.Context(), "dir").Val()["dir"]
		if err := os.Mkdir(dir+"/dump.rdb", 0o700); err != nil {
			t.Fatal(err)
		}
		server.Do("BGSAVE")
		testserver.Await(t, "the save to fail", func() bool {
			return strings.Contains(fmt.Sprint(server.Do("INFO", "persistence")), "rdb_last_bgsave_status:err")
		})
		wantRefused(t, s, sw, "MISCONF")
		wantValue(t, s, sw.Key, nil)

		wantRefused(t, open(t, start(t, "--rename-command", "EVAL", "").Client()), sw, "unknown command")
	})
}

func TestAReplicaAndADeadServerGiveErrors(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server := start(t)
		s := open(t, dial(t, server.URL()+"?max_retries=-1", nil))
		swaps := []store.Swap{write("k", nil, newValue())}
		server.Demote()
		if results, err := s.Swap(t.Context(), swaps); !redis.IsReadOnlyError(err) {
			t.Errorf("on a replica, Swap gave %+v and error %v", results, err)
		}
		server.Kill()
		if results, err := s.Swap(t.Context(), swaps); err == nil {
			t.Errorf("on a dead server, Swap gave %+v", results)
		}
		if values, err := s.Get(t.Context(), []string{"k"}); err == nil {
			t.Errorf("on a dead server, Get gave %q", values)
		}
	})
}

func TestAKeyOfAnotherTypeIsEmpty(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server := start(t)
		type wrapped struct{ redis.UniversalClient } // reads key by key
		for _, client := range []redis.UniversalClient{server.Client(), wrapped{server.Client()}} {
			s, value := open(t, client), newValue()
			server.Do("FLUSHALL")
			server.Do("HSET", "k", "field", "value")
			wantValue(t, s, "k", nil)
			if result := swap(t, s, write("k", newValue(), value)); result.Done || result.Refused != nil {
				t.Errorf("a swap that expects a value gave %+v, want a conflict", result)
			}
			wantDone(t, s, write("k", nil, value))
			wantValue(t, s, "k", value)
		}
	})
}

func TestCallsCostTheLeastNumberOfCommands(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s, first := open(t, server.Client()), newValue()
	read := func() {
		if _, err := s.Get(t.Context(), []string{"a", "b", "c", "k"}); err != nil {
			t.Fatal(err)
		}
	}
	read() // connects
	wantDone(t, s, write("k", nil, first))

	count := testserver.CountCommands(server)
	announced := write("k", first, newValue())
	announced.Topic = "topic"
	wantDone(t, s, announced)
	read()
	if got, want := fmt.Sprint(count()), "map[evalsha:1 get:1 getex:1 mget:1 publish:1 set:1]"; got != want {
		t.Errorf("the server ran %s, want %s", got, want)
	}
}

func TestSwapsSurviveTheLossOfTheScript(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server := start(t)
		s := open(t, server.Client())
		wantDone(t, s, write("k", nil, newValue()))
		server.Restart()
		results, err := s.Swap(t.Context(), []store.Swap{write("k", nil, newValue()), write("l", nil, newValue())})
		if err != nil || !results[0].Done || !results[1].Done {
			t.Errorf("after a restart, Swap gave %+v and error %v", results, err)
		}
	})
}

func TestAValueOfExactlyTheLimitIsKept(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		for limit, setting := range map[int]string{2 << 20: "2mb", maxValue: "512mb"} {
			s := open(t, start(t, "--proto-max-bulk-len", setting).Client())
			value := make([]byte, limit+1)
			if refused := swap(t, s, write("k", nil, value)).Refused; !errors.Is(refused, store.ErrTooLarge) {
				t.Errorf("%d bytes: refused %v, want ErrTooLarge", len(value), refused)
			}
			wantDone(t, s, write("k", nil, value[:limit]))
		}
	})
}

func TestReadsBypassTheClientsOwnCache(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s := open(t, dial(t, server.URL(), func(o *redis.Options) {
		config := reflect.ValueOf(o).Elem().FieldByName("ClientSideCacheConfig")
		if !config.IsValid() {
			t.Skipf("go-redis %s has no cache of its own", redis.Version())
		}
		config.Set(reflect.New(config.Type().Elem()))
	}))
	server.Do("SET", "k", "v")
	count := testserver.CountCommands(server)
	for range 5 {
		values, err := s.Get(t.Context(), []string{"other", "k"})
		if err != nil || string(values[1]) != "v" {
			t.Fatalf("Get gave %q and error %v", values, err)
		}
	}
	if got := count(); got["getex"] != 10 {
		t.Errorf("5 reads of 2 keys reached the server as %v", got)
	}
}

func BenchmarkGet(b *testing.B) {
	client := testserver.Redis(b).Client()
	s, keys := open(b, client), make([]string, 64)
	for i := range keys {
		keys[i] = fmt.Sprint("corral:bench:k:", i)
		wantDone(b, s, write(keys[i], nil, make([]byte, 200)))
	}
	for name, read := range map[string]func() error{
		"bare GET": func() error { return client.Get(b.Context(), keys[0]).Err() },
		"1 key":    func() error { _, err := s.Get(b.Context(), keys[:1]); return err },
		"64 keys":  func() error { _, err := s.Get(b.Context(), keys); return err },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := read(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
