package redisstore_test

import (
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

func TestCallsAndWatchesFollowAFailoverBehindOneAddress(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		old, promoted := start(t), start(t)
		link := testserver.NewLink(t, old)
		// Each call that meets an old connection can cost the watch a gap. The quiet store makes one, so it has one gap.
		busy, quiet := open(t, link.Client()), open(t, link.Client())
		busyWatch, quietWatch := watch(t, busy, "topic"), watch(t, quiet, "topic")
		busyWatch.want(store.Listening)
		quietWatch.want(store.Listening)
		wantAll := func(want string) { // at once, so that it uses many connections of both of go-redis's pools
			var reads sync.WaitGroup
			for i := range 32 {
				reads.Go(func() {
					values, err := busy.Get(t.Context(), []string{"k", "other"}[:1+i%2])
					if err != nil || string(values[0]) != want {
						t.Errorf("Get gave %q and error %v, want %q", values, err, want)
					}
				})
			}
			reads.Wait()
		}
		old.Do("SET", "k", "old")
		wantAll("old")
		wantDone(t, quiet, write("quiet", nil, newValue()))

		promoted.Do("SET", "k", "new")
		link.Point(promoted)
		old.Demote()
		wantAll("new")
		wantDone(t, busy, write("k", []byte("new"), newValue()))
		busyWatch.want(store.Deaf)
		busyWatch.want(store.Listening)

		wantDone(t, quiet, write("quiet", nil, newValue()))
		quietWatch.want(store.Deaf)
		quietWatch.want(store.Listening)
		quietWatch.wantPushes(open(t, promoted.Client()))
		awaitSubscribers(t, old, 0, "")
		awaitSubscribers(t, promoted, 2, " sub=1 ")
	})
}

func TestAFailoverFoundBetweenConnectionsDoesNotDropTheNext(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s := open(t, server.Client())
	w := &watcher{t: t, topic: "topic", notices: make(chan store.Notice, 100)}
	var once sync.Once
	s.Watch(w.topic, func(notice store.Notice) {
		if notice.Kind == store.Deaf {
			once.Do(s.SignalMoved)
		}
		w.notices <- notice
	})
	w.want(store.Listening)

	count := testserver.CountCommands(server)
	server.Do("CLIENT", "KILL", "TYPE", "pubsub")
	w.want(store.Deaf)
	w.want(store.Listening)
	w.wantPushes(s)
	if n := count()["subscribe"]; n != 1 {
		t.Errorf("subscribed %d times after one gap", n)
	}
}

func TestAPrimaryWithTooFewReplicasGivesNoValues(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s := open(t, server.Client())
	held := write("k", nil, newValue())
	wantDone(t, s, held)

	server.Do("CONFIG", "SET", "min-replicas-to-write", 1)
	before := server.Info("total_connections_received")
	for range 20 {
		if values, err := s.GetPrefixes(t.Context(), []string{"k"}, []int{4}); !redis.IsNoReplicasError(err) {
			t.Fatalf("a read gave %q and error %v", values, err)
		}
	}
	if opened := server.Info("total_connections_received") - before; opened >= 20 {
		t.Errorf("20 reads opened %d connections", opened)
	}
	wantRefused(t, s, write("k", nil, newValue()), "NOREPLICAS") // a conflict would show the value
	wantRefused(t, s, held, "NOREPLICAS")                        // and this would pass for one that was sent twice

	server.Do("CONFIG", "SET", "min-replicas-to-write", 0)
	wantValue(t, s, "k", held.Value)
}
