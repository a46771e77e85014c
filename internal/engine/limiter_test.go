package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// newLimiter returns a limiter on the rig's store, if it has one.
func newLimiter(r rig.Rig, o corral.LimiterOptions) *corral.Limiter {
	r.Helper()
	o.Name, o.Store = "origin", r.Store
	l, err := corral.NewFleetLimiter(o)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { r.OK(l.Close()) })
	return l
}

// A loadOrder is a loader that notes the keys that it is called for.
type loadOrder struct {
	mu   sync.Mutex
	keys []string
}

func (o *loadOrder) load(_ context.Context, key string) (string, error) {
	o.mu.Lock()
	o.keys = append(o.keys, key)
	o.mu.Unlock()
	time.Sleep(rig.LoadTime)
	return key, nil
}

// ask starts a read that gives up after patience, or never if that is 0, and lets it reach the queue.
func (o *loadOrder) ask(r rig.Rig, c *rig.Cache, key string, patience time.Duration) {
	go func() {
		ctx := r.Context()
		if patience > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, patience)
			defer cancel()
		}
		rig.Fetch(ctx, c, key, o.load)
	}()
	rig.Pass(ms)
}

func (o *loadOrder) want(r rig.Rig, keys ...string) {
	r.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Equal(o.keys, keys) {
		r.Errorf("loaded %q, want %q", o.keys, keys)
	}
	o.keys = nil
}

func TestSlotsGoFirstToCallersWhoCanStillBeAnswered(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var o loadOrder
		c := r.Node(rig.Options{Limiter: newLimiter(r, corral.LimiterOptions{Loads: 1})})
		rig.Fetch(r.Context(), c, "timed", o.load)
		o.ask(r, c, "running", 0)
		o.ask(r, c, "abandoned", 10*ms)
		o.ask(r, c, "too late", rig.LoadTime*3/2)
		o.ask(r, c, "in time", 10*rig.LoadTime)
		o.ask(r, c, "no deadline", 0)
		rig.Pass(10 * rig.LoadTime)
		o.want(r, "timed", "running", "in time", "no deadline", "abandoned", "too late")
	})
}

func TestARefreshOfABusyKeyGoesBeforeThatOfAQuietOne(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var o loadOrder
		limiter := newLimiter(r, corral.LimiterOptions{Loads: 1})
		c := r.Node(rig.Options{Strategy: corral.SWR, StaleFor: time.Hour, Limiter: limiter})
		r.OK(errors.Join(c.Set(r.Context(), "quiet", "old"), c.Set(r.Context(), "busy", "old")))
		rig.Pass(2 * time.Minute)
		o.ask(r, c, "running", 0)
		o.ask(r, c, "quiet", 0)
		for range 20 {
			o.ask(r, c, "busy", 0)
		}
		o.ask(r, c, "missing", 0)
		rig.Pass(10 * rig.LoadTime)
		o.want(r, "running", "busy", "missing", "quiet")
	})
}

func TestAKeyWhoseLoadOutlastsEveryDeadlineGetsFilled(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var o loadOrder
		c := r.Node(rig.Options{Limiter: newLimiter(r, corral.LimiterOptions{Loads: 1})})
		rig.Fetch(r.Context(), c, "timed", o.load)
		o.ask(r, c, "running", 0)
		o.ask(r, c, "k", 10*ms)
		rig.Pass(3 * rig.LoadTime)
		r.Want(r.Get(c, rig.SlowOrigin()), "k", corral.Hit, corral.NearHit)
	})
}

func TestALongQueueShedsOnlyLoadsWhoseCallersHaveLeft(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		const asked, keptWithoutCallers = 300, 256
		limiter := newLimiter(r, corral.LimiterOptions{Loads: 1})
		c, o := r.Node(rig.Options{Limiter: limiter}), &rig.Origin{Delay: time.Hour}
		r.Begin(c, o)
		ctx, leave := context.WithCancel(r.Context())
		for i := range asked {
			go rig.Fetch(ctx, c, fmt.Sprint("abandoned", i), o.Load)
			go rig.Fetch(r.Context(), c, fmt.Sprint("awaited", i), o.Load)
		}
		synctest.Wait()
		rig.Equal(r.T, "loads shed", c.Stats().LoadsShed, 0)
		leave()
		synctest.Wait()
		want := corral.LimiterStats{Limit: 1, Running: 1, Queued: asked + keptWithoutCallers}
		rig.Equal(r.T, "the limiter's state", limiter.Stats(), want)
		rig.Equal(r.T, "loads shed", c.Stats().LoadsShed, asked-keptWithoutCallers)
	})
}

// ignoringItsContext returns a loader whose first call lasts until release is closed.
func ignoringItsContext(release <-chan struct{}) func(context.Context, string) (string, error) {
	var called atomic.Bool
	return func(_ context.Context, key string) (string, error) {
		if !called.Swap(true) {
			<-release
		}
		return key, nil
	}
}

func TestUnderAFixedLimitAKeyWaitsForItsLastLoader(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		release, limiter := make(chan struct{}), newLimiter(r, corral.LimiterOptions{Loads: 2})
		c := r.Node(rig.Options{Limiter: limiter, LoadTimeout: time.Second, Load: ignoringItsContext(release)})
		r.WantErr(r.Read(c, "k").Err, context.DeadlineExceeded)
		rig.Pass(time.Minute)

		got, err := c.GetMany(r.Context(), []string{"k", "other"}, nil)
		r.WantErr(err, corral.ErrOverloaded)
		rig.Equal(r.T, "the other key's value", got["other"], "other")
		rig.Equal(r.T, "slots in use", limiter.Stats().Running, 1)

		time.AfterFunc(100*ms, func() { close(release) })
		r.Want(r.Read(c, "k"), "k", corral.Loaded)
	})
}

func TestKeysThatWaitedForTheirLastLoaderAreLoadedTogether(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		var calls atomic.Int64
		load := func(_ context.Context, keys []string) (map[string]string, error) {
			if calls.Add(1) == 1 {
				time.Sleep(15 * time.Second)
			}
			return map[string]string{keys[0]: ""}, nil
		}
		c := r.Node(rig.Options{Limiter: corral.NewLimiter(8), LoadTimeout: 10 * time.Second, LoadMany: load})
		keys := strings.Fields("a b c d e f")
		_, err := c.GetMany(r.Context(), keys, nil)
		r.WantErr(err, context.DeadlineExceeded)
		rig.Pass(3 * time.Second)
		_, err = c.GetMany(r.Context(), keys, nil)
		r.OK(err)
		rig.Equal(r.T, "calls", calls.Load(), 2)
	})
}

func TestUnderAFoundLimitALoaderThatIgnoresItsContextKeepsNoSlot(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		release, limiter := make(chan struct{}), newLimiter(r, corral.LimiterOptions{})
		defer close(release)
		c := r.Node(rig.Options{Limiter: limiter, LoadTimeout: time.Second, Load: ignoringItsContext(release)})
		r.WantErr(r.Read(c, "k").Err, context.DeadlineExceeded)
		rig.Equal(r.T, "slots in use", limiter.Stats().Running, 0)
		rig.Pass(time.Minute)
		r.Want(r.Read(c, "k"), "k", corral.Loaded)
	})
}

func TestNestedLoadsCountAndNeverDeadlock(t *testing.T) {
	for _, loads := range []int{1, 3} {
		rig.Everywhere(t, func(r rig.Rig) {
			o, limiter := &rig.Origin{Delay: 10 * ms}, newLimiter(r, corral.LimiterOptions{Loads: loads})
			// level returns a cache each of whose values is built from three of the inner one's, read at once.
			level := func(name string, inner *rig.Cache) *rig.Cache {
				build := func(ctx context.Context, key string) (string, error) {
					_, err := inner.GetMany(ctx, []string{key + "a", key + "b", "shared"}, nil)
					return key, err
				}
				return r.Node(rig.Options{Name: name, Limiter: limiter, Load: build})
			}
			pages := level("pages", level("products", r.Node(rig.Options{Name: "prices", Limiter: limiter, Load: o.Load})))
			_, err := pages.GetMany(r.Context(), strings.Fields("1 2 3 4 5 6 7 8"), nil)
			r.OK(err)
			r.WantPeak(o, loads)
			rig.Pass(ms)
			rig.Equal(r.T, "the limiter's state", limiter.Stats(), corral.LimiterStats{Limit: loads})
		})
	}
}

func TestPauseFailsLoadsButStartsNoBackoff(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, limiter := rig.SlowOrigin(), newLimiter(r, corral.LimiterOptions{Loads: 1})
		c := r.Node(rig.Options{Limiter: limiter, StaleIfError: time.Hour})
		r.OK(c.Set(r.Context(), "old", "kept"))
		rig.Pass(10 * time.Minute)
		running, queued := r.Begin(c, o), make(chan rig.Reply)
		go func() { queued <- rig.Fetch(r.Context(), c, "queued", o.Load) }()
		synctest.Wait()

		r.OK(limiter.Pause(r.Context(), time.Minute))
		r.OK(limiter.Pause(r.Context(), time.Second))
		for _, got := range []rig.Reply{<-queued, rig.Fetch(r.Context(), c, "later", o.Load)} {
			r.WantErr(got.Err, corral.ErrBackoff)
			left, _ := corral.RetryIn(got.Err)
			rig.Equal(r.T, "the time left", left, time.Minute)
		}
		r.Want(rig.Fetch(r.Context(), c, "old", o.Load), "kept", corral.Fallback)
		r.OK((<-running).Err)

		r.OK(limiter.Pause(r.Context(), 0))
		r.OK(rig.Fetch(r.Context(), c, "queued", o.Load).Err)
		r.OK(limiter.Pause(r.Context(), time.Second))
		rig.Pass(time.Second)
		r.OK(rig.Fetch(r.Context(), c, "later", o.Load).Err)
		r.WantLoads(o, 3)
	})
}

func TestAClosedLimiterFailsLoadsButNotHits(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, limiter := rig.SlowOrigin(), newLimiter(r, corral.LimiterOptions{})
		c := r.Node(rig.Options{Limiter: limiter})
		running := r.Begin(c, o)
		r.OK(limiter.Close())
		r.WantErr(rig.Fetch(r.Context(), c, "later", o.Load).Err, corral.ErrClosed)
		r.WantErr(limiter.Pause(r.Context(), time.Second), corral.ErrClosed)
		r.OK((<-running).Err)
		r.OK(r.Get(c, o).Err)
		r.WantLoads(o, 1)
	})
}

func TestTheLargestSettingsCapNothing(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := rig.SlowOrigin()
		limiter := newLimiter(r, corral.LimiterOptions{
			Loads: math.MaxInt, PerSecond: math.MaxFloat64, StoreTimeout: math.MaxInt64,
		})
		_, err := r.Node(rig.Options{Limiter: limiter, Load: o.Load}).GetMany(r.Context(), strings.Fields("a b c d e"), nil)
		r.OK(err)
		r.WantPeak(o, 5)
		r.OK(limiter.Pause(r.Context(), math.MaxInt64))
	})
}
