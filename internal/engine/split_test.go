package engine_test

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
	"github.com/corral/corral/internal/rig"
)

var errBadByte = errors.New("invalid byte sequence")

func isBad(key string) bool { return strings.HasPrefix(key, "bad") }

// picky is the origin's loadMany, but a call with a key that starts with "bad" fails as a whole.
func picky(o *rig.Origin) rig.LoadManyFunc {
	return func(ctx context.Context, keys []string) (map[string]string, error) {
		values, err := o.LoadMany(ctx, keys)
		if err == nil && slices.ContainsFunc(keys, isBad) {
			return nil, errBadByte
		}
		return values, err
	}
}

// withBadKeys returns n keys, of which those at some places are bad.
func withBadKeys(n int, places ...int) []string {
	keys := rig.KeysOf(n)
	for _, i := range places {
		keys[i] = "bad" + keys[i]
	}
	return keys
}

// goodKeysLost reads the keys in one batch, and counts the good ones that got no value.
func goodKeysLost(r rig.Rig, c *rig.Cache, keys []string) (lost int) {
	values, _ := c.GetMany(r.Context(), keys, nil)
	for _, key := range keys {
		if _, ok := values[key]; !ok && !isBad(key) {
			lost++
		}
	}
	return lost
}

func TestBadKeyFailsAloneAndIsTheOneThatIsLogged(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var log rig.LogBook
		var observed, observedKeys, observedFailures atomic.Int64
		o, keys := &rig.Origin{Delay: ms}, withBadKeys(21, 13)
		c := r.Node(rig.Options{
			LoadMany: picky(o), Logger: slog.New(slog.NewTextHandler(&log, nil)),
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
		for i, got := range r.FetchAll(c, keys) {
			if isBad(keys[i]) {
				rig.Equal(r, "the bad key's error", got.Err, errBadByte)
			} else if got.Err != nil || !strings.HasPrefix(got.Value, keys[i]) {
				r.Fatalf("key %d: %+v", i, got)
			}
		}
		rig.Pass(ms)
		calls, _ := o.Counts()
		r.AtMost("calls", calls, 11)
		rig.Equal(r, "warnings", log.Count("level=WARN"), 1)
		rig.Equal(r, "mentions of the bad key", log.Count("key="+keys[13]), 1)

		asked := len(slices.Concat(o.Batches...))
		rig.Equal(r, "observed calls", int(observed.Load()), calls)
		rig.Equal(r, "observed failures", int(observedFailures.Load()), (calls+1)/2) // the whole, and one half of each pair
		rig.Equal(r, "observed keys", int(observedKeys.Load()), asked)
		rig.Equal(r, "Loads", int(c.Stats().Loads), asked)
		rig.Equal(r, "LoadErrors", c.Stats().LoadErrors, 1)
	})
}

func TestKeyThatMakesItsLoaderPanicFailsAlone(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		c := r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if slices.ContainsFunc(keys, isBad) {
				panic(errBadByte)
			}
			return o.LoadMany(ctx, keys)
		}})
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, withBadKeys(8, 2)), 0)
	})
}

func TestKeyThatSeveralCallersLoadStaysInOneHalf(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{LoadMany: picky(&rig.Origin{}), Strategy: corral.Naive})
		got := r.FetchAll(c, []string{"good", "bad", "bad", "bad", "bad"})
		r.OK(got[0].Err)
		rig.Equal(r, "failed loads", c.Stats().LoadErrors, 4)
	})
}

func TestOriginThatIsDownGetsFourCallsATryForAThousandKeys(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		var log rig.LogBook
		o, keys := &rig.Origin{Delay: ms, Err: rig.ErrOrigin}, rig.KeysOf(1000)
		c := r.Node(rig.Options{LoadMany: o.LoadMany, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		var perTry []int
		for began := time.Now(); time.Since(began) < 30*time.Second; rig.Pass(2600 * ms) {
			perTry = append(perTry, o.Calls(func() { rig.Equal(r, "keys lost", goodKeysLost(r, c, keys), 1000) }))
		}
		r.Log("calls in each try:", perTry)
		for i, calls := range perTry {
			r.AtMost("calls in a try", calls, 4+2)
			if i > 0 { // of two tries in 5 s, only one splits a batch
				r.AtMost("calls in two tries", perTry[i-1]+calls, 4+4+2)
			}
		}
		rig.Equal(r, "a whole batch is logged", log.Count("for a whole batch") > 0, true)

		o.Set(ms, nil)
		rig.Pass(5 * time.Second)
		rig.Equal(r, "calls on recovery", o.Calls(func() { rig.Equal(r, "keys lost", goodKeysLost(r, c, keys), 0) }), 4)
	})
}

func TestKeysThatFailedTogetherAreTriedAgainTogether(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, keys := &rig.Origin{Delay: ms, Err: rig.ErrOrigin}, rig.KeysOf(40)
		c := r.Node(rig.Options{LoadMany: o.LoadMany})
		for range 300 {
			goodKeysLost(r, c, keys)
			rig.Pass(10 * ms)
		}
		calls, _ := o.Counts()
		r.AtMost("calls in 3 s", calls, 7+2)
	})
}

func TestBatchIsNotSplitAfterAnErrorThatNoKeyCaused(t *testing.T) {
	for name, o := range map[string]*rig.Origin{
		"LoadTimeout":          {Delay: time.Hour},
		"the loader's timeout": {Err: fmt.Errorf("query: %w", context.DeadlineExceeded)},
		"a socket's timeout":   {Err: errors.Join(rig.ErrOrigin, os.ErrDeadlineExceeded)},
		"RetryAfter":           {Err: errors.Join(rig.ErrOrigin, corral.RetryAfter(rig.ErrOrigin, time.Second))},
		"ErrBackoff":           {Err: corral.ErrBackoff},
		"ErrOverloaded":        {Err: errors.Join(rig.ErrOrigin, corral.ErrOverloaded)},
		"KeyErrors":            {Err: errors.Join(corral.KeyErrors[string]{"key0-": rig.ErrOrigin}, rig.ErrOrigin)},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				o := &rig.Origin{Delay: o.Delay, Err: o.Err}
				rig.Equal(r, "keys lost", goodKeysLost(r, r.Node(rig.Options{LoadMany: o.LoadMany}), rig.KeysOf(8)), 8)
				r.WantLoads(o, 1)
			})
		})
	}
}

func TestCallersOwnBatchIsNotSplit(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		_, err := r.Node(rig.Options{LoadMany: picky(o)}).GetMany(r.Context(), withBadKeys(8, 0), picky(o))
		r.WantErr(err, errBadByte)
		r.WantLoads(o, 1)
	})
}

func TestSplitFitsInOneLoadTimeout(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, began := rig.SlowOrigin(), time.Now()
		c := r.Node(rig.Options{LoadMany: picky(o), LoadTimeout: 1100 * ms, BatchWindow: -1})
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, withBadKeys(16, 15)), 7)
		rig.Equal(r, "time, with no call begun that would not fit", time.Since(began), 900*ms)
		wantBatches(r, o, 8, 8, 16)

		time.AfterFunc(rig.LoadTime+ms, func() { o.Set(time.Hour, nil) })
		rig.Equal(r, "good keys lost in a half that hangs", goodKeysLost(r, c, append(rig.Numbers(0, 15), "bad")), 7)
		rig.Equal(r, "time of that split", time.Since(began), (900+1100)*ms)
	})
}

// batchOf returns n good keys that no other round has.
func batchOf(round, n int) []string { return rig.Numbers(round*n, (round+1)*n) }

func TestOriginThatFailsSlowlyGetsTwoMoreCallsAPause(t *testing.T) {
	for delay, most := range map[time.Duration]int{time.Second: 2 * 4, 4 * time.Second: 0} {
		rig.OnMemstore(t, 0, func(r rig.Rig) {
			o := &rig.Origin{Delay: delay, Err: rig.ErrOrigin}
			c := r.Node(rig.Options{LoadMany: o.LoadMany, LoadTimeout: 10 * time.Second})
			var readers sync.WaitGroup
			for round := range 100 {
				readers.Go(func() {
					if _, err := c.GetMany(r.Context(), batchOf(round, 4), nil); !errors.Is(err, rig.ErrOrigin) {
						r.Errorf("got %v, want the origin's error", err)
					}
				})
				time.Sleep(200 * ms)
			}
			readers.Wait()
			calls, _ := o.Counts()
			r.AtMost("further calls in 20 s", calls-100, most)
		})
	}
}

func TestKeysThatFailedLongAgoDoNotHideAnOutage(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{Delay: ms, Err: rig.ErrOrigin}
		c := r.Node(rig.Options{LoadMany: o.LoadMany})
		readAll := func() {
			for round := range 50 {
				goodKeysLost(r, c, batchOf(round, 4))
			}
		}
		readAll()
		o.Set(ms, nil)
		rig.Pass(time.Hour)
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, []string{"other"}), 0)
		o.Set(ms, rig.ErrOrigin)
		r.AtMost("calls in the second outage", o.Calls(readAll), 50+6+2)
	})
}

func TestManyBadKeysThatAreMendedShareCallsAtOnce(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		var mended atomic.Bool
		o := &rig.Origin{}
		c := r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if mended.Load() {
				return o.LoadMany(ctx, keys)
			}
			return picky(o)(ctx, keys)
		}})
		var bad []string
		for round := range 100 {
			bad = append(bad, fmt.Sprint("bad", round))
			rig.Equal(r, "good keys lost", goodKeysLost(r, c, append(batchOf(round, 3), bad[round])), 0)
		}
		mended.Store(true)
		r.AtMost("calls", o.Calls(func() { goodKeysLost(r, c, bad) }), 1+16)
	})
}

func TestPauseEndsOnceTheOriginIsSeenToBeWell(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{LoadMany: picky(&rig.Origin{Delay: ms})})
		goodKeysLost(r, c, withBadKeys(2, 0, 1))
		for round := range 8 {
			goodKeysLost(r, c, batchOf(round, 1))
		}
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, append(batchOf(1, 20), "bad and new")), 0)
	})
}

func TestSplitEndsWhenTheOriginAsksForRest(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		c := r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			defer o.Set(0, corral.RetryAfter(rig.ErrOrigin, time.Minute))
			return picky(o)(ctx, keys)
		}})
		rig.Equal(r, "calls", o.Calls(func() { goodKeysLost(r, c, withBadKeys(8, 7)) }), 2)
	})
}

func TestBadKeyOfAnotherCacheFailsAlone(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		inner := r.Node(rig.Options{Name: "inner", LoadMany: picky(&rig.Origin{Delay: ms})})
		outer := r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			return inner.GetMany(ctx, keys, nil)
		}})
		for round := range 10 {
			rig.Equal(r, "good keys lost", goodKeysLost(r, outer, append(batchOf(round, 20), "bad")), 0)
			rig.Pass(time.Second)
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
		rig.Everywhere(t, func(r rig.Rig) {
			c := r.Node(rig.Options{LoadMany: (&rig.Origin{Err: loadErr}).LoadMany})
			rig.Equal(r, "keys lost", goodKeysLost(r, c, rig.KeysOf(2)), 2)
		})
	}
}

func TestNoBatchIsSplitForFiveSecondsAfterBothHalvesFailed(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{Err: rig.ErrOrigin}
		c := r.Node(rig.Options{LoadMany: o.LoadMany, BatchWindow: -1})
		rig.Equal(r, "calls at first", o.Calls(func() { goodKeysLost(r, c, rig.Numbers(0, 8)) }), 3)
		rig.Pass(5*time.Second - ms)
		rig.Equal(r, "calls inside 5 s", o.Calls(func() { goodKeysLost(r, c, rig.Numbers(8, 16)) }), 1)
		rig.Pass(ms)
		rig.Equal(r, "calls after 5 s", o.Calls(func() { goodKeysLost(r, c, rig.Numbers(16, 24)) }), 3)
	})
}

func TestOriginThatGoesDownDuringASplitGetsFewCalls(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		c := r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			values, err := picky(o)(ctx, keys)
			if err == nil {
				o.Set(0, rig.ErrOrigin)
			}
			return values, err
		}})
		r.AtMost("calls", o.Calls(func() { goodKeysLost(r, c, withBadKeys(128, 127)) }), 11)
	})
}

func TestKeyThatStaysBadCostsItsNeighboursNothingOnceItIsFound(t *testing.T) {
	for _, strategy := range []corral.Strategy{corral.Auto, corral.Naive} {
		rig.Everywhere(t, func(r rig.Rig) {
			o := &rig.Origin{Delay: 10 * ms}
			c := r.Node(rig.Options{LoadMany: picky(o), Strategy: strategy})
			for round := range 40 {
				for _, got := range r.FetchAll(c, append(rig.Numbers(4*round, 4*round+4), "bad"))[:4] {
					if got.Err != nil || round > 0 && got.Took > 11*ms {
						r.Fatalf("round %d: %+v", round, got)
					}
				}
				rig.Pass(300 * ms)
			}
		})
	}
}

func TestBadKeyThatHasLoadedSharesCallsAgain(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var mended atomic.Bool
		o, keys := &rig.Origin{}, withBadKeys(4, 0)
		c := r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if mended.Load() {
				return o.LoadMany(ctx, keys)
			}
			return picky(o)(ctx, keys)
		}})
		goodKeysLost(r, c, keys)
		mended.Store(true)
		for _, want := range []int{2, 1} {
			rig.Pass(time.Minute)
			rig.Equal(r, "calls", o.Calls(func() { goodKeysLost(r, c, keys) }), want)
		}
	})
}

func TestSeveralBadKeysInOneHalfFailAlone(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{LoadMany: picky(&rig.Origin{})})
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, withBadKeys(32, 0, 1, 7, 15)), 0)
	})
}

func TestBadKeyInEachHalfIsFoundByALaterSplit(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c, keys := r.Node(rig.Options{LoadMany: picky(&rig.Origin{})}), withBadKeys(200, 3, 150)
		rig.Equal(r, "good keys lost at first", goodKeysLost(r, c, keys), 198)
		for range 2 { // one such split in 20,000 draws both bad keys
			rig.Pass(5 * time.Second)
			if goodKeysLost(r, c, keys) == 0 {
				return
			}
		}
		r.Fatal("the good keys still fail")
	})
}

func TestBadKeysThatAlwaysComeTogetherDoNotKeepSplitsPaused(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c, bad := r.Node(rig.Options{LoadMany: picky(&rig.Origin{Delay: ms})}), withBadKeys(3, 0, 1, 2)
		for round := range 3 {
			goodKeysLost(r, c, bad)
			rig.Pass(time.Second)
			rig.Equal(r, "good keys lost", goodKeysLost(r, c, rig.Numbers(round, round+1)), 0)
			rig.Pass(3 * time.Second)
		}
		rig.Equal(r, "good keys lost beside known ones", goodKeysLost(r, c, append(rig.Numbers(10, 14), bad...)), 0)
		rig.Equal(r, "good keys lost beside a new one", goodKeysLost(r, c, append(rig.Numbers(20, 24), "bad and new")), 0)
	})
}

func TestSplitKeepsItsLeasesAndAnswersGoodHalvesEarly(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		o, other, keys := rig.SlowOrigin(), &rig.Origin{}, withBadKeys(16, 15)
		a, b := r.Node(rig.Options{LoadMany: picky(o), LeaseTTL: 1200 * ms}), r.Node(rig.Options{LoadMany: picky(other)})
		go goodKeysLost(r, a, keys)
		rig.Pass(10 * ms)
		got := r.FetchAll(b, keys[:15])
		r.WantLoads(other, 0)
		r.Want(got[14], keys[14]+"8", corral.Shared)
		r.AtMost("wait of the first half, in ms", int(got[0].Took/ms), 650)
		rig.Pass(time.Second)
	})
}

func TestDeleteDuringASplitWins(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, keys := rig.SlowOrigin(), withBadKeys(4, 3)
		a, b := r.Pair(rig.Options{LoadMany: picky(o)})
		go goodKeysLost(r, a, keys)
		rig.Pass(rig.LoadTime * 3 / 2)
		r.OK(b.Delete(r.Context(), keys[0]))
		rig.Pass(5 * rig.LoadTime)
		r.WantMiss(a, keys[0])
		r.Want(rig.Fetch(r.Context(), b, keys[1], nil), keys[1]+"2", corral.Hit)
	})
}

func TestSplitRunsInItsBatchsSlot(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, limiter := &rig.Origin{Delay: 10 * ms}, corral.NewLimiter(1)
		c := r.Node(rig.Options{LoadMany: picky(o), Limiter: limiter, MaxBatch: 8})
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, withBadKeys(24, 1, 9, 23)), 0)
		r.WantPeak(o, 1)
		rig.Equal(r, "slots in use afterwards", limiter.Stats().Running, 0)
	})
}

func TestSplitKeepsToPerSecondAndToAPause(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		limiter, err := corral.NewFleetLimiter(corral.LimiterOptions{Name: "db", Store: r.Store, Loads: 4, PerSecond: 1})
		r.OK(err)
		defer limiter.Close()
		o := &rig.Origin{}
		c := r.Node(rig.Options{LoadMany: picky(o), Limiter: limiter})
		var reader sync.WaitGroup
		reader.Go(func() { rig.Equal(r, "good keys lost", goodKeysLost(r, c, withBadKeys(16, 15)), 7) })
		rig.Pass(2500 * ms)
		r.WantLoads(o, 3)
		r.OK(limiter.Pause(r.Context(), time.Minute))
		reader.Wait()
		r.WantLoads(o, 3)
	})
}

func TestEachPartOfASplitHasItsOwnTagsAndSources(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		g, o, keys := r.Group(corral.GroupOptions{}), &rig.Origin{}, withBadKeys(8, 7)
		prices := r.Member(g, "prices", rig.Options{LoadMany: (&rig.Origin{}).LoadMany})
		build := func(ctx context.Context, keys []string) (map[string]string, error) {
			corral.Tag(ctx, keys...)
			if _, err := prices.GetMany(ctx, keys, nil); err != nil {
				return nil, err
			}
			return picky(o)(ctx, keys)
		}
		pages := r.Member(g, "pages", rig.Options{LoadMany: build})
		rig.Equal(r, "good keys lost", goodKeysLost(r, pages, keys), 0)
		r.OK(prices.Delete(r.Context(), keys[0]))
		r.OK(g.DeleteTags(r.Context(), keys[4]))
		r.WantMiss(pages, keys[0])
		r.WantMiss(pages, keys[4])
		_, err := pages.Peek(r.Context(), keys[6])
		r.OK(err)
	})
}

// The first half's loader waits for a load of another cache, which waits for a key of the second half.
func TestHalfDoesNotWaitForTheOtherHalf(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		var c, other *rig.Cache
		c = r.Node(rig.Options{LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			values, err := picky(o)(ctx, keys)
			if err == nil && slices.Contains(keys, "a") {
				_, err = other.Get(ctx, "b", nil)
			}
			return values, err
		}})
		other = r.Node(rig.Options{Name: "other", Load: func(ctx context.Context, key string) (string, error) {
			return c.Get(ctx, key, nil)
		}})
		time.AfterFunc(10*ms, func() { rig.Fetch(r.Context(), other, "b", nil) })
		began := time.Now()
		rig.Equal(r, "good keys lost", goodKeysLost(r, c, []string{"a", "c", "b", "bad"}), 0)
		r.AtMost("seconds", int(time.Since(began)/time.Second), 2)
	})
}
