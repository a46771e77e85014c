package engine_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/rig"
)

// inTransaction returns a loader that reads something which its caller has yet to commit.
func inTransaction(value string, err error) rig.LoadFunc {
	return func(ctx context.Context, _ string) (string, error) {
		engine.CallOf(ctx).SetCallerOnly()
		time.Sleep(rig.LoadTime)
		return value, err
	}
}

func TestResultOfACallersTransactionReachesNobodyElse(t *testing.T) {
	for name, err := range map[string]error{"a value": nil, "not found": corral.ErrNotFound, "an error": rig.ErrOrigin} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				db := &rig.Table{Origin: rig.Origin{Delay: rig.LoadTime}}
				a, b, _ := r.FeedNodes(db, rig.Options{NotFoundTTL: time.Hour})
				own := make(chan rig.Reply)
				go func() { own <- rig.Fetch(r.Context(), a.Rows, "k", inTransaction("uncommitted", err)) }()
				rig.Pass(ms)

				others := make(chan []rig.Reply)
				for _, n := range []*rig.FeedNode{a, b} {
					go func() { others <- r.FetchAll(n.Rows, []string{"k", "k", "k"}) }()
				}
				for _, got := range append(<-others, <-others...) {
					r.Want(got, "0")
				}
				loads, _ := db.Counts()
				r.AtMost("loads, which is one for each node", loads, 2)
				if got := <-own; err == nil {
					r.Want(got, "uncommitted")
				} else {
					r.WantErr(got.Err, err)
				}
			})
		})
	}
}

func TestWhatIsBuiltFromACallersTransactionReachesNobodyElse(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, _, _ := r.FeedNodes(&rig.Table{}, rig.Options{})
		lone := r.Node(rig.Options{})
		through := func(c *rig.Cache, load rig.LoadFunc) rig.LoadFunc {
			return func(ctx context.Context, key string) (string, error) { return c.Get(ctx, key, load) }
		}
		own := make(chan rig.Reply)
		go func() {
			own <- rig.Fetch(r.Context(), lone, "k", through(a.Pages, through(a.Rows, inTransaction("uncommitted", nil))))
		}()
		rig.Pass(ms)
		r.Want(rig.Fetch(r.Context(), lone, "k", through(a.Pages, nil)), "0")
		r.Want(<-own, "uncommitted")
		r.Want(r.Read(a.Pages, "k"), "0")
	})
}

func TestCallersWhoAreAllInTransactionsDoNotQueue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b, _ := r.FeedNodes(&rig.Table{}, rig.Options{})
		replies := make([]rig.Reply, 50)
		var callers sync.WaitGroup
		for i := range replies {
			n := []*rig.FeedNode{a, b}[i%2]
			callers.Go(func() { replies[i] = rig.Fetch(r.Context(), n.Rows, "k", inTransaction(strconv.Itoa(i), nil)) })
		}
		callers.Wait()
		var longest time.Duration
		for i, got := range replies {
			r.Want(got, strconv.Itoa(i))
			longest = max(longest, got.Took)
		}
		// Those are another node's load, and then rounds of 1, 1, 4, 16 and 64 at once.
		r.AtMost("loads that a caller waited for", int(longest/rig.LoadTime), 6)
	})
}

func TestRefreshInACallersTransactionIsADelete(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b, _ := r.FeedNodes(&rig.Table{}, rig.Options{})
		r.Read(b.Pages, "k")
		value, err := a.Rows.Refresh(r.Context(), "k", inTransaction("uncommitted", nil))
		r.OK(err)
		rig.Equal(r, "the value", value, "uncommitted")
		rig.Pass(ms)
		r.WantMiss(b.Rows, "k")
		r.WantMiss(b.Pages, "k")
	})
}

func TestBypassedReadInACallersTransactionCountsForAnyCachesLoader(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, _, _ := r.FeedNodes(&rig.Table{}, rig.Options{})
		lone := r.Node(rig.Options{})
		r.Want(rig.Fetch(r.Context(), lone, "k", func(ctx context.Context, key string) (string, error) {
			return a.Rows.Get(corral.Bypass(ctx), key, inTransaction("uncommitted", nil))
		}), "uncommitted")
		r.WantMiss(lone, "k")
	})
}

func TestCallersTransactionLeavesTheValueThatThereIs(t *testing.T) {
	for name, after := range map[string]time.Duration{"fresh": 96 * time.Second, "for StaleIfError": 200 * time.Second} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				db := &rig.Table{}
				a, b, leader := r.FeedNodes(db, rig.Options{TTL: 100 * time.Second, StaleIfError: time.Hour})
				r.KeepPublishing(leader, time.Second)
				r.Read(b.Rows, "k")
				rig.Pass(after)
				db.Set(0, rig.ErrOrigin)
				rig.Fetch(r.Context(), a.Rows, "k", inTransaction("uncommitted", nil))
				rig.Pass(time.Second)
				r.Want(r.Read(b.Rows, "k"), "0")
			})
		})
	}
}

func TestFewTransactionsDoNotReleaseAHerd(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{Origin: rig.Origin{Delay: rig.LoadTime}}
		a, _, _ := r.FeedNodes(db, rig.Options{})
		var calls atomic.Int64
		load := func(ctx context.Context, key string) (string, error) {
			if calls.Add(1) <= 2 {
				return inTransaction("uncommitted", nil)(ctx, key)
			}
			return a.LoadRow(ctx, key)
		}
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() { rig.Fetch(r.Context(), a.Rows, "k", load) })
		}
		callers.Wait()
		loads, _ := db.Counts()
		r.AtMost("loads", loads, 4)
	})
}
