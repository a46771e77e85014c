package corral_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
)

var errBadByte = errors.New("invalid byte sequence")

func isBad(key string) bool { return strings.HasPrefix(key, "bad") }

// picky is the origin's loadMany, but a call with a key that starts with "bad" fails as a whole.
func (o *origin) picky(ctx context.Context, keys []string) (map[string]string, error) {
	values, err := o.loadMany(ctx, keys)
	if err == nil && slices.ContainsFunc(keys, isBad) {
		return nil, errBadByte
	}
	return values, err
}

// calls returns how many calls the origin gets while do runs.
func (o *origin) calls(do func()) int {
	before, _ := o.counts()
	do()
	after, _ := o.counts()
	return after - before
}

// withBadKeys returns n keys, of which those at some places are bad.
func withBadKeys(n int, places ...int) []string {
	keys := keysOf(n)
	for _, i := range places {
		keys[i] = "bad" + keys[i]
	}
	return keys
}

// goodKeysLost reads the keys in one batch, and counts the good ones that got no value.
func (r rig) goodKeysLost(c *cache, keys []string) (lost int) {
	values, _ := c.GetMany(r.Context(), keys, nil)
	for _, key := range keys {
		if _, ok := values[key]; !ok && !isBad(key) {
			lost++
		}
	}
	return lost
}

func (r rig) atMost(what string, got, most int) {
	r.Helper()
	r.Logf("%s: %d", what, got)
	if got > most {
		r.Fatalf("%s: got %d, want %d at most", what, got, most)
	}
}

func TestBadKeyFailsAloneAndIsTheOneThatIsLogged(t *testing.T) {
	everywhere(t, func(r rig) {
		var log logBook
		var observed, observedKeys, observedFailures atomic.Int64
		o, keys := &origin{delay: ms}, withBadKeys(21, 13)
		c := r.node(options{
			LoadMany: o.picky, Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Observer: &corral.Observer{Load: func(
				ctx context.Context, start corral.LoadStart,
			) (context.Context, func(corral.LoadEnd)) {
				observedKeys.Add(int64(start.Keys))
				return ctx, func(end corral.LoadEnd) {
					observed.Add(1)
					if end.Err != nil {
						observedFailures.Add(1)
					}
				}
			}},
		})
		for i, got := range r.fetchAll(c, keys) {
			if isBad(keys[i]) {
				equal(r, "the bad key's error", got.err, errBadByte)
			} else if got.err != nil || !strings.HasPrefix(got.Value, keys[i]) {
				r.Fatalf("key %d: %+v", i, got)
			}
		}
		pass(ms)
		calls, _ := o.counts()
		r.atMost("calls", calls, 11)
		equal(r, "warnings", log.count("level=WARN"), 1)
		equal(r, "mentions of the bad key", log.count("key="+keys[13]), 1)

		asked := len(slices.Concat(o.batches...))
		equal(r, "observed calls", int(observed.Load()), calls)
		equal(r, "observed failures", int(observedFailures.Load()), (calls+1)/2) // the whole, and one half of each pair
		equal(r, "observed keys", int(observedKeys.Load()), asked)
		equal(r, "Loads", int(c.Stats().Loads), asked)
		equal(r, "LoadErrors", c.Stats().LoadErrors, 1)
	})
}

func TestKeyThatMakesItsLoaderPanicFailsAlone(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{}
		c := r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if slices.ContainsFunc(keys, isBad) {
				panic(errBadByte)
			}
			return o.loadMany(ctx, keys)
		}})
		equal(r, "good keys lost", r.goodKeysLost(c, withBadKeys(8, 2)), 0)
	})
}

func TestKeyThatSeveralCallersLoadStaysInOneHalf(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{LoadMany: (&origin{}).picky, Strategy: corral.Naive})
		got := r.fetchAll(c, []string{"good", "bad", "bad", "bad", "bad"})
		r.ok(got[0].err)
		equal(r, "failed loads", c.Stats().LoadErrors, 4)
	})
}

func TestOriginThatIsDownGetsFourCallsATryForAThousandKeys(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		var log logBook
		o, keys := &origin{delay: ms, err: errOrigin}, keysOf(1000)
		c := r.node(options{LoadMany: o.loadMany, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		var perTry []int
		for began := time.Now(); time.Since(began) < 30*time.Second; pass(2600 * ms) {
			perTry = append(perTry, o.calls(func() { equal(r, "keys lost", r.goodKeysLost(c, keys), 1000) }))
		}
		r.Log("calls in each try:", perTry)
		for i, calls := range perTry {
			r.atMost("calls in a try", calls, 4+2)
			if i > 0 { // of two tries in 5 s, only one splits a batch
				r.atMost("calls in two tries", perTry[i-1]+calls, 4+4+2)
			}
		}
		equal(r, "a whole batch is logged", log.count("for a whole batch") > 0, true)

		o.set(ms, nil)
		pass(5 * time.Second)
		equal(r, "calls on recovery", o.calls(func() { equal(r, "keys lost", r.goodKeysLost(c, keys), 0) }), 4)
	})
}

func TestKeysThatFailedTogetherAreTriedAgainTogether(t *testing.T) {
	everywhere(t, func(r rig) {
		o, keys := &origin{delay: ms, err: errOrigin}, keysOf(40)
		c := r.node(options{LoadMany: o.loadMany})
		for range 300 {
			r.goodKeysLost(c, keys)
			pass(10 * ms)
		}
		calls, _ := o.counts()
		r.atMost("calls in 3 s", calls, 7+2)
	})
}

func TestBatchIsNotSplitAfterAnErrorThatNoKeyCaused(t *testing.T) {
	for name, o := range map[string]*origin{
		"LoadTimeout":          {delay: time.Hour},
		"the loader's timeout": {err: fmt.Errorf("query: %w", context.DeadlineExceeded)},
		"a socket's timeout":   {err: errors.Join(errOrigin, os.ErrDeadlineExceeded)},
		"RetryAfter":           {err: errors.Join(errOrigin, corral.RetryAfter(errOrigin, time.Second))},
		"ErrBackoff":           {err: corral.ErrBackoff},
		"ErrOverloaded":        {err: errors.Join(errOrigin, corral.ErrOverloaded)},
		"KeyErrors":            {err: errors.Join(keyErrors{"key0-": errOrigin}, errOrigin)},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				o := &origin{delay: o.delay, err: o.err}
				equal(r, "keys lost", r.goodKeysLost(r.node(options{LoadMany: o.loadMany}), keysOf(8)), 8)
				r.wantLoads(o, 1)
			})
		})
	}
}

func TestCallersOwnBatchIsNotSplit(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{}
		_, err := r.node(options{LoadMany: o.picky}).GetMany(r.Context(), withBadKeys(8, 0), o.picky)
		r.wantErr(err, errBadByte)
		r.wantLoads(o, 1)
	})
}

func TestSplitFitsInOneLoadTimeout(t *testing.T) {
	everywhere(t, func(r rig) {
		o, began := slowOrigin(), time.Now()
		c := r.node(options{LoadMany: o.picky, LoadTimeout: 1100 * ms, BatchWindow: -1})
		equal(r, "good keys lost", r.goodKeysLost(c, withBadKeys(16, 15)), 7)
		equal(r, "time, with no call begun that would not fit", time.Since(began), 900*ms)
		r.wantBatches(o, 8, 8, 16)

		time.AfterFunc(loadTime+ms, func() { o.set(time.Hour, nil) })
		equal(r, "good keys lost in a half that hangs", r.goodKeysLost(c, append(numbers(0, 15), "bad")), 7)
		equal(r, "time of that split", time.Since(began), (900+1100)*ms)
	})
}

// batchOf returns n good keys that no other round has.
func batchOf(round, n int) []string { return numbers(round*n, (round+1)*n) }

func TestOriginThatFailsSlowlyGetsTwoMoreCallsAPause(t *testing.T) {
	for delay, most := range map[time.Duration]int{time.Second: 2 * 4, 4 * time.Second: 0} {
		onMemstore(t, 0, func(r rig) {
			o := &origin{delay: delay, err: errOrigin}
			c := r.node(options{LoadMany: o.loadMany, LoadTimeout: 10 * time.Second})
			var readers sync.WaitGroup
			for round := range 100 {
				readers.Go(func() {
					if _, err := c.GetMany(r.Context(), batchOf(round, 4), nil); !errors.Is(err, errOrigin) {
						r.Errorf("got %v, want the origin's error", err)
					}
				})
				time.Sleep(200 * ms)
			}
			readers.Wait()
			calls, _ := o.counts()
			r.atMost("further calls in 20 s", calls-100, most)
		})
	}
}

func TestKeysThatFailedLongAgoDoNotHideAnOutage(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{delay: ms, err: errOrigin}
		c := r.node(options{LoadMany: o.loadMany})
		readAll := func() {
			for round := range 50 {
				r.goodKeysLost(c, batchOf(round, 4))
			}
		}
		readAll()
		o.set(ms, nil)
		pass(time.Hour)
		equal(r, "good keys lost", r.goodKeysLost(c, []string{"other"}), 0)
		o.set(ms, errOrigin)
		r.atMost("calls in the second outage", o.calls(readAll), 50+6+2)
	})
}

func TestManyBadKeysThatAreMendedShareCallsAtOnce(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		var mended atomic.Bool
		o := &origin{}
		c := r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if mended.Load() {
				return o.loadMany(ctx, keys)
			}
			return o.picky(ctx, keys)
		}})
		var bad []string
		for round := range 100 {
			bad = append(bad, fmt.Sprint("bad", round))
			equal(r, "good keys lost", r.goodKeysLost(c, append(batchOf(round, 3), bad[round])), 0)
		}
		mended.Store(true)
		r.atMost("calls", o.calls(func() { r.goodKeysLost(c, bad) }), 1+16)
	})
}

func TestPauseEndsOnceTheOriginIsSeenToBeWell(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{LoadMany: (&origin{delay: ms}).picky})
		r.goodKeysLost(c, withBadKeys(2, 0, 1))
		for round := range 8 {
			r.goodKeysLost(c, batchOf(round, 1))
		}
		equal(r, "good keys lost", r.goodKeysLost(c, append(batchOf(1, 20), "bad and new")), 0)
	})
}

func TestSplitEndsWhenTheOriginAsksForRest(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{}
		c := r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			defer o.set(0, corral.RetryAfter(errOrigin, time.Minute))
			return o.picky(ctx, keys)
		}})
		equal(r, "calls", o.calls(func() { r.goodKeysLost(c, withBadKeys(8, 7)) }), 2)
	})
}

func TestBadKeyOfAnotherCacheFailsAlone(t *testing.T) {
	everywhere(t, func(r rig) {
		inner := r.node(options{Name: "inner", LoadMany: (&origin{delay: ms}).picky})
		outer := r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			return inner.GetMany(ctx, keys, nil)
		}})
		for round := range 10 {
			equal(r, "good keys lost", r.goodKeysLost(outer, append(batchOf(round, 20), "bad")), 0)
			pass(time.Second)
		}
	})
}

// The methods of these errors panic for a nil pointer.
type (
	statusError struct{ code int }
	listError   struct{ parts []error }
)

func (e *statusError) Error() string { return fmt.Sprint(e.code) }
func (e *statusError) Timeout() bool { return e.code == 504 }
func (e *listError) Error() string   { return fmt.Sprint(e.parts) }
func (e *listError) Errors() []error { return e.parts }

func TestErrorThatIsANilPointerOnlyFailsItsLoad(t *testing.T) {
	for _, loadErr := range []error{(*statusError)(nil), (*listError)(nil)} {
		everywhere(t, func(r rig) {
			c := r.node(options{LoadMany: (&origin{err: loadErr}).loadMany})
			equal(r, "keys lost", r.goodKeysLost(c, keysOf(2)), 2)
		})
	}
}

func TestNoBatchIsSplitForFiveSecondsAfterBothHalvesFailed(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{err: errOrigin}
		c := r.node(options{LoadMany: o.loadMany, BatchWindow: -1})
		equal(r, "calls at first", o.calls(func() { r.goodKeysLost(c, numbers(0, 8)) }), 3)
		pass(5*time.Second - ms)
		equal(r, "calls inside 5 s", o.calls(func() { r.goodKeysLost(c, numbers(8, 16)) }), 1)
		pass(ms)
		equal(r, "calls after 5 s", o.calls(func() { r.goodKeysLost(c, numbers(16, 24)) }), 3)
	})
}

func TestOriginThatGoesDownDuringASplitGetsFewCalls(t *testing.T) {
	everywhere(t, func(r rig) {
		o := &origin{}
		c := r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			values, err := o.picky(ctx, keys)
			if err == nil {
				o.set(0, errOrigin)
			}
			return values, err
		}})
		r.atMost("calls", o.calls(func() { r.goodKeysLost(c, withBadKeys(128, 127)) }), 11)
	})
}

func TestKeyThatStaysBadCostsItsNeighboursNothingOnceItIsFound(t *testing.T) {
	for _, strategy := range []corral.Strategy{corral.Auto, corral.Naive} {
		everywhere(t, func(r rig) {
			o := &origin{delay: 10 * ms}
			c := r.node(options{LoadMany: o.picky, Strategy: strategy})
			for round := range 40 {
				for _, got := range r.fetchAll(c, append(numbers(4*round, 4*round+4), "bad"))[:4] {
					if got.err != nil || round > 0 && got.took > 11*ms {
						r.Fatalf("round %d: %+v", round, got)
					}
				}
				pass(300 * ms)
			}
		})
	}
}

func TestBadKeyThatHasLoadedSharesCallsAgain(t *testing.T) {
	everywhere(t, func(r rig) {
		var mended atomic.Bool
		o, keys := &origin{}, withBadKeys(4, 0)
		c := r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if mended.Load() {
				return o.loadMany(ctx, keys)
			}
			return o.picky(ctx, keys)
		}})
		r.goodKeysLost(c, keys)
		mended.Store(true)
		for _, want := range []int{2, 1} {
			pass(time.Minute)
			equal(r, "calls", o.calls(func() { r.goodKeysLost(c, keys) }), want)
		}
	})
}

func TestSeveralBadKeysInOneHalfFailAlone(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{LoadMany: (&origin{}).picky})
		equal(r, "good keys lost", r.goodKeysLost(c, withBadKeys(32, 0, 1, 7, 15)), 0)
	})
}

func TestBadKeyInEachHalfIsFoundByALaterSplit(t *testing.T) {
	everywhere(t, func(r rig) {
		c, keys := r.node(options{LoadMany: (&origin{}).picky}), withBadKeys(200, 3, 150)
		equal(r, "good keys lost at first", r.goodKeysLost(c, keys), 198)
		for range 2 { // one such split in 20,000 draws both bad keys
			pass(5 * time.Second)
			if r.goodKeysLost(c, keys) == 0 {
				return
			}
		}
		r.Fatal("the good keys still fail")
	})
}

func TestBadKeysThatAlwaysComeTogetherDoNotKeepSplitsPaused(t *testing.T) {
	everywhere(t, func(r rig) {
		c, bad := r.node(options{LoadMany: (&origin{delay: ms}).picky}), withBadKeys(3, 0, 1, 2)
		for round := range 3 {
			r.goodKeysLost(c, bad)
			pass(time.Second)
			equal(r, "good keys lost", r.goodKeysLost(c, numbers(round, round+1)), 0)
			pass(3 * time.Second)
		}
		equal(r, "good keys lost beside known ones", r.goodKeysLost(c, append(numbers(10, 14), bad...)), 0)
		equal(r, "good keys lost beside a new one", r.goodKeysLost(c, append(numbers(20, 24), "bad and new")), 0)
	})
}

func TestSplitKeepsItsLeasesAndAnswersGoodHalvesEarly(t *testing.T) {
	onFleets(t, func(r rig) {
		o, other, keys := slowOrigin(), &origin{}, withBadKeys(16, 15)
		a, b := r.node(options{LoadMany: o.picky, LeaseTTL: 1200 * ms}), r.node(options{LoadMany: other.picky})
		go r.goodKeysLost(a, keys)
		pass(10 * ms)
		got := r.fetchAll(b, keys[:15])
		r.wantLoads(other, 0)
		r.want(got[14], keys[14]+"8", corral.Shared)
		r.atMost("wait of the first half, in ms", int(got[0].took/ms), 650)
		pass(time.Second)
	})
}

func TestDeleteDuringASplitWins(t *testing.T) {
	everywhere(t, func(r rig) {
		o, keys := slowOrigin(), withBadKeys(4, 3)
		a, b := r.pair(options{LoadMany: o.picky})
		go r.goodKeysLost(a, keys)
		pass(loadTime * 3 / 2)
		r.ok(b.Delete(r.Context(), keys[0]))
		pass(5 * loadTime)
		r.wantMiss(a, keys[0])
		r.want(fetch(r.Context(), b, keys[1], nil), keys[1]+"2", corral.Hit)
	})
}

func TestSplitRunsInItsBatchsSlot(t *testing.T) {
	everywhere(t, func(r rig) {
		o, limiter := &origin{delay: 10 * ms}, corral.NewLimiter(1)
		c := r.node(options{LoadMany: o.picky, Limiter: limiter, MaxBatch: 8})
		equal(r, "good keys lost", r.goodKeysLost(c, withBadKeys(24, 1, 9, 23)), 0)
		r.wantPeak(o, 1)
		equal(r, "slots in use afterwards", limiter.Stats().Running, 0)
	})
}

func TestSplitKeepsToPerSecondAndToAPause(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		limiter := must(corral.NewFleetLimiter(corral.LimiterOptions{Name: "db", Store: r.store, Loads: 4, PerSecond: 1}))
		defer limiter.Close()
		o := &origin{}
		c := r.node(options{LoadMany: o.picky, Limiter: limiter})
		var reader sync.WaitGroup
		reader.Go(func() { equal(r, "good keys lost", r.goodKeysLost(c, withBadKeys(16, 15)), 7) })
		pass(2500 * ms)
		r.wantLoads(o, 3)
		r.ok(limiter.Pause(r.Context(), time.Minute))
		reader.Wait()
		r.wantLoads(o, 3)
	})
}

func TestEachPartOfASplitHasItsOwnTagsAndSources(t *testing.T) {
	everywhere(t, func(r rig) {
		g, o, keys := r.group(corral.GroupOptions{}), &origin{}, withBadKeys(8, 7)
		prices := r.member(g, "prices", options{LoadMany: (&origin{}).loadMany})
		pages := r.member(g, "pages", options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			corral.Tag(ctx, keys...)
			if _, err := prices.GetMany(ctx, keys, nil); err != nil {
				return nil, err
			}
			return o.picky(ctx, keys)
		}})
		equal(r, "good keys lost", r.goodKeysLost(pages, keys), 0)
		r.ok(prices.Delete(r.Context(), keys[0]))
		r.ok(g.DeleteTags(r.Context(), keys[4]))
		r.wantMiss(pages, keys[0])
		r.wantMiss(pages, keys[4])
		_, err := pages.Peek(r.Context(), keys[6])
		r.ok(err)
	})
}

// The first half's loader waits for a load of another cache, which waits for a key of the second half.
func TestHalfDoesNotWaitForTheOtherHalf(t *testing.T) {
	everywhere(t, func(r rig) {
		o := slowOrigin()
		var c, other *cache
		c = r.node(options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			values, err := o.picky(ctx, keys)
			if err == nil && slices.Contains(keys, "a") {
				_, err = other.Get(ctx, "b", nil)
			}
			return values, err
		}})
		other = r.node(options{Name: "other", Load: func(ctx context.Context, key string) (string, error) {
			return c.Get(ctx, key, nil)
		}})
		time.AfterFunc(10*ms, func() { fetch(r.Context(), other, "b", nil) })
		began := time.Now()
		equal(r, "good keys lost", r.goodKeysLost(c, []string{"a", "c", "b", "bad"}), 0)
		r.atMost("seconds", int(time.Since(began)/time.Second), 2)
	})
}
