package redisstore_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/goroutines"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

const maxWait = 30 * time.Second

type watcher struct {
	t       *testing.T
	topic   string
	notices chan store.Notice
	stop    func()
}

func watch(t *testing.T, s store.Store, topic string) *watcher {
	w := &watcher{t: t, topic: topic, notices: make(chan store.Notice, 100)}
	w.stop = s.Watch(topic, func(notice store.Notice) { w.notices <- notice })
	t.Cleanup(w.stop)
	return w
}

func (w *watcher) want(kind store.NoticeKind) {
	w.t.Helper()
	select {
	case notice := <-w.notices:
		if notice.Kind != kind {
			w.t.Fatalf("heard %+v, want kind %d", notice, kind)
		}
	case <-time.After(maxWait):
		w.t.Fatalf("no notice of kind %d", kind)
	}
}

func (w *watcher) announce(s store.Store) {
	w.t.Helper()
	wantDone(w.t, s, store.Swap{Key: "corral:announced", Force: true, Topic: w.topic})
}

func (w *watcher) wantPushes(s store.Store) {
	w.t.Helper()
	w.announce(s)
	w.want(store.Changed)
}

func (w *watcher) wantSilence(d time.Duration) {
	w.t.Helper()
	select {
	case notice := <-w.notices:
		w.t.Fatalf("heard %+v, want nothing", notice)
	case <-time.After(d):
	}
}

func awaitSubscribers(t *testing.T, server *testserver.Server, connections int, topics string) {
	t.Helper()
	testserver.Await(t, fmt.Sprint(connections, " connections with ", topics), func() bool {
		list := fmt.Sprint(server.Do("CLIENT", "LIST", "TYPE", "pubsub"))
		return strings.Count(list, "\n") == connections && strings.Contains(list, topics)
	})
}

func TestTopicsShareOneConnectionWhileAnyIsWatched(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s := open(t, server.Client())
	a, b := watch(t, s, "a"), watch(t, s, "b")
	a.want(store.Listening)
	b.want(store.Listening)
	awaitSubscribers(t, server, 1, " sub=2 ")
	a.stop()
	awaitSubscribers(t, server, 1, " sub=1 ")
	b.wantPushes(s)
	b.stop()
	awaitSubscribers(t, server, 0, "")
}

func TestEveryGapIsReported(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		server := start(t)
		s := open(t, server.Client())
		w := watch(t, s, "topic")
		w.want(store.Listening)
		for _, gap := range []struct{ begin, end func() }{
			{func() { server.Do("CLIENT", "KILL", "TYPE", "pubsub") }, func() {}},
			{server.Kill, server.Restart},
			{server.Freeze, server.Thaw}, // the connection stalls without closing
		} {
			gap.begin()
			w.want(store.Deaf)
			gap.end()
			w.want(store.Listening)
			w.wantPushes(s)
		}
	})
}

func TestAQuietWatchStaysInPlace(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	var watchers []*watcher
	for _, protocol := range []string{"2", "3"} {
		w := watch(t, open(t, dial(t, server.URL()+"?protocol="+protocol, nil)), "topic")
		w.want(store.Listening)
		watchers = append(watchers, w)
	}
	watchers[0].wantSilence(5 * time.Second) // longer than it takes to give a connection up
	watchers[1].wantSilence(time.Millisecond)
}

func TestATopicThatIsDeniedCostsOnlyItsOwnPushes(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s := open(t, dial(t, server.AddUser("app", "secret", "~* +@all &allowed"), nil))
	count := testserver.CountCommands(server)
	denied, allowed := watch(t, s, "denied"), watch(t, s, "allowed")
	allowed.want(store.Listening)
	allowed.wantPushes(s)
	denied.announce(s) // the swap is made all the same
	denied.wantSilence(time.Second)
	if n := count()["subscribe"]; n > 4 {
		t.Errorf("subscribed %d times", n)
	}

	server.Do("ACL", "SETUSER", "app", "&denied")
	denied.want(store.Listening)
	denied.wantPushes(s)
	allowed.wantPushes(s)
}

func TestAServerThatCannotBeWatchedIsLeftInPeace(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--rename-command", "SUBSCRIBE", "")
	wrongPassword := strings.Replace(server.AddUser("app", "secret", "~* +@all"), "secret", "wrong", 1)
	count := testserver.CountCommands(server)
	noSubscribe := watch(t, open(t, server.Client()), "topic")
	noLogin := watch(t, open(t, dial(t, wrongPassword, nil)), "topic")
	noSubscribe.wantSilence(time.Second)
	noLogin.wantSilence(time.Millisecond)
	if commands := count(); commands.Total() > 40 {
		t.Errorf("the server ran %v", commands)
	}
}

// Not parallel, because it looks at the goroutines of the whole process.
func TestStopAndCloseLeaveNothingAndDoNotWaitForAFrozenServer(t *testing.T) {
	server := testserver.Redis(t)
	client := dial(t, server.URL(), func(o *redis.Options) { o.ReadTimeout = -1 })
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	before := goroutines.Running()

	stopped, closed := open(t, client), open(t, client)
	w := watch(t, stopped, "topic")
	w.want(store.Listening)
	watch(t, closed, "topic").want(store.Listening)
	server.Freeze()
	w.stop()
	closed.Close()
	watch(t, closed, "topic")
	testserver.Must(t, before.AwaitOnly(maxWait)) // while the server is still frozen

	// This one is caught in go-redis's handshake, which here has no timeout: to wait for it would be to hang.
	connecting := watch(t, stopped, "topic")
	connecting.wantSilence(100 * time.Millisecond)
	connecting.stop()
	server.Thaw()
	testserver.Must(t, before.AwaitOnly(maxWait))
	connecting.wantSilence(time.Millisecond)

	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Errorf("after Close, the client gives %v", err)
	}
}
