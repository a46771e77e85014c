package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
)

const heartbeat = rig.MaxLag / 10

func TestHealthyIdleFeedCostsNoLoads(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{Origin: rig.Origin{Delay: rig.LoadTime}}
		a, b, leader := r.FeedNodes(db, rig.Options{})
		r.KeepPublishing(leader, heartbeat)
		r.Read(a.Pages, "k")
		rig.Repeat(130*ms, time.Minute, func() { r.Want(r.Read(b.Pages, "k"), "0", corral.Hit) })
		rig.Pass(5 * time.Minute)
		r.Want(r.Read(b.Pages, "k"), "0", corral.Hit)
		r.WantLoads(&db.Origin, 1)
	})
}

func TestNewProcessTrustsWhatAHealthyFeedVouchesFor(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db := &rig.Table{}
		a, _, leader := r.FeedNodes(db, rig.Options{})
		r.KeepPublishing(leader, heartbeat)
		r.Read(a.Pages, "k")
		rig.Pass(time.Minute)
		way := &rig.Interrupted{Store: r.Store}
		way.BeforeRead(":feed", func() { time.Sleep(10 * ms) }) // so that the read does not find it done
		r.Store = way
		r.Want(r.Read(r.FeedNode(db, rig.Options{}).Pages, "k"), "0", corral.Hit)
		rig.Pass(10 * ms)
	})
}

func TestWithTheFeedStoppedNoAnswerIsOlderThanMaxLag(t *testing.T) {
	for _, strategy := range []corral.Strategy{corral.Auto, corral.Lock, corral.SWR} {
		rig.Everywhere(t, func(r rig.Rig) {
			db := &rig.Table{Origin: rig.Origin{Delay: rig.LoadTime}}
			options := rig.Options{Strategy: strategy, StaleFor: time.Hour}
			if strategy == corral.Lock {
				options.StaleFor = 0
			}
			a, b, _ := r.FeedNodes(db, options)
			r.Read(a.Pages, "k")
			for range 4 {
				db.Change("k")
				rig.Pass(rig.MaxLag)
				want := db.Row("k")
				for _, n := range []*rig.FeedNode{b, a} {
					rig.Equal(r, "the page", number(r, r.Read(n.Pages, "k")), want)
					rig.Equal(r, "the row", number(r, r.Read(n.Rows, "k")), want)
				}
			}
		})
	}
}

func TestWithTheFeedStoppedLoadsAreStillShared(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{Origin: rig.Origin{Delay: rig.LoadTime}}
		a, b, _ := r.FeedNodes(db, rig.Options{})
		rig.Repeat(100*ms, time.Minute, func() {
			go r.FetchAll(a.Pages, []string{"k", "k", "k"})
			go r.FetchAll(b.Pages, []string{"k", "k", "k"})
		})
		rig.Pass(time.Second)
		r.WantLoads(&db.Origin, int(time.Minute/rig.MaxLag))
	})
}

func TestPageIsTrustedNoLongerThanItsSource(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		a, b, _ := r.FeedNodes(db, rig.Options{})
		r.Read(a.Rows, "k")
		db.Change("k")
		rig.Pass(rig.MaxLag - time.Second)
		r.Want(r.Read(b.Pages, "k"), "0", corral.Loaded)
		rig.Pass(time.Second)
		r.Want(r.Read(b.Pages, "k"), "1")
	})
}

func TestPageOfAStaleSourceIsTrustedNoLongerThanThat(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		_, b, _ := r.FeedNodes(db, rig.Options{TTL: time.Second, StaleFor: time.Hour})
		r.Read(b.Rows, "k")
		db.Change("k")
		rig.Pass(rig.MaxLag - 100*ms)
		r.Want(rig.Fetch(r.Context(), b.Pages, "k", func(ctx context.Context, key string) (string, error) {
			stale, err := b.Rows.Peek(ctx, key)
			return stale.Value, err
		}), "0")
		rig.Pass(100 * ms)
		r.Want(r.Read(b.Pages, "k"), "1")
	})
}

func TestValueThatWasOnlyDistrustedComesBackWithTheFeed(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b, leader := r.FeedNodes(&rig.Table{}, rig.Options{})
		r.Read(b.Rows, "k")
		rig.Pass(2 * rig.MaxLag)
		r.WantMiss(b.Rows, "k")
		commit(r, leader, []*rig.FeedNode{a, b}, "other")
		r.Want(r.Read(b.Rows, "k"), "0", corral.Hit)
	})
}

func TestValuesThatReadNoRowsIgnoreTheFeed(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		a, b, _ := r.FeedNodes(&rig.Table{}, rig.Options{})
		r.Get(b.Rows, o)
		r.OK(r.Lead(a, record.Position{Epoch: 2}).Publish(r.Context())) // a gap
		rig.Pass(10 * rig.MaxLag)
		r.Want(r.Get(b.Rows, o), "k1", corral.Hit)
	})
}

func TestStaleIfErrorOutlastsMaxLagAndSaysSo(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		_, b, _ := r.FeedNodes(db, rig.Options{StaleIfError: time.Minute})
		r.Read(b.Pages, "k")
		db.Set(0, rig.ErrOrigin)
		rig.Pass(rig.MaxLag)
		rig.Repeat(time.Second, 50*time.Second, func() {
			got := r.Read(b.Rows, "k")
			r.Want(got, "0")
			rig.Equal(r, "Stale", got.Stale, true)
		})

		r.Want(r.Read(b.Pages, "k"), "0", corral.Loaded)
		r.Want(r.Read(b.Pages, "k"), "0", corral.Hit) // for a second, as on any stale source
		rig.Pass(11 * time.Second)
		rig.Equal(r, "an error past StaleIfError", r.Read(b.Pages, "k").Err != nil, true)
	})
}

func TestLateCallerTakesNoLoadThatBeganMaxLagBeforeIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{Origin: rig.Origin{Delay: rig.MaxLag + 2*time.Second}}
		a, b, _ := r.FeedNodes(db, rig.Options{LoadTimeout: time.Minute})
		replies := make(chan rig.Reply, 2)
		read := func(n *rig.FeedNode) { replies <- r.Read(n.Rows, "k") }
		go read(a)
		rig.Pass(ms)
		go read(b)
		db.Change("k")
		rig.Pass(rig.MaxLag + time.Second)

		late := make(chan rig.Reply)
		go func() { late <- r.Read(a.Rows, "k") }()
		r.Want(r.Read(b.Rows, "k"), "1")
		r.Want(<-late, "1")
		r.Want(<-replies, "0")
		r.Want(<-replies, "0")
		r.WantLoads(&db.Origin, 2)
	})
}

// slowAnswer runs steps once, after the store has read a row's record and before the node has the answer.
type slowAnswer struct {
	store.Store
	steps atomic.Pointer[func()]
}

func (s *slowAnswer) Get(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := s.Store.Get(ctx, keys)
	if slices.ContainsFunc(keys, rig.Containing(":f:row")) {
		if steps := s.steps.Swap(nil); steps != nil {
			(*steps)()
		}
	}
	return values, err
}

func TestProgressDoesNotVouchForALookThatCameBeforeIt(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db := &rig.Table{}
		_, _, leader := r.FeedNodes(db, rig.Options{})
		way := &slowAnswer{Store: r.Store}
		r.Store = way
		b := r.FeedNode(db, rig.Options{})
		r.Read(b.Rows, "k")
		db.Change("k")
		rig.Pass(time.Minute)

		var err error
		way.steps.Store(new(func() { err = errors.Join(leader.Publish(r.Context()), b.Sync(r.Context())) }))
		r.Want(r.Read(b.Rows, "k"), "1")
		r.OK(err)
	})
}

func TestProgressDoesNotVouchForAnAnswerThatCameBeforeIt(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		_, b, leader := r.FeedNodes(db, rig.Options{LoadTimeout: time.Minute})
		beginLoad := func(key string, takes time.Duration) {
			db.Set(takes, nil)
			go r.Read(b.Rows, key)
			rig.Pass(ms)
			db.Set(0, nil)
		}
		beginLoad("k", rig.MaxLag+2*time.Second)
		db.Change("k")
		rig.Pass(rig.MaxLag + time.Second)
		beginLoad("first", 3*time.Second)

		published := make(chan error, 1)
		time.AfterFunc(2*time.Second, func() { published <- leader.Publish(r.Context()) })
		values, err := b.Rows.GetMany(r.Context(), []string{"first", "k"}, nil)
		r.OK(errors.Join(err, <-published))
		rig.Equal(r, "the row", values["k"], "1")
	})
}

func TestPreviousDoesNotRenewTrust(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		_, b, _ := r.FeedNodes(db, rig.Options{TTL: 2 * time.Second, StaleIfError: time.Hour})
		load := func(ctx context.Context, key string) (string, error) {
			if previous, ok := corral.Previous[string](ctx); ok {
				return previous, nil
			}
			return b.LoadRow(ctx, key)
		}
		rig.Fetch(r.Context(), b.Rows, "k", load)
		db.Change("k")
		rig.Repeat(time.Second, rig.MaxLag, func() { r.Want(rig.Fetch(r.Context(), b.Rows, "k", load), "0") })
		r.Want(rig.Fetch(r.Context(), b.Rows, "k", load), "1")
	})
}

func TestClosedFeedStillLimitsTrust(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		_, b, _ := r.FeedNodes(db, rig.Options{})
		r.Read(b.Rows, "k")
		b.Close()
		db.Change("k")
		rig.Pass(rig.MaxLag)
		r.Want(r.Read(b.Rows, "k"), "1")
	})
}

// publishWithSkew writes the progress of a leader that has caught up, and whose clock is off by so much.
func publishWithSkew(r rig.Rig, db *rig.Table, by time.Duration) {
	progress := record.Progress{Term: 1, Leader: "elsewhere", Position: db.End(), AsOf: clock.Wall().Add(by)}
	r.Overwrite(record.GroupNames("shop").ProgressKey(), progress.Marshal())
}

func TestLeaderWhoseClockIsAheadDoesNotStretchMaxLag(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db := &rig.Table{}
		b := r.FeedNode(db, rig.Options{})
		r.Read(b.Rows, "k")
		publishWithSkew(r, db, time.Minute)
		rig.Pass(time.Second)
		db.Change("k")
		rig.Pass(rig.MaxLag)
		r.Want(r.Read(b.Rows, "k"), "1")
	})
}

func TestSyncVouchesForItsOwnTime(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db := &rig.Table{}
		b := r.FeedNode(db, rig.Options{})
		r.Read(b.Rows, "k")
		rig.Pass(time.Minute)
		publishWithSkew(r, db, -time.Minute)
		r.OK(b.Sync(r.Context()))
		r.Want(r.Read(b.Rows, "k"), "0", corral.Hit)
	})
}

func unfollowed(n *rig.FeedNode) rig.LoadFunc {
	return func(ctx context.Context, key string) (string, error) {
		n.Depend(ctx, engine.FeedRead{Unfollowed: true, Ahead: true, FromPrimary: true})
		return n.DB.Query(ctx, key)
	}
}

func TestUnfollowedReadGoesOnAnyChangeAndAfterMaxLag(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		a, b, leader := r.FeedNodes(db, rig.Options{StaleFor: time.Hour})
		page := func(ctx context.Context, key string) (string, error) { return b.Rows.Get(ctx, key, unfollowed(b)) }
		r.Want(rig.Fetch(r.Context(), b.Pages, "k", page), "0", corral.Loaded)
		r.Want(rig.Fetch(r.Context(), b.Pages, "k", page), "0", corral.Hit)
		commit(r, leader, []*rig.FeedNode{a, b}, "other")
		r.Want(rig.Fetch(r.Context(), b.Pages, "k", page), "0", corral.Loaded)

		r.KeepPublishing(leader, heartbeat)
		rig.Pass(rig.MaxLag - ms)
		r.Want(rig.Fetch(r.Context(), b.Pages, "k", page), "0", corral.Hit)
		rig.Pass(ms)
		r.Want(rig.Fetch(r.Context(), b.Pages, "k", page), "0", corral.Loaded)
		r.WantLoads(&db.Origin, 3)
	})
}

func TestUnfollowedReadIsRefreshedWithoutAWait(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{Origin: rig.Origin{Delay: 100 * ms}}
		_, b, leader := r.FeedNodes(db, rig.Options{})
		r.KeepPublishing(leader, heartbeat)
		rig.Fetch(r.Context(), b.Rows, "k", unfollowed(b))
		rig.Repeat(20*ms, 30*time.Second, func() {
			r.Want(rig.Fetch(r.Context(), b.Rows, "k", unfollowed(b)), "0", corral.Hit)
		})
		loads, _ := db.Counts()
		r.AtMost("loads in six times MaxLag", loads, 9)
	})
}
