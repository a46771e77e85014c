package engine

import (
	"context"

	"github.com/corral/corral/internal/record"
)

// A loader that reads inside its caller's transaction sees what that has yet to commit, or an old snapshot. Its result
// is for that caller only, be it a value, a not-found or an error.

// maxTurnedAway is how many such results of other callers a read waits for, before it loads by itself. After the first
// it shares a load again, so that one caller's transaction does not send a whole herd to the origin.
const maxTurnedAway = 2

// finishForCaller takes the place of commit for such a call. The store learns only that there was a result which could
// not be kept, so that nodes whose callers are all in transactions do not queue for the lease.
func (n *Node) finishForCaller(r *callResult) {
	claims := r.takeClaims(r.loads)
	for i := range claims {
		unkept := draft{Value: record.Value{Version: n.cfg.Version.Name, Stamp: r.head.Stamp}}
		unkept.date(claims[i].Token, r.ended, r.took, n.cfg.LeaseTTL)
		claims[i].Result = &unkept.Value
		claims[i].Refresh = false
	}
	n.ns.Commit(claims)
	for _, kl := range r.loads {
		if kl.draft != nil {
			n.counts.NotKept.Add(1)
		}
		own := n.ownAnswer(r, kl)
		own.callerOnly = true
		n.finish(kl.flight, own)
	}
}

// takeCallerOnly reports whether a read may have such an answer of its flight. What is built from it is then of the
// same kind, in any cache.
func (r *read) takeCallerOnly() bool {
	if !r.leads {
		r.turnedAway++
		return false
	}
	r.callerOnly = true
	if r.inside != nil {
		r.inside.batch.callerOnly.Store(true)
	}
	return true
}

// CallerOnly returns a function that reports whether the result of the loader of ctx has come to be for its caller only.
// It goes on working after the loader has returned.
func CallerOnly(ctx context.Context) func() bool {
	l := attachedLoader(ctx)
	if l == nil {
		return func() bool { return false }
	}
	return l.batch.callerOnly.Load
}
