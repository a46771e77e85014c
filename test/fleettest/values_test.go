package fleettest

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
)

func shortAndLongTTLsHold(t *testing.T, d deployment) {
	const short = 300 * time.Millisecond
	opts := options()
	opts.Strategy, opts.TTL = corral.Lock, 31*24*time.Hour
	opts.Adapt = func(key, _ string, policy *corral.Policy) {
		if policy.Tags = []string{key}; key == "short" {
			policy.TTL = short
		}
	}
	fleet := newFleet(t, d, 2, opts)
	wantValue(t, fleet[0], "long", constant("first"), "first")

	began := time.Now()
	wantValue(t, fleet[0], "short", constant("first"), "first")
	if _, err := fleet[1].Peek(t.Context(), "short"); err != nil && time.Since(began) < short {
		t.Errorf("a read that ended inside the TTL gave %v", err)
	}
	time.Sleep(short)
	wantValue(t, fleet[1], "short", constant("second"), "second")
	wantValue(t, fleet[1], "long", constant("second"), "first")
}

func oddKeysStayApart(t *testing.T, d deployment) {
	long := strings.Repeat("}{a b}\r\n", 128)
	keys := []string{long + "1", long + "2", "", " ", "{}", "}", "a\nb", `"a\nb"`, "\xff\x00"}
	fleet := newFleet(t, d, 2, withoutLag(tagged(options())))
	o := &origin{}
	for _, key := range keys {
		wantValue(t, fleet[0], key, o.load, key)
	}
	wantBatch(t, fleet[1], keys, o)
	o.wantLoads(t, len(keys), 1)

	must(t, fleet[1].Delete(t.Context(), keys[0]))
	wantValue(t, fleet[0], keys[0], constant("new"), "new")
	wantValue(t, fleet[0], keys[1], constant("new"), keys[1])
	must(t, fleet[1].DeleteTags(t.Context(), keys[1]))
	wantValue(t, fleet[0], keys[1], constant("newer"), "newer")
	wantValue(t, fleet[0], keys[0], constant("newer"), "new")
}

func anOversizedValueStaysOnItsNode(t *testing.T, d deployment) {
	huge := strings.Repeat("x", 1<<20)
	var log bytes.Buffer // read once the node is closed
	opts := withoutLag(options())
	opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
	node := newFleet(t, d, 1, opts)[0]
	opts.Logger = options().Logger
	other := newFleet(t, d, 1, opts)[0]

	wantValue(t, node, "k", constant(huge), huge)
	for range 3 {
		wantValue(t, node, "k", constant("unused"), huge)
	}
	if _, err := other.Peek(t.Context(), "k"); !errors.Is(err, corral.ErrMiss) {
		t.Errorf("Peek on another node gave error %v, want a miss", err)
	}
	must(t, other.Delete(t.Context(), "k"))
	wantValue(t, node, "k", constant("small"), "small")
	wantValue(t, other, "k", constant("unused"), "small")

	must(t, node.Close())
	if stats := node.Stats(); stats.NotKept != 1 || stats.Outages != 0 {
		t.Errorf("%d results not kept and %d outages, want 1 and 0", stats.NotKept, stats.Outages)
	}
	if text := log.String(); !strings.Contains(text, "size limit") || strings.Count(text, "\n") > 2 {
		t.Errorf("want the size limit logged, and not for each read; the log is:\n%s", text)
	}
}

func overlappingBatchesLoadEachKeyOnce(t *testing.T, d deployment) {
	o := &origin{delay: 20 * time.Millisecond}
	var readers sync.WaitGroup
	for i, node := range newFleet(t, d, 4, tagged(options())) {
		keys := numbered(i*10, i*10+50)
		readers.Go(func() { wantBatch(t, node, keys, o) })
		readers.Go(func() { wantValue(t, node, keys[25], o.load, keys[25]) })
	}
	readers.Wait()
	o.wantLoads(t, 80, 1)
}

func aWarmBatchCostsOneReadPerServer(t *testing.T, d deployment) {
	opts, keys, o := options(), numbered(0, 50), &origin{}
	wantBatch(t, newFleet(t, d, 1, opts)[0], keys, o)

	m := &meter{Store: openStore(t, d)}
	node := newNode(t, m, opts)
	for range 2 { // a new node finds out which server has which key, and then how large their records are
		wantBatch(t, node, numbered(50, 350), &origin{})
	}
	reads := m.measure(func() { wantBatch(t, node, keys, o) }).reads
	for shard, n := range reads {
		if n != 1 {
			t.Errorf("%d reads of %s, want 1", n, shard)
		}
	}
	if len(reads) != len(d.servers) {
		t.Errorf("read %v, want all %d servers", reads, len(d.servers))
	}
	o.wantLoads(t, len(keys), 1)
}

func TestAHugeBatchLoadsEachKeyOnce(t *testing.T) {
	for _, name := range []string{"redis", "cluster", "memcached"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keys, o := numbered(0, scaled(100_000)), &origin{}
			opts := options()
			opts.LeaseTTL, opts.LoadTimeout = 10*time.Minute, 10*time.Minute
			for _, node := range newFleet(t, deployments[name](t), 2, opts) {
				wantBatch(t, node, keys, o)
			}
			o.wantLoads(t, len(keys), 1)
		})
	}
}

func versionsShareInvalidationsButNotValues(t *testing.T, d deployment) {
	opts := withoutLag(options())
	opts.Version = "old"
	olds := newFleet(t, d, 2, opts)
	opts.Version = "new"
	news := newFleet(t, d, 2, opts)

	// wantBoth has the nodes of the two versions take turns. Only the first of each version may load.
	wantBoth := func(row, wantOld string) {
		t.Helper()
		for i, offer := range []string{row, "loaded twice", "loaded twice"} {
			wantValue(t, olds[i%2], "k", constant("old "+offer), wantOld)
			wantValue(t, news[i%2], "k", constant("new "+offer), "new "+row)
		}
	}
	wantBoth("1", "old 1")
	must(t, olds[0].Delete(t.Context(), "k"))
	wantBoth("2", "old 2")
	must(t, news[0].Delete(t.Context(), "k"))
	wantBoth("3", "old 3")
	must(t, olds[1].Set(t.Context(), "k", "set"))
	wantBoth("4", "set")
}
