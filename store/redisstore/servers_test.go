package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/storetest"
)

// rewriting is a hook that changes a command's arguments on their way, so that a real server answers as a service does
// that the tests cannot start.
type rewriting func(args []any)

func (rewriting) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r rewriting) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		r(cmd.Args())
		return next(ctx, cmd)
	}
}

func (r rewriting) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			r(cmd.Args())
		}
		return next(ctx, cmds)
	}
}

func openRewriting(t *testing.T, server *testserver.Server, rewrite rewriting) store.Store {
	client := server.Client()
	client.AddHook(rewrite)
	return open(t, client)
}

// failingInScript makes the script's call of a command return an error.
func failingInScript(command, reply string) rewriting {
	return func(args []any) {
		if args[0] == "eval" {
			call := "redis.pcall('" + command + "'"
			args[1] = strings.ReplaceAll(args[1].(string), call, fmt.Sprintf("(function() return {err=%q} end)(0", reply))
		}
	}
}

func TestAClusterOfOneShardKeepsTheContractWithAPlainClient(t *testing.T) {
	t.Parallel()
	keepsTheContract(t, maxValue+1, testserver.RedisOneShard(t).Client)
}

// Redis 6.0 lacks GETEX. Envoy lacks that, HELLO and SUBSCRIBE.
func TestAServerWithOnlyTheNeededCommandsKeepsTheContract(t *testing.T) {
	t.Parallel()
	var args []string
	for _, command := range []string{"GETEX", "MGET", "GETRANGE", "GETBIT", "HELLO", "CLIENT", "SUBSCRIBE", "PUBLISH"} {
		args = append(args, "--rename-command", command, "")
	}
	server := testserver.Redis(t, args...)
	storetest.Run(t, storetest.Config{
		Open: func(t *testing.T) store.Store { return open(t, server.Client()) }, TooLarge: maxValue + 1,
	})
}

func TestAMissingCommandIsNotTriedOnEveryRead(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s := open(t, dial(t, server.AddUser("app", "secret", "~* +@all -getex -mget"), nil))
	count := testserver.CountCommands(server)
	for range 20 {
		if _, err := s.Get(t.Context(), []string{"a", "b", "c"}); err != nil {
			t.Fatal(err)
		}
	}
	// The first read finds out about one command in each try, so it sends MGET twice.
	if got := count(); got["getex"] != 1 || got["mget"] != 2 || got["get"] != 60 {
		t.Errorf("20 reads of 3 keys reached the server as %v", got)
	}
}

func TestServicesRefuseWritesInTheirOwnWords(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	for reply, tooLarge := range map[string]bool{
		"ERR Out of memory":                   false, // Dragonfly
		"ERR DB capacity quota exceeded":      false, // Upstash, as are the next two
		"ERR max request size exceeded":       true,
		"ERR max single record size exceeded": true,
	} {
		s := openRewriting(t, server, failingInScript("SET", reply))
		refused := swap(t, s, write("k", nil, newValue())).Refused
		if !strings.Contains(fmt.Sprint(refused), reply) || errors.Is(refused, store.ErrTooLarge) != tooLarge {
			t.Errorf("%q gave the refusal %v", reply, refused)
		}
	}
}

// As on ElastiCache Serverless.
func TestChangesArePushedWhereAScriptMayNotPublish(t *testing.T) {
	t.Parallel()
	const reply = "ERR Script attempted to access keys that do not hash to the same slot"
	s := openRewriting(t, testserver.Redis(t), failingInScript("PUBLISH", reply))
	w := watch(t, s, "topic")
	w.want(store.Listening)
	w.wantPushes(s)
}

// As from Envoy, for a key whose server is dead.
func TestAnErrorInsideAnMGETReplyIsNoAbsentKey(t *testing.T) {
	t.Parallel()
	s := openRewriting(t, testserver.Redis(t), func(args []any) {
		if args[0] == "mget" {
			args[0], args[1], args[2] = "eval", "return {{err='upstream failure'}, 'v'}", 0
		}
	})
	values, err := s.Get(t.Context(), []string{"a", "b", "c"})
	if !strings.Contains(fmt.Sprint(err), "upstream failure") {
		t.Errorf("Get gave %q and error %v", values, err)
	}
}

func TestAnUnsupportedServerIsNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, cause string
		url         func(*testing.T) string
	}{
		{"a replica", "leads to a replica", func(t *testing.T) string {
			server := testserver.Redis(t)
			server.Demote()
			return server.URL()
		}},
		{"one shard of several", "needs a Cluster client", func(t *testing.T) string {
			cluster := testserver.RedisCluster(t)
			if cluster.Owner("k") == cluster.Servers[0] {
				return cluster.Servers[1].URL()
			}
			return cluster.Servers[0].URL()
		}},
		{"twemproxy", "twemproxy", func(t *testing.T) string { return testserver.Twemproxy(t, testserver.Redis(t)).URL() }},
		{"TLS", "TLS", func(t *testing.T) string { return "redis://" + testserver.RedisTLS(t).Addr }},
		{"Memcached", "does not speak Redis", func(t *testing.T) string { return "redis://" + testserver.Memcached(t).Addr }},
		{"no login", "lacks a command", func(t *testing.T) string {
			server := testserver.Redis(t, "--rename-command", "HELLO", "", "--rename-command", "AUTH", "")
			return "redis://app:s3cret@" + server.Addr
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			_, err := open(t, dial(t, c.url(t), nil)).Get(t.Context(), []string{"k"})
			if text := fmt.Sprint(err); !strings.Contains(text, c.cause) || strings.Contains(text, "s3cret") {
				t.Errorf("the error is %q, want one with %q and no password", text, c.cause)
			}
		})
	}
}
