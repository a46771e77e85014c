package limittest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

const ms = time.Millisecond

var errOrigin = errors.New("the origin failed (simulated)")

// A healthyCase is work on an origin that is no bottleneck.
type healthyCase struct {
	name     string
	workload func(*world)
	least    float64 // of what is answered with no cap; 0.99 unless set
}

func TestTheFoundLimitDoesNoHarm(t *testing.T) {
	cases := []healthyCase{
		{"three slow loads in another member", besideSlowLoads(5 * time.Second), 0},
		{"three hung loads in another member", besideSlowLoads(time.Hour), 0},
		{"a loader that ignores its context", aLoaderIgnoresItsContext(0), 0},
		{"the same under a fixed limit", aLoaderIgnoresItsContext(4), 0},
		{"the store dies", theStoreFails(0, func(l *link) { l.cut.Store(true) }), 0},
		{"the store freezes", theStoreFails(0, func(l *link) { l.frozen.Store(true) }), 0},
		{"the store fills", theStoreFails(0, func(l *link) { l.readOnly.Store(true) }), 0},
		{"the store of a fixed limit dies", theStoreFails(32, func(l *link) { l.cut.Store(true) }), 0},
		{"12 processes with one load each", oneLoadInEachProcess, 0},
		{"short-lived processes", shortLivedProcesses, 0},
		{"loaders call another service", loadersCallAnotherService("prices"), 0},
		{"loaders call their own cache in another process", loadersCallAnotherService("pages"), 0},
		{"a member with its own Limiter", aMemberHasItsOwnLimiter, 0},
		{"members read each other", membersReadEachOther, 0},
		{"three reads of 100 keys", threeLargeReads, 0},
		{"100 loaders that each read 100 keys", nestedLargeReads, 0},
		{"another member fails half its loads", anotherMemberFails, 0},
		{"a member fails half its loads", aMemberFailsHalf, 0},
		{"a source is in a back-off", aSourceBacksOff, 0},
		{"one process after another", oneProcessAfterAnother, 0},
		{"a first start with loads of 600 ms in 1 s", aFirstStart(60, 600*ms), 0.95},
		{"the origin becomes five times slower", theOriginSlows(5), 0.96},
		{"a flush shifts the mix to slow keys", theMixShifts, 0.90},
	}
	for _, nodes := range []int{1, 8, 40} {
		for _, load := range []time.Duration{200 * ms, time.Second, 3 * time.Second} {
			name := fmt.Sprintf("a burst on %d nodes, loads of %v", nodes, load)
			cases = append(cases, healthyCase{name, coldBurst(nodes, load, 5), 0})
		}
	}
	for _, c := range cases {
		t.Run(c.name, c.run)
	}
}

// These are the costs that docs/production.md names. Each bound is a little under what was measured, and is no target.
func TestWhereTheFoundLimitCostsReads(t *testing.T) {
	testserver.Long(t)
	for _, c := range []healthyCase{
		{"a burst with deadlines of 3.5 loads", coldBurst(8, 200*ms, 3.5), 0.75},
		{"a burst with deadlines of 2.5 loads", coldBurst(8, 200*ms, 2.5), 0.12},
		{"a first start with 300 loads of 600 ms at once", aFirstStart(500, 600*ms), 0.72},
		{"the origin becomes ten times slower", theOriginSlows(10), 0.78},
		{"100 keys of the cache hang", manyKeysHang, 0.85},
	} {
		t.Run(c.name, c.run)
	}
}

func (c healthyCase) run(t *testing.T) {
	if c.least == 0 {
		c.least = 0.99
	}
	var kept []float64
	for seed := range uint64(seeds()) {
		uncapped := inWorld(t, seed+1, true, c.workload)
		if !(uncapped > 0.4) {
			t.Fatalf("only %s is answered with no cap, so the origin is not healthy", percent(uncapped))
		}
		kept = append(kept, inWorld(t, seed+1, false, c.workload)/uncapped)
	}
	median, worst := medianAndWorst(kept)
	t.Logf("of what is answered with no cap: %s, and %s at worst", percent(median), percent(worst))
	if median < c.least {
		t.Errorf("%s is answered, want %s", percent(median), percent(c.least))
	}
}

func coldBurst(nodes int, load time.Duration, deadlineInLoads float64) func(*world) {
	return func(w *world) {
		caches := w.members(w.processes(nodes), options{Load: sleeping(load)})
		w.burst(caches, 400, time.Duration(deadlineInLoads*float64(load)))
	}
}

func besideSlowLoads(slow time.Duration) func(*world) {
	return func(w *world) {
		groups := w.processes(2)
		reports := w.members(groups, options{Name: "reports", Load: sleeping(slow)})
		prices := w.members(groups, options{Name: "prices", Load: sleeping(5 * ms)})
		w.start(time.Minute, getMany(reports[0], 3))
		time.Sleep(250 * ms)
		w.send(stream{caches: prices, perSecond: 100, deadline: 50 * ms}, 6*time.Second)
	}
}

func manyKeysHang(w *world) {
	caches := w.members(w.processes(4), options{Load: sleeping(20 * ms)})
	s := stream{caches: caches, perSecond: 200}
	w.warmUp(s, 5*time.Second)
	for i := range 100 {
		w.start(time.Second, func(ctx context.Context) error {
			_, err := caches[i%len(caches)].Get(ctx, newKey(), sleeping(time.Hour))
			return err
		})
	}
	w.send(s, 10*time.Second)
}

func aLoaderIgnoresItsContext(loads int) func(*world) {
	return func(w *world) {
		const badKey = -1
		never := make(chan struct{})
		defer close(never)
		limits := corral.LimiterOptions{Loads: loads}
		groups := []*corral.Group{w.process(limits), w.process(limits)}
		caches := w.members(groups, options{Load: func(ctx context.Context, key int) (int, error) {
			if key == badKey {
				<-never
			}
			return sleeping(5*ms)(ctx, key)
		}})
		others := w.members(groups, options{Name: "others", Load: sleeping(5 * ms)})
		w.sendBeside(stream{caches: caches, perSecond: 1, key: func() int { return badKey }, uncounted: true}, 10*time.Minute)
		w.send(stream{caches: append(others, caches...), perSecond: 2}, 10*time.Minute)
	}
}

func theStoreFails(loads int, fail func(*link)) func(*world) {
	return func(w *world) {
		var groups []*corral.Group
		for range 4 {
			groups = append(groups, w.process(corral.LimiterOptions{Loads: loads}))
		}
		caches := w.members(groups, options{Load: sleeping(100 * ms)})
		w.warmUp(stream{caches: caches, perSecond: 5}, 5*time.Second)
		time.Sleep(3 * time.Second)
		for _, l := range w.links {
			fail(l)
		}
		w.send(stream{caches: caches, perSecond: 200}, 10*time.Second)
	}
}

func oneLoadInEachProcess(w *world) {
	caches := w.members(w.processes(12), options{Load: sleeping(600 * ms)})
	for range 20 {
		w.burst(caches, len(caches), time.Second)
		time.Sleep(time.Second)
	}
}

func shortLivedProcesses(w *world) {
	for range 200 {
		groups := w.processes(1)
		read := getMany(w.members(groups, options{Load: sleeping(600 * ms)})[0], 5)
		w.count(time.Second, func(ctx context.Context) error { return errors.Join(read(ctx), groups[0].Close()) })
		time.Sleep(100 * ms)
	}
}

func oneProcessAfterAnother(w *world) {
	for range 10 {
		groups := w.processes(1)
		w.burst(w.members(groups, options{Load: sleeping(600 * ms)}), 30, time.Second)
		w.reads.Wait()
		must(w, groups[0].Close())
	}
}

func aFirstStart(perSecond float64, load time.Duration) func(*world) {
	return func(w *world) {
		caches := w.members(w.processes(4), options{Load: sleeping(load)})
		w.send(stream{caches: caches, perSecond: perSecond}, 10*time.Second)
	}
}

// loadersCallAnotherService has the loaders of pages read a member in another process, with none of their context.
func loadersCallAnotherService(member string) func(*world) {
	return func(w *world) {
		groups := w.processes(2)
		remote := w.members(groups[1:], options{Name: member, Load: sleeping(50 * ms)})[0]
		pages := w.members(groups[:1], options{Name: "pages", Load: func(ctx context.Context, key int) (int, error) {
			deadline, _ := ctx.Deadline()
			request, cancel := context.WithDeadline(context.Background(), deadline)
			defer cancel()
			return remote.Get(request, -key, nil)
		}})
		w.burst(pages, 100, time.Second)
		w.send(stream{caches: pages, perSecond: 200}, 5*time.Second)
	}
}

func aMemberHasItsOwnLimiter(w *world) {
	groups := w.processes(1)
	var pages []*cache
	rates := w.members(groups, options{
		Name: "rates", Limiter: corral.NewLimiter(16),
		Load: func(ctx context.Context, key int) (int, error) { return pages[0].Get(ctx, -key, nil) },
	})
	pages = w.members(groups, options{Name: "pages", Load: func(ctx context.Context, key int) (int, error) {
		if key < 0 {
			return sleeping(10*ms)(ctx, key)
		}
		time.Sleep(10 * ms)
		return rates[0].Get(ctx, key, nil)
	}})
	w.burst(pages, 100, time.Second)
	w.burst(rates, 100, time.Second)
}

func membersReadEachOther(w *world) {
	groups := w.processes(4)
	var users, teams []*cache
	reading := func(other *[]*cache, i int) loader {
		return func(ctx context.Context, key int) (int, error) {
			if time.Sleep(10 * ms); key < 0 {
				return key, nil
			}
			return (*other)[i].Get(ctx, -key, nil)
		}
	}
	for i := range groups {
		users = append(users, w.members(groups[i:i+1], options{Name: "users", Load: reading(&teams, i)})...)
		teams = append(teams, w.members(groups[i:i+1], options{Name: "teams", Load: reading(&users, i)})...)
	}
	w.burst(users, 200, time.Second)
	w.burst(teams, 200, time.Second)
}

func threeLargeReads(w *world) {
	c := w.members(w.processes(1), options{Load: sleeping(50 * ms)})[0]
	for range 3 {
		w.count(time.Second, getMany(c, 100))
	}
}

func nestedLargeReads(w *world) {
	groups := w.processes(1)
	prices := w.members(groups, options{Name: "prices", Load: sleeping(50 * ms)})[0]
	pages := w.members(groups, options{Name: "pages", Load: func(ctx context.Context, key int) (int, error) {
		return key, getMany(prices, 100)(ctx)
	}})[0]
	w.count(2*time.Second, getMany(pages, 100))
}

func failingHalf(w *world, load time.Duration) loader {
	return func(ctx context.Context, key int) (int, error) {
		if time.Sleep(load); w.draw(key).IntN(2) == 0 {
			return 0, errOrigin
		}
		return key, ctx.Err()
	}
}

func anotherMemberFails(w *world) {
	groups := w.processes(4)
	failing := w.members(groups, options{Name: "failing", Load: failingHalf(w, 100*ms)})
	w.sendBeside(stream{caches: failing, perSecond: 400, uncounted: true}, 5*time.Second)
	w.send(stream{caches: w.members(groups, options{Load: sleeping(100 * ms)}), perSecond: 500}, 5*time.Second)
}

func aMemberFailsHalf(w *world) {
	caches := w.members(w.processes(4), options{Load: failingHalf(w, 100*ms)})
	w.send(stream{caches: caches, perSecond: 500}, 10*time.Second)
}

// aSourceBacksOff has half of all pages read a key that is in a back-off, and fail with it.
func aSourceBacksOff(w *world) {
	groups := w.processes(4)
	rates := w.members(groups, options{Name: "rates", Load: func(context.Context, int) (int, error) {
		return 0, corral.RetryAfter(errOrigin, time.Hour)
	}})
	var pages []*cache
	for i := range groups {
		pages = append(pages, w.members(groups[i:i+1], options{Load: func(ctx context.Context, key int) (int, error) {
			if key%2 == 0 {
				return rates[i].Get(ctx, 0, nil)
			}
			return sleeping(200*ms)(ctx, key)
		}})...)
	}
	w.send(stream{caches: pages, perSecond: 600}, 5*time.Second)
}

func theOriginSlows(times int) func(*world) {
	return func(w *world) {
		var load atomic.Int64
		load.Store(int64(40 * ms))
		timeOf := func(int) time.Duration { return time.Duration(load.Load()) }
		caches := w.members(w.processes(8), options{Load: taking(timeOf)})
		s := stream{caches: caches, perSecond: 500}
		w.warmUp(s, 6*time.Second)
		load.Store(int64(times) * int64(40*ms))
		w.send(s, 10*time.Second)
	}
}

// theMixShifts is a cache whose usual misses are of cheap keys. After a flush, half are of keys that take 300 ms.
func theMixShifts(w *world) {
	caches := w.members(w.processes(8), options{Load: taking(func(key int) time.Duration {
		if key < 0 {
			return 300 * ms
		}
		return 10 * ms
	})})
	w.warmUp(stream{caches: caches, perSecond: 100}, 6*time.Second)
	w.server.flushes.Add(1)
	w.send(stream{caches: caches, perSecond: 1000, key: func() int {
		key := newKey()
		return key * (key%2*2 - 1)
	}}, 10*time.Second)
}
