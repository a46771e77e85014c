package fleettest

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral/internal/testserver"
)

// A deployment is a running store.
type deployment struct {
	url     string
	servers []*testserver.Server // that take writes
}

func (d deployment) memcached() bool { return strings.HasPrefix(d.url, "memcached:") }

func single(server *testserver.Server) deployment {
	return deployment{server.URL(), []*testserver.Server{server}}
}

// sizeLimit makes 1 MiB too large for Redis, as it is for Memcached.
var sizeLimit = []string{"--proto-max-bulk-len", "1mb"}

var deployments = map[string]func(*testing.T) deployment{
	"redis":  func(t *testing.T) deployment { return single(testserver.Redis(t, sizeLimit...)) },
	"valkey": func(t *testing.T) deployment { return single(testserver.Valkey(t, sizeLimit...)) },
	"tls":    func(t *testing.T) deployment { return single(testserver.RedisTLS(t, sizeLimit...)) },
	"acl": func(t *testing.T) deployment {
		docs, err := os.ReadFile("../../docs/stores.md")
		must(t, err)
		d := single(testserver.Redis(t, sizeLimit...))
		d.url = d.servers[0].AddUser("corral", "secret", string(regexp.MustCompile(`~corral:\*.*`).Find(docs)))
		return d
	},
	"sentinel": func(t *testing.T) deployment {
		sentinel := testserver.RedisSentinel(t, sizeLimit...)
		return deployment{sentinel.URL(), sentinel.Servers[:1]}
	},
	"cluster": func(t *testing.T) deployment {
		cluster := testserver.RedisCluster(t, sizeLimit...)
		return deployment{cluster.URL(), cluster.Servers}
	},
	"memcached": func(t *testing.T) deployment {
		pool := testserver.MemcachedPool(t, 3)
		return deployment{pool.URL(), pool.Servers}
	},
}

type promise struct {
	name  string
	check func(*testing.T, deployment)
}

// These mostly wait, so they all run at once, on every deployment.
var slowPromises = []promise{
	{"ASixSecondLoadRunsOnce", aSixSecondLoadRunsOnce},
	{"AKilledHolderIsReplacedOnce", aKilledHolderIsReplacedOnce},
	{"ShortAndLongTTLsHold", shortAndLongTTLsHold},
}

// These need the processor, so each runs alone.
var busyPromises = []promise{
	{"AColdHerdLoadsOnce", aColdHerdLoadsOnce},
	{"InvalidationBeatsARunningLoad", invalidationBeatsARunningLoad},
	{"InvalidationReachesNearCopies", invalidationReachesNearCopies},
	{"OddKeysStayApart", oddKeysStayApart},
	{"AnOversizedValueStaysOnItsNode", anOversizedValueStaysOnItsNode},
	{"OverlappingBatchesLoadEachKeyOnce", overlappingBatchesLoadEachKeyOnce},
	{"AWarmBatchCostsOneReadPerServer", aWarmBatchCostsOneReadPerServer},
	{"DeletingATagCostsTheSameForAnyNumberOfValues", deletingATagCostsTheSameForAnyNumberOfValues},
	{"AnEvictedTagRevivesNothing", anEvictedTagRevivesNothing},
	{"VersionsShareInvalidationsButNotValues", versionsShareInvalidationsButNotValues},
	{"EveryKeyHasThePrefixAndExpires", everyKeyHasThePrefixAndExpires}, // last: it looks at what the others left
}

func TestPromisesHoldOn(t *testing.T) {
	// Subtests run in goroutines, because t.Parallel would run only as many at once as there are cores.
	var machine sync.RWMutex
	var all sync.WaitGroup
	for name, start := range deployments {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				machine.RLock()
				release := sync.OnceFunc(machine.RUnlock)
				defer release()
				d := start(t)
				var slow sync.WaitGroup
				for _, p := range slowPromises {
					slow.Go(func() { t.Run(p.name, func(t *testing.T) { p.check(t, d) }) })
				}
				slow.Wait()
				release()

				machine.Lock()
				defer machine.Unlock()
				for _, p := range busyPromises {
					t.Run(p.name, func(t *testing.T) { p.check(t, d) })
				}
			})
		})
	}
	all.Wait()
}

func everyKeyHasThePrefixAndExpires(t *testing.T, d deployment) {
	cache := newFleet(t, d, 1, tagged(options()))[0]
	wantValue(t, cache, "k", constant("v"), "v")
	must(t, cache.Delete(t.Context(), "never loaded"))
	must(t, cache.ExpireTags(t.Context(), "never used"))
	must(t, cache.Clear(t.Context()))

	seen := 0
	for _, server := range d.servers {
		for key, expires := range server.Keys() {
			seen++
			if !expires || !strings.HasPrefix(key, "corral:") {
				t.Errorf("the store holds %.80q, which expires: %v", key, expires)
			}
		}
	}
	if seen == 0 {
		t.Error("the store is empty")
	}
}
