package testserver_test

import (
	"testing"

	"github.com/corral/corral/internal/testserver"
)

func TestRestartedServersKeepTheirAddressAndLoseTheirData(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *testserver.Server{
		"redis": testserver.Redis, "valkey": testserver.Valkey, "tls": testserver.RedisTLS,
	} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			server.Do("SET", "key", "value")
			server.Restart()
			if n := server.Do("DBSIZE"); n != int64(0) {
				t.Errorf("%v keys after a restart", n)
			}
		})
	}
	t.Run("memcached", func(t *testing.T) {
		server := testserver.Memcached(t)
		pid := server.Stat("pid")
		server.Restart()
		if server.Stat("pid") == pid {
			t.Error("the same process answers after a restart")
		}
	})
}

func TestCommandsInsideScriptsAreCounted(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	count := testserver.CountCommands(server)
	server.Do("EVAL", "return redis.call('SET', 'key', 'value')", 0)
	if got := count(); got["eval"] != 1 || got["set"] != 1 || got.Total() != 2 {
		t.Errorf("counted %v, want one EVAL and one SET", got)
	}
}
