package protocol

import (
	"context"
	"errors"
	"slices"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// Commit publishes each held claim's result and ends its lease in one swap, unless an invalidation or another holder
// has come between. A claim that comes back held, and with no error, was not shut out.
func (ns *Namespace) Commit(held []Claim) []Claim {
	claims := slices.Clone(held)
	ns.commit(claims, false, func(c *Claim) bool { return c.Held })

	// A value that is too large only beside those of other versions displaces them.
	ns.commit(claims, true, func(c *Claim) bool {
		again := c.failedWith(store.ErrTooLarge) && c.entry().Displace(c.Version.Name)
		if again {
			c.Record.Err = nil
		}
		return again
	})
	ns.commit(claims, false, func(c *Claim) bool {
		again := c.failedWith(storeclient.ErrRefused)
		if again {
			c.Refused = c.Record.Err
			c.Record.Err = nil
		}
		return again
	})

	var written []*storeclient.Item
	var refreshed []string
	for i := range claims {
		c := &claims[i]
		if held[i].Held {
			ns.releaseIfUnsure(c)
			written = append(written, &c.Record)
		}
		if c.Refresh && c.Result != nil && ns.settleRefresh(c) {
			refreshed = append(refreshed, c.Record.Key)
		}
	}
	ns.noteWrites(written)
	if !mutant.Without(mutant.RefreshOfSource) {
		ns.InvalidateBuiltFrom(context.Background(), refreshed...)
	}
	return claims
}

// failedWith reports whether the write of the claim's value failed with that error.
func (c *Claim) failedWith(err error) bool {
	return c.Held && c.Result != nil && c.Refused == nil && errors.Is(c.Record.Err, err)
}

// settleRefresh reports whether the value that a Refresh was to replace has gone. If not, it deletes the key.
func (ns *Namespace) settleRefresh(c *Claim) (gone bool) {
	now := FenceOf(c.entry())
	if c.Held && c.Record.Err == nil {
		now.Expires = c.Fence.Expires // an Expire since the claim still counts against the value
		c.Fence = now
		ns.witnessOwn(Delete, []*storeclient.Item{&c.Record})
		return true
	}
	// A Delete or a Set that came between has taken it. Another Refresh has not, since it may be the older one.
	deleted := !c.Held && now.Era != c.Fence.Era && now.Refreshed == 0 && now.InvalidatedAt > c.Fence.InvalidatedAt
	switch {
	case deleted:
	case c.Record.Err == nil: // before the Refresh returns, since the store is there to be told
		_ = ns.Invalidate(context.Background(), Delete, c.Record.Key) // which retries if it fails
	default:
		ns.DeleteLater(c.Record.Key)
	}
	return deleted
}

// commit makes one try for the claims that want accepts. With displace, the other versions' values make room.
func (ns *Namespace) commit(claims []Claim, displace bool, want func(*Claim) bool) {
	ns.update(claims, want, func(c *Claim, _ []byte) (store.Swap, bool) {
		e := c.entry()
		if e.ValueID(c.Version) == c.Token {
			return store.Swap{}, false // an earlier try landed, and its reply was lost
		}
		c.Held = c.holds(e)
		if !c.Held || !c.apply(e) {
			return store.Swap{}, false
		}
		if displace {
			e.Displace(c.Version.Name)
		}
		swap := entrySwap(e, c.Result == nil || c.Refused != nil || len(c.Result.Data) == 0)
		if c.Refresh && c.Result != nil {
			return ns.announce(swap, Delete, c.Record.Key), true
		}
		return ns.announceLoad(swap, c.Record.Key), true
	})
}

// apply puts the claim's result in e, and reports whether that changed anything.
func (c *Claim) apply(e *record.Entry) bool {
	if c.Leased {
		e.Lease = record.Lease{}
		e.WaitsFor = nil
	}
	switch other := e.Value(c.Version); {
	case !c.Leased && !c.Refresh && other != nil && other.ID != c.Replaces && other.TTL > 0:
		return false // of loads that overlap, the first to end is kept
	case c.Result != nil:
		c.putResult(e)
	case c.Failed != nil:
		e.Failure = c.Failed(e.Failure)
	default:
		return c.Leased
	}
	return true
}

func (c *Claim) putResult(e *record.Entry) {
	v := *c.Result
	if c.Refused != nil {
		e.HeldUntil = max(e.HeldUntil, v.End())
		v = *v.Unkept()
	}
	if e.Expires != c.Fence.Expires {
		v.Expire(v.At)
	}
	if c.Refresh {
		e.NoteRefresh(v.ID, c.Leased, clock.Wall())
	}
	e.Put(v)
	e.Failure = record.Failure{}
}
