package corral

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/record"
)

const maxLinkedCallers = 128

// A flight is one node's pursuit of a new value for one key, by loading it or by waiting for the node that does.
type flight struct {
	// Set when it starts.
	job     *job
	started int64 // a tick
	cold    bool  // there was no value to serve

	// Owned by the goroutine that is driving it. The key and its name in the store never change.
	sight
	progress
	claim ledger.Claim

	// Guarded by the engine's mutex.
	loadingSince int64 // a tick from before the look that let it load, or 0
	deletedAt    int64 // a tick after which its result is known to be unwanted, or 0
	expiredAt    int64 // the tick of the last local Expire
	stirred      bool  // its record may have changed since it last looked
	wake         chan struct{}

	done   chan struct{} // closed once answer is set
	answer answer
}

// An answer is how a flight ended.
type answer struct {
	entry  *entry
	err    error
	loaded bool  // by this flight
	landed int64 // when
	ticket int64 // callers whose own ticket is earlier may take it
}

// A job is the flights that one call started. Those of them that come to be loaded together make one call of its
// loader.
type job struct {
	ctx    context.Context // the caller's, without its cancellation
	loader loader
	parent *frame // the load that the caller is inside, if the caller waits
	limit.Request

	callers []context.Context // for the Observer; guarded by the engine's mutex
}

// await reports whether the flight landed before ctx ended or timeout fired.
func (f *flight) await(ctx context.Context, timeout <-chan time.Time) bool {
	if timeout == nil && ctx.Done() == nil {
		<-f.done // much cheaper than a select, for a herd
		return true
	}
	select {
	case <-f.done:
		return true
	case <-ctx.Done():
	case <-timeout:
	}
	return f.landed()
}

func (f *flight) landed() bool { return isClosed(f.done) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// doomed reports whether the flight is loading a value that has since been deleted.
func (f *flight) doomed() bool { return f.loadingSince != 0 && f.deletedAt > f.loadingSince }

// stir has the flight look at the store again, if it is waiting. The caller holds the engine's mutex.
func (f *flight) stir() {
	f.stirred = true
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// joinable returns the flight that a caller should join, or nil to start one. The caller holds c.mu.
//
// A doomed load is not worth waiting for, so one more may start beside it. Only one: a storm of deletes must not become
// a storm of loads.
func (c *engine) joinable(key any) *flight {
	flights := c.flights[key]
	if !c.row.shares || len(flights) == 0 || len(flights) == 1 && flights[0].doomed() {
		return nil
	}
	return flights[len(flights)-1]
}

// isCold reports whether the key is being loaded with nothing to serve meanwhile, so that a caller can join without
// asking the store. If so it names the sight.
func (c *engine) isCold(s *sight) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.joinable(s.key)
	if f == nil || !f.cold || f.deletedAt != 0 || c.slot(s.key, f.Key).Invalidated() > f.started {
		return false
	}
	s.Key = f.Key
	return true
}

// embark joins or starts a flight for each read. A read that has a value to go on with is served.
func (c *engine) embark(ctx context.Context, reads []*read, load loader, now int64) {
	inside := frameOf(ctx)
	// Refreshes are a job of their own, so that callers do not wait for keys that they already have.
	var awaited, background []*flight
	var lastJob *job

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range reads {
		f := c.joinable(r.key)
		r.leads = f == nil
		running := f != nil || c.row.leases && r.entry != nil && r.entry.source != nil && r.entry.source.leased
		waits := r.action == wait || r.action == lead && !running
		switch {
		case c.closed():
			r.fail(ErrClosed)
			continue
		case waits && c.isOwnKey(inside, r.key):
			r.fail(errOwnKey)
			continue
		case f != nil:
		case waits:
			f = c.newFlight(ctx, r, load, &awaited)
			f.job.parent = inside
		default:
			f = c.newFlight(ctx, r, load, &background)
		}
		if r.flight = f; !waits {
			r.serve(now)
			if r.result.Refreshing = r.leads; running {
				c.counts.wentOn.Add(1)
			}
		} else if f.job != lastJob {
			lastJob = f.job
			c.attend(ctx, f.job, inside)
		}
	}
	c.dispatch(awaited, background)
}

// newFlight starts a flight for the read, in the same job as the others of its batch. The caller holds c.mu.
func (c *engine) newFlight(
	ctx context.Context, r *read, load loader, batch *[]*flight,
) *flight {
	f := &flight{started: c.clock.Tick(), cold: r.entry == nil, sight: r.sight, done: make(chan struct{})}
	if len(*batch) > 0 {
		f.job = (*batch)[0].job
	} else {
		f.job = &job{ctx: context.WithoutCancel(ctx), loader: load}
	}
	f.replaces = r.entry
	f.claim = ledger.Claim{Cell: &f.Cell, Version: c.opts.Version, Token: record.NewID()}
	c.flights[f.key] = append(c.flights[f.key], f)
	if c.ledger != nil {
		c.watchers[f.Key] = f
	}
	*batch = append(*batch, f)
	return f
}

// attend notes that a caller waits for some of the job's flights. The caller holds c.mu.
func (c *engine) attend(ctx context.Context, j *job, inside *frame) {
	j.Urge()
	if c.opts.Limiter != nil {
		if slot := inside.slotOf(c.opts.Limiter.slots); slot != nil {
			slot.Lend(&j.Request)
		}
	}
	if c.opts.Observer.Load != nil && len(j.callers) < maxLinkedCallers {
		j.callers = append(j.callers, ctx)
	}
}

// dispatch gives each batch of flights a goroutine to drive it. The caller holds c.mu and has seen that the cache is
// open, or is itself one of the goroutines that Close waits for.
func (c *engine) dispatch(batches ...[]*flight) {
	for _, flights := range batches {
		if len(flights) > 0 {
			c.wg.Go(func() { c.drive(flights) })
		}
	}
}

// land ends a flight. Every flight ends here, once.
func (c *engine) land(f *flight, a answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.landLocked(f, a)
}

func (c *engine) landLocked(f *flight, a answer) {
	rest := c.flights[f.key]
	if i := slices.Index(rest, f); len(rest) > 1 {
		rest = slices.Delete(rest, i, i+1)
		c.flights[f.key] = rest
		if c.ledger != nil {
			c.watchers[f.Key] = rest[len(rest)-1]
		}
	} else {
		delete(c.flights, f.key)
		delete(c.watchers, f.Key)
	}
	f.answer, f.answer.landed = a, c.clock.Now()
	close(f.done)
}
