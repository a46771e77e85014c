package corral

import (
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/tally"
)

// Stats holds a node's counts since New. Each key of a batch counts as one. Later releases may add fields.
type Stats struct {
	// Reads counts Get, Fetch and GetMany, but not Peek. ReadsBy splits it, and has every outcome.
	Reads   uint64
	ReadsBy map[Outcome]uint64

	// Loads counts the keys that this node's loaders were asked for. LoadsBy splits it, and has every cause.
	Loads   uint64
	LoadsBy map[Cause]uint64

	LoadErrors     uint64 // loads that failed
	LoadsSaved     uint64 // reads that would have loaded, but shared a load or went on while one ran
	LoadsShed      uint64 // loads not made because the Limiter's queue was full
	RefusedCommits uint64 // results dropped because the key was invalidated, or the lease lost, during the load
	NotKept        uint64 // results dropped because of their Policy, their size or a full store
	Backoffs       uint64 // reads that did not load because the fleet was backing off
	Undecodable    uint64 // damaged or foreign entries met in the store
	StoreErrors    uint64 // store calls that failed or timed out, and writes that were refused
	Outages        uint64 // times that a server of the store was given up on

	LoadTime time.Duration // spent in loaders
	WaitTime time.Duration // spent by readers waiting for loads

	StoreDown         bool // some server of the store is given up on now
	OwedInvalidations int  // invalidations that failed and are being retried
	Entries           int  // about how many keys this node holds
}

type counts struct {
	reads tally.Tally // by Outcome
	loads [causes]atomic.Uint64

	wentOn atomic.Uint64 // reads that were due to load, and were served because a load was running

	loadErrors, loadsShed, refusedCommits, notKept atomic.Uint64
	backoffs, undecodable, storeErrors, outages    atomic.Uint64
	loadTime, waitTime                             atomic.Int64
}

var _ [tally.Kinds - outcomes]struct{} // does not compile if the outcomes outgrow a Tally

func (c *engine) stats() Stats {
	n := c.counts
	s := Stats{
		ReadsBy:        make(map[Outcome]uint64, outcomes),
		LoadsBy:        make(map[Cause]uint64, causes),
		LoadErrors:     n.loadErrors.Load(),
		LoadsShed:      n.loadsShed.Load(),
		RefusedCommits: n.refusedCommits.Load(),
		NotKept:        n.notKept.Load(),
		Backoffs:       n.backoffs.Load(),
		Undecodable:    n.undecodable.Load(),
		StoreErrors:    n.storeErrors.Load(),
		Outages:        n.outages.Load(),
		LoadTime:       time.Duration(n.loadTime.Load()),
		WaitTime:       time.Duration(n.waitTime.Load()),
		Entries:        c.table.len(),
	}
	for o := range Outcome(outcomes) {
		s.ReadsBy[o] = n.reads.Sum(uint8(o))
		s.Reads += s.ReadsBy[o]
	}
	s.LoadsSaved = s.ReadsBy[Shared] + n.wentOn.Load()
	for cause := range Cause(causes) {
		s.LoadsBy[cause] = n.loads[cause].Load()
		s.Loads += s.LoadsBy[cause]
	}
	if c.ledger != nil {
		s.StoreDown, s.OwedInvalidations = c.ledger.Down(), c.ledger.Owed()
	}
	return s
}
