package protocol

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// A Fence is the part of an entry that invalidations and other loads change.
type Fence struct {
	Era              record.Era
	Expires, ValueID uint64
}

// FenceOf returns the fence of e as a version sees it.
func FenceOf(e *record.Entry, version record.Version) Fence {
	return Fence{e.Era, e.Expires, e.ValueID(version)}
}

// A Claim is one load's right to write its result, from [Namespace.Acquire] to [Namespace.Commit].
type Claim struct {
	Record storeclient.Item // the key's record as last seen, or why the last call failed

	Version record.Version
	Token   uint64 // names the load: its lease, and then its value
	Leased  bool   // whether it takes the lease; without it, the load is fenced but keeps nobody out
	Refresh bool   // its result replaces the values of every version, and is announced as a Set is

	Held      bool // the load may commit, as far as is known
	Fence     Fence
	refreshed uint64 // the entry's Refreshed at that fence

	// What Commit writes: a value, or a failure, or with neither just the end of the lease.
	Result  *record.Value
	Failed  func(record.Failure) record.Failure
	Refused error // why the store would not take Result
}

func (c *Claim) holds(e *record.Entry) bool {
	if mutant.Without(mutant.Fence) {
		return true
	}
	return e.Era.Open() && e.Era == c.Fence.Era && (!c.Leased || e.Lease.Token == c.Token)
}

// Invalidated reports whether the entry, as last seen, has been deleted or Set since the claim was made.
func (c Claim) Invalidated() bool {
	e, _ := record.ParseEntry(c.Record.Value)
	return e.Era != c.Fence.Era
}

// Assume makes the claim held by an entry that has been seen, without a write.
func (c *Claim) Assume(e *record.Entry) {
	c.Held, c.Fence, c.refreshed = true, FenceOf(e, c.Version), e.Refreshed
}

// assumeRecord is Assume for the claim's own Record.
func (c *Claim) assumeRecord() {
	e, _ := record.ParseEntry(c.Record.Value)
	c.Assume(&e)
}

// update changes the entries of the claims for which want is true. change returns the write for one, or false for none.
func (ns *Namespace) update(
	claims []Claim, want func(*Claim) bool, change func(c *Claim, current []byte) (store.Swap, bool),
) {
	var wanted []*Claim
	var items []*storeclient.Item
	for i := range claims {
		if c := &claims[i]; want(c) {
			wanted, items = append(wanted, c), append(items, &c.Record)
		}
	}
	ns.client.Update(context.Background(), items, storeclient.Change{
		Swap: func(i int, current []byte) (store.Swap, bool) { return change(wanted[i], current) },
	})
}

// Acquire returns the claims, each held if its entry was still as last seen, whoever had the lease there. One that is
// not held has an error, or the entry that was found instead: of a large one, perhaps only its first bytes. Those that
// come held or with an error are left alone.
func (ns *Namespace) Acquire(wanted []Claim, leaseTTL, loadTimeout time.Duration) []Claim {
	claims, seen := slices.Clone(wanted), map[*Claim][]byte{}
	ns.update(claims, func(c *Claim) bool {
		if !c.Held && c.Record.Err == nil {
			seen[c] = store.Revision(c.Record.Value)
		}
		return !c.Held
	}, func(c *Claim, current []byte) (store.Swap, bool) {
		now, e, again := clock.Wall(), entryOf(current), c.Held
		if c.Held = bytes.Equal(store.Revision(current), seen[c]); !c.Held {
			c.Held = c.Leased && e.Lease.Token == c.Token // an earlier try landed, and its reply was lost
			return store.Swap{}, false
		}
		switch {
		case c.Leased:
			e.Lease, e.WaitsFor = record.Lease{Token: c.Token, TTL: leaseTTL, Holder: Process()}, nil
		case e.HeldUntil < now.Add(loadTimeout):
			e.HeldUntil = now.Add(2 * loadTimeout)
		default:
			return store.Swap{}, false
		}
		swap := entrySwap(&e, now, false)
		if !again { // a later try may find its own lease, and then needs the whole record
			swap.CurrentLimit = record.StartLen
		}
		return swap, true
	})
	for c := range seen {
		if c.Held && c.Record.Partial && c.Record.Err == nil {
			// The lease can still be this claim's, if the store's client sent the swap twice.
			if c.Held = false; c.Leased && record.ParseEntryStart(c.Record.Value).Lease.Token == c.Token {
				ns.releaseLater(heldLease{c.Record.Key, c.Token})
			}
		}
		if c.Held = c.Held && c.Record.Err == nil; c.Held {
			c.assumeRecord()
		}
		ns.releaseIfUnsure(c)
	}
	return claims
}

// releaseIfUnsure arranges to hand back a lease that a failed call may have left in the store, where it would keep the
// fleet waiting once the store is back.
func (ns *Namespace) releaseIfUnsure(c *Claim) {
	if err := c.Record.Err; c.Leased && err != nil && (c.Held || !errors.Is(err, storeclient.ErrRefused)) {
		ns.releaseLater(heldLease{c.Record.Key, c.Token})
	}
}

// HasLease reports whether the claim has a lease to renew.
func (c Claim) HasLease() bool { return c.Held && c.Leased }

// Renew shows waiters that the holder is alive and which leases it waits for, and returns the claims. One whose lease
// is gone is no longer held. A call that fails is left to the next renewal.
func (ns *Namespace) Renew(held []Claim, waitsFor []uint64) []Claim {
	claims := slices.Clone(held)
	ns.update(claims, (*Claim).HasLease, func(c *Claim, current []byte) (store.Swap, bool) {
		e, _ := record.ParseEntry(current)
		if c.Held = c.holds(&e); !c.Held {
			return store.Swap{}, false
		}
		e.Lease.Beat, e.WaitsFor = e.Lease.Beat+1, waitsFor
		return entrySwap(&e, clock.Wall(), true), true
	})
	for i := range claims {
		claims[i].Record.Err = held[i].Record.Err
	}
	return claims
}

// Commit publishes each held claim's result and ends its lease in one swap, unless an invalidation or another holder
// has come between. A claim that comes back held, and with no error, was not shut out.
//
// A value that is too large only beside those of other versions displaces them. If the store refuses a value, a mark
// that it was not kept takes its place, so that waiters go and load for themselves.
func (ns *Namespace) Commit(held []Claim) []Claim {
	claims := slices.Clone(held)
	ns.commit(claims, false, func(c *Claim) bool { return c.Held })
	ns.commit(claims, true, func(c *Claim) bool {
		if !c.Held || c.Result == nil || !errors.Is(c.Record.Err, store.ErrTooLarge) {
			return false
		}
		e, _ := record.ParseEntry(c.Record.Value)
		if e.Displace(c.Version.Name) {
			c.Record.Err = nil
		}
		return c.Record.Err == nil
	})
	ns.commit(claims, false, func(c *Claim) bool {
		if c.Held && c.Result != nil && errors.Is(c.Record.Err, storeclient.ErrRefused) {
			c.Refused, c.Record.Err, c.Result = c.Record.Err, nil, c.Result.Unkept()
		}
		return c.Refused != nil
	})
	for i := range claims {
		if held[i].Held {
			ns.releaseIfUnsure(&claims[i])
		}
	}
	return claims
}

func (ns *Namespace) commit(claims []Claim, displace bool, want func(*Claim) bool) {
	ns.update(claims, want, func(c *Claim, current []byte) (store.Swap, bool) {
		e, _ := record.ParseEntry(current)
		if e.ValueID(c.Version) == c.Token {
			return store.Swap{}, false // an earlier try landed, and its reply was lost
		}
		if c.Held = c.holds(&e); !c.Held || !c.apply(&e) {
			return store.Swap{}, false
		}
		if displace {
			e.Displace(c.Version.Name)
		}
		swap := entrySwap(&e, clock.Wall(), c.Result == nil || len(c.Result.Data) == 0)
		if c.Refresh && c.Result != nil {
			return ns.announce(swap, Delete, c.Record.Key), true
		}
		return ns.announceLoad(swap, c.Record.Key), true
	})
}

// apply puts the claim's result in e, and reports whether that changed anything.
func (c *Claim) apply(e *record.Entry) bool {
	if c.Leased {
		e.Lease, e.WaitsFor = record.Lease{}, nil
	} else if v := e.Value(c.Version); v != nil && v.ID != c.Fence.ValueID && v.TTL > 0 && !c.Refresh {
		return false // of loads that overlap, the first to end is kept
	}
	// A Refresh that has committed during this load may have begun after it, and must not be undone.
	overtaken := e.Refreshed != 0 && e.Refreshed != c.refreshed
	if c.Refresh && c.Result != nil {
		e.NoteRefresh(c.Result.ID, c.Leased)
	}
	switch {
	case c.Result != nil && overtaken:
		return c.Leased || c.Refresh // of two Refreshes either may be the older, so neither value stays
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

// release hands back the leases that are still in the store: it commits a claim with no result for each.
func (ns *Namespace) release(ctx context.Context, leases []heldLease) []Claim {
	claims, items := make([]Claim, len(leases)), make([]*storeclient.Item, len(leases))
	for i, lease := range leases {
		claims[i] = Claim{Record: storeclient.Item{Key: lease.key}, Token: lease.token, Leased: true}
		items[i] = &claims[i].Record
	}
	ns.client.Get(ctx, items...)
	ns.commit(claims, false, func(c *Claim) bool {
		c.assumeRecord()
		return true
	})
	return claims
}
