package engine

import (
	"errors"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// An attempt is one flight's part in one call of a loader.
type attempt struct {
	flight *flight
	place  int // among the attempts that were claimed together
	cause  Cause
	claim  protocol.Claim
	local  bool // it has no claim in the store, so the node decides by itself whether to keep the result

	// What the loader made of the key: one or the other.
	draft *draft
	err   error
}

// claim takes the lease, or just a fence, for each flight, and returns those that are to be loaded. One that the store
// will not give either loads alone. Those that another node has won go back to waiting.
func (n *Node) claim(flights []*flight) (won []attempt) {
	claims := make([]protocol.Claim, len(flights))
	for i, f := range flights {
		p := &f.progress
		claims[i] = protocol.Claim{
			Record: f.seen.item, Version: n.cfg.Version, Token: record.NewID(), Leased: p.plan == takeLease,
		}
		if p.plan == loadFenced && p.starved() && p.fence.Era != 0 {
			claims[i].Assume(f.seen.record()) // it keeps losing races to write, so it goes by the era that it saw
		}
	}
	at := n.clock.Tick()
	if n.store != nil {
		claims = n.store.Acquire(claims, n.cfg.LeaseTTL, n.cfg.LoadTimeout)
	}
	var lost []*flight
	var found []snapshot
	for i, f := range flights {
		a := attempt{flight: f, cause: n.causeOf(f), claim: claims[i], local: !claims[i].Held}
		switch err := a.claim.Record.Err; {
		case f.progress.plan == loadAlone || a.claim.Held:
		case errors.Is(err, storeclient.ErrRefused):
			a.cause = CauseNotKept
		case err != nil && !n.cfg.RequireStore:
			a.cause = CauseStoreDown
		default:
			f.progress.lostRaces++
			lost = append(lost, f)
			found = append(found, snapshot{key: f.key, entry: f.seen.entry, item: a.claim.Record, lapsed: f.seen.lapsed})
			continue
		}
		a.place = len(won)
		won = append(won, a)
	}
	if len(lost) > 0 {
		n.moveAll(lost, waiting)
		n.wg.Go(func() {
			for i, s := range n.lookAt(found, at) {
				lost[i].seen = s
			}
			n.advance(lost)
		})
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range won {
		f := won[i].flight
		f.moveTo(loading)
		f.loadingSince, won[i].claim.Refresh = max(f.seen.at, f.started), f.refresh.Load()
	}
	return won
}

func (n *Node) causeOf(f *flight) Cause {
	s, now := &f.seen, n.clock.Now()
	e, state, invalidatedAt := s.entry, s.entry.state(), s.record().InvalidatedAt
	if n.store == nil {
		invalidatedAt = n.invalidatedAt(f.key, nil)
	}
	switch {
	case s.item.Err != nil:
		return CauseStoreDown
	case s.damaged:
		return CauseUndecodable
	case s.deleted || e != nil && e.Expired:
		return CauseInvalidated
	case n.lastUnkept(s) || e != nil && e.Content == policy.PreviousOnly:
		return CauseNotKept
	case state.Use(now) == policy.AsFresh:
		return CauseEarly
	case state.HasResult():
		return CauseExpired
	case clock.Wall().Sub(invalidatedAt) < record.TombstoneTTL:
		return CauseInvalidated
	case s.lapsed:
		return CauseExpired
	}
	return CauseAbsent
}
