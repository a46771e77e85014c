package engine_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

// inTransaction returns a loader that reads something which its caller has yet to commit.
func inTransaction(n *rig.FeedNode, value string, err error) rig.LoadFunc {
	return func(ctx context.Context, _ string) (string, error) {
		if load, ok := n.LoadOf(ctx); ok {
			load.ForCallerOnly()
		}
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
				go func() { own <- rig.Fetch(r.Context(), a.Rows, "k", inTransaction(a, "uncommitted", err)) }()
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
			own <- rig.Fetch(r.Context(), lone, "k", through(a.Pages, through(a.Rows, inTransaction(a, "uncommitted", nil))))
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
			callers.Go(func() { replies[i] = rig.Fetch(r.Context(), n.Rows, "k", inTransaction(n, strconv.Itoa(i), nil)) })
		}
		callers.Wait()
		var longest time.Duration
		for i, got := range replies {
			r.Want(got, strconv.Itoa(i))
			longest = max(longest, got.Took)
		}
		r.AtMost("loads that a caller waited for", int(longest/rig.LoadTime), 5)
	})
}

func TestRefreshInACallersTransactionIsADelete(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b, _ := r.FeedNodes(&rig.Table{}, rig.Options{})
		r.Read(b.Pages, "k")
		value, err := a.Rows.Refresh(r.Context(), "k", inTransaction(a, "uncommitted", nil))
		r.OK(err)
		rig.Equal(r, "the value", value, "uncommitted")
		rig.Pass(ms)
		r.WantMiss(b.Rows, "k")
		r.WantMiss(b.Pages, "k")
	})
}
