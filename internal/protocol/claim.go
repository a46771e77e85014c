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

// A Fence is the part of an entry that invalidations change, and loads do not.
type Fence struct {
	Era           record.Era
	Expires       uint64
	Refreshed     uint64 // release d7a5376 leaves the era alone in a Refresh
	InvalidatedAt clock.Unix
}

// FenceOf returns the fence of e.
func FenceOf(e *record.Entry) Fence { return Fence{e.Era, e.Expires, e.Refreshed, e.InvalidatedAt} }

// A Claim is one load's right to write its result, from [Namespace.Acquire] to [Namespace.Commit].
type Claim struct {
	Record storeclient.Item // the key's record as last seen, or why the last call failed

	Version record.Version
	Token   uint64 // names the load: its lease, and then its value
	Leased  bool   // whether it takes the lease; without it, the load is fenced but keeps nobody out
	Refresh bool   // its result replaces the values of every version, as a Set does

	Held     bool // the load may commit, as far as is known
	Fence    Fence
	Replaces uint64 // the ID of the value that the entry had at that fence, or 0

	// What Commit writes: a value, or a failure, or with neither just the end of the lease.
	Result *record.Value
	Failed func(record.Failure) record.Failure

	// Refused is why the store cannot have Result. Commit then writes a stand-in for it, so that waiters go and load
	// for themselves, and keeps the record for as long as the node may hold the value.
	Refused error
}

func (c *Claim) holds(e *record.Entry) bool {
	if mutant.Without(mutant.Fence) {
		return true
	}
	sameEra := e.Era.Open() && e.Era == c.Fence.Era && e.Refreshed == c.Fence.Refreshed
	return sameEra && (!c.Leased || e.Lease.Token == c.Token)
}

// Assume makes the claim held by an entry that has been seen, without a write.
func (c *Claim) Assume(e *record.Entry) {
	c.Held = true
	c.Fence = FenceOf(e)
	c.Replaces = e.ValueID(c.Version)
}

// entry returns the key's entry as last seen.
func (c *Claim) entry() *record.Entry {
	e, _ := record.ParseEntry(c.Record.Value)
	return &e
}

// HasLease reports whether the claim has a lease to renew.
func (c Claim) HasLease() bool { return c.Held && c.Leased }

// update changes the entries of the claims that want accepts. change returns the write for one, or false for none.
func (ns *Namespace) update(
	claims []Claim, want func(*Claim) bool, change func(c *Claim, current []byte) (store.Swap, bool),
) {
	var wanted []*Claim
	var items []*storeclient.Item
	for i := range claims {
		if want(&claims[i]) {
			wanted = append(wanted, &claims[i])
			items = append(items, &claims[i].Record)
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
	if !ns.HasStore() {
		return wanted
	}
	claims := slices.Clone(wanted)
	seen := map[*Claim][]byte{} // the revision that each was made for
	for i := range claims {
		if c := &claims[i]; !c.Held && c.Record.Err == nil {
			seen[c] = store.Revision(c.Record.Value)
			ns.noteWrites([]*storeclient.Item{&c.Record})
		}
	}
	ns.update(claims, func(c *Claim) bool { return !c.Held }, func(c *Claim, current []byte) (store.Swap, bool) {
		e := entryOf(current)
		if !bytes.Equal(store.Revision(current), seen[c]) {
			c.Held = c.Leased && e.Lease.Token == c.Token // an earlier try landed, and its reply was lost
			return store.Swap{}, false
		}
		firstTry := !c.Held
		c.Held = true
		if !c.take(&e, leaseTTL, loadTimeout) {
			return store.Swap{}, false
		}
		swap := entrySwap(&e, false)
		if firstTry { // a later try may find its own lease, and then needs the whole record
			swap.CurrentLimit = record.StartLen
		}
		return swap, true
	})
	for c := range seen {
		ns.settleClaim(c)
	}
	return claims
}

// take puts the claim's lease in e, or else sees that e will outlast the load. It reports whether that changed e.
func (c *Claim) take(e *record.Entry, leaseTTL, loadTimeout time.Duration) bool {
	now := clock.Wall()
	switch {
	case c.Leased:
		e.Lease = record.NewLease(c.Token, leaseTTL, Process(), now)
		e.WaitsFor = nil
	case e.HeldUntil < now.Add(loadTimeout):
		e.HeldUntil = now.Add(2 * loadTimeout)
	default:
		return false
	}
	return true
}

// settleClaim decides whether a claim is held, once its swap has been answered.
func (ns *Namespace) settleClaim(c *Claim) {
	c.Held = c.Held && c.Record.Err == nil && !c.Record.Partial
	if c.Held {
		c.Assume(c.entry())
	}
	// The lease can be this claim's after a conflict too, if the store's client sent the swap twice.
	if c.Record.Partial && c.Leased && record.ParseEntryStart(c.Record.Value).Lease.Token == c.Token {
		ns.releaseLater(heldLease{c.Record.Key, c.Token})
	}
	ns.releaseIfUnsure(c)
}

// releaseIfUnsure arranges to hand back a lease that a failed call may have left in the store, where it would keep the
// fleet waiting once the store is back.
func (ns *Namespace) releaseIfUnsure(c *Claim) {
	if err := c.Record.Err; c.Leased && err != nil && (c.Held || !errors.Is(err, storeclient.ErrRefused)) {
		ns.releaseLater(heldLease{c.Record.Key, c.Token})
	}
}

// Renew shows waiters that the holder is alive and which leases it waits for, and returns the claims. One whose lease
// is gone is no longer held. A call that fails is left to the next renewal.
func (ns *Namespace) Renew(held []Claim, waitsFor []uint64) []Claim {
	claims := slices.Clone(held)
	ns.update(claims, (*Claim).HasLease, func(c *Claim, _ []byte) (store.Swap, bool) {
		e := c.entry()
		c.Held = c.holds(e)
		if !c.Held {
			return store.Swap{}, false
		}
		e.Lease.Renew(clock.Wall())
		e.WaitsFor = waitsFor
		return entrySwap(e, true), true
	})
	for i := range claims {
		claims[i].Record.Err = held[i].Record.Err
	}
	return claims
}

// release hands back the leases that are still in the store: it commits a claim with no result for each.
func (ns *Namespace) release(ctx context.Context, leases []heldLease) []Claim {
	claims := make([]Claim, len(leases))
	items := make([]*storeclient.Item, len(leases))
	for i, lease := range leases {
		claims[i] = Claim{Record: storeclient.Item{Key: lease.key}, Token: lease.token, Leased: true}
		items[i] = &claims[i].Record
	}
	ns.client.Get(ctx, items...)
	ns.commit(claims, false, func(c *Claim) bool {
		c.Assume(c.entry())
		return true
	})
	return claims
}
