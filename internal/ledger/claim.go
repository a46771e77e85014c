package ledger

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// A Fence is the part of an entry that invalidations and other loads change.
type Fence struct {
	Era              record.Era
	Expires, ValueID uint64
}

// FenceOf returns the fence of e as a version sees it.
func FenceOf(e *record.Entry, version string) Fence {
	return Fence{e.Era, e.Expires, e.ValueID(version)}
}

// A Claim is one load's standing with the fleet, from [Ledger.Acquire] to [Ledger.Commit].
type Claim struct {
	*link.Cell // the key's entry, as last seen

	Version string
	Token   uint64 // names the load: its lease, and then its value
	Leased  bool   // whether it takes the lease; without it, the load is fenced but keeps nobody out

	Held  bool // the load may commit, as far as is known
	Fence Fence

	// What Commit writes: a value, or a failure, or with neither just the end of the lease.
	Result *record.Value
	Failed func(record.Failure) record.Failure
}

func cellsOfClaims(claims []*Claim) []*link.Cell {
	cells := make([]*link.Cell, len(claims))
	for i, c := range claims {
		cells[i] = c.Cell
	}
	return cells
}

func (c *Claim) holds(e *record.Entry) bool {
	return e.Era.Open() && e.Era == c.Fence.Era && (!c.Leased || e.Lease.Token == c.Token)
}

// Acquire takes each claim if its entry is still as last seen, whoever has the lease there. A claim that is not Held
// afterwards has an error, or the entry that was found instead.
func (l *Ledger) Acquire(claims []*Claim, leaseTTL, loadTimeout time.Duration) {
	seen := make([][]byte, len(claims))
	for i, c := range claims {
		seen[i], c.Held = store.Revision(c.Value), false
	}
	l.link.Update(context.Background(), cellsOfClaims(claims), link.Change{
		Swap: func(i int, current []byte) (store.Swap, bool) {
			c, now, e := claims[i], wallNow(), entryOf(current)
			if c.Held = bytes.Equal(store.Revision(current), seen[i]); !c.Held {
				c.Held = c.Leased && e.Lease.Token == c.Token // an earlier try landed, and its reply was lost
				return store.Swap{}, false
			}
			switch {
			case c.Leased:
				e.Lease = record.Lease{Token: c.Token, TTL: leaseTTL, Holder: l.holder}
			case e.HeldUntil < now+int64(loadTimeout):
				e.HeldUntil = now + 2*int64(loadTimeout)
			default:
				return store.Swap{}, false
			}
			return entrySwap(&e, now), true
		},
	})
	for _, c := range claims {
		if c.Held = c.Held && c.Err == nil; c.Held {
			c.Enter()
		}
		l.oweLease(c)
	}
}

// Enter holds the claim by its entry as last seen, without writing.
func (c *Claim) Enter() {
	e, _ := record.ParseEntry(c.Value)
	c.Held, c.Fence = true, FenceOf(&e, c.Version)
}

// oweLease arranges to hand back a lease that a failed call may have left in the store, where it would keep the fleet
// waiting once the store is back.
func (l *Ledger) oweLease(c *Claim) {
	if c.Leased && c.Err != nil && (c.Held || !errors.Is(c.Err, link.ErrRefused)) {
		l.owe(debt{op: Landed, key: c.Key, token: c.Token})
	}
}

// Renew shows waiters that the holder is alive. A claim whose lease is gone is no longer Held. A call that fails is
// left to the next renewal.
func (l *Ledger) Renew(claims []*Claim) {
	l.link.Update(context.Background(), cellsOfClaims(claims), link.Change{
		Swap: func(i int, current []byte) (store.Swap, bool) {
			e, _ := record.ParseEntry(current)
			if claims[i].Held = claims[i].holds(&e); !claims[i].Held {
				return store.Swap{}, false
			}
			e.Lease.Beat++
			swap := entrySwap(&e, wallNow())
			swap.Urgent = true
			return swap, true
		},
	})
	for _, c := range claims {
		c.Err = nil
	}
}

// Commit publishes each claim's result and ends its lease in one swap, unless an invalidation or another holder has
// come between. A claim that is still Held afterwards, and has no error, was not shut out.
//
// If the store refuses a value, a mark that it was not kept takes its place, so that waiters go and load for
// themselves. Commit returns those refusals, by claim.
func (l *Ledger) Commit(claims []*Claim) (refusals map[*Claim]error) {
	l.commit(claims)
	var refused []*Claim
	for _, c := range claims {
		if c.Result != nil && errors.Is(c.Err, link.ErrRefused) {
			if refusals == nil {
				refusals = map[*Claim]error{}
			}
			refusals[c], c.Err = c.Err, nil
			c.Result = Unkept(c.Result)
			refused = append(refused, c)
		}
	}
	l.commit(refused)
	for _, c := range claims {
		l.oweLease(c)
	}
	return refusals
}

// Unkept returns the mark that stands in the store for a value that could not be kept.
func Unkept(v *record.Value) *record.Value {
	stamp := record.Stamp{Cleared: v.Stamp.Cleared}
	return &record.Value{Version: v.Version, ID: v.ID, At: v.At, Delta: v.Delta, Hold: v.Hold, Stamp: stamp}
}

func (l *Ledger) commit(claims []*Claim) {
	l.link.Update(context.Background(), cellsOfClaims(claims), link.Change{
		Swap: func(i int, current []byte) (store.Swap, bool) {
			c, now := claims[i], wallNow()
			e, _ := record.ParseEntry(current)
			if e.ValueID(c.Version) == c.Token {
				return store.Swap{}, false // an earlier try landed, and its reply was lost
			}
			if c.Held = c.holds(&e); !c.Held || !c.apply(&e) {
				return store.Swap{}, false
			}
			swap := entrySwap(&e, now)
			swap.Urgent = c.Result == nil || len(c.Result.Data) == 0
			return l.announce(swap, Landed, c.Key), true
		},
	})
}

// apply puts the claim's result in e, and reports whether that changed anything.
func (c *Claim) apply(e *record.Entry) bool {
	if c.Leased {
		e.Lease = record.Lease{}
	} else if v := e.Value(c.Version); v != nil && v.ID != c.Fence.ValueID && v.TTL > 0 {
		return false // of loads that overlap, the first to end is kept
	}
	switch {
	case c.Result != nil:
		v := *c.Result
		if e.Expires != c.Fence.Expires {
			v.Expire(v.At)
		}
		e.Put(v)
		e.Failure = record.Failure{}
	case c.Failed != nil:
		e.Failure = c.Failed(e.Failure)
	default:
		return c.Leased
	}
	return true
}

func (l *Ledger) release(ctx context.Context, cells []*link.Cell, token func(int) uint64) {
	l.link.Update(ctx, cells, link.Change{Swap: func(i int, current []byte) (store.Swap, bool) {
		e, _ := record.ParseEntry(current)
		if e.Lease.Token != token(i) {
			return store.Swap{}, false
		}
		e.Lease = record.Lease{}
		swap := entrySwap(&e, wallNow())
		swap.Urgent = true
		return l.announce(swap, Landed, cells[i].Key), true
	}})
}
