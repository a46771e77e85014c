package corral

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/record"
)

var errGoexit = errors.New("corral: the loader called runtime.Goexit")

// A run is one call of a loader, for the flights that claimed their keys together.
type run struct {
	flights      []*flight
	stopRenewing func()

	head    record.Head // as it was before the call
	headErr error       // why that is only what the node remembered

	began int64
	ending
}

// An ending is how a call of a loader ended.
type ending struct {
	ended    int64
	products []product // one for each flight
	err      error     // in place of them all
}

// load is the one way to load. It calls the loader, keeps the leases alive meanwhile, and commits.
func (c *engine) load(flights []*flight, slot *limit.Slot) {
	j, r := flights[0].job, &run{flights: flights, stopRenewing: c.keepLeases(flights)}
	defer r.stopRenewing()
	keys := make([]any, len(flights))
	for i, f := range flights {
		keys[i] = f.key
		c.counts.loads[f.cause].Add(1)
	}
	if c.ledger != nil {
		life := c.opts.TTL + max(c.opts.StaleFor, c.opts.StaleIfError)
		c.ledger.Expect(c.ctx, c.knownTags(flights), life+c.opts.LoadTimeout)
		r.head, r.headErr = c.ledger.Stamp(c.ctx, life)
	}
	ctx, observe := j.ctx, (func(LoadEnd))(nil)
	if start := c.opts.Observer.Load; start != nil {
		ctx, observe = start(ctx, LoadStart{
			Name: c.opts.Name, Keys: len(keys), Cause: flights[0].cause, Background: !j.Urgent(),
		})
	}

	r.began = c.clock.Now()
	r.ending = c.call(ctx, flights, keys, slot)
	took, err := time.Duration(r.ended-r.began), r.err
	c.counts.loadTime.Add(int64(took))
	if err != nil {
		r.products = slices.Repeat([]product{{err: err}}, len(flights))
	}
	for i, p := range r.products {
		if p.err != nil && !errors.Is(p.err, ErrClosed) {
			err = p.err
			c.counts.loadErrors.Add(1)
			c.log.Trouble("corral: a load failed", "key", keys[i], "error", p.err)
		}
	}
	if observe != nil {
		c.mu.Lock()
		callers := slices.Clone(j.callers)
		c.mu.Unlock()
		observe(LoadEnd{Duration: took, Err: err, Callers: callers})
	}
	c.commit(r)
}

// knownTags lists the keys' own tags, but for those of a value that has just been found to stand, which have records.
func (c *engine) knownTags(flights []*flight) (tags []string) {
	defer func() { _ = recover() }() // a panic recurs when the draft is made, and fails the load there
	for _, f := range flights {
		if f.step != loadUnaided && !f.entry.answers() {
			tags = append(tags, c.types.tags(f.key)...)
		}
	}
	return tags
}

// call runs the loader on a goroutine of its own, so that the load ends on time whatever the loader does.
func (c *engine) call(ctx context.Context, flights []*flight, keys []any, slot *limit.Slot) ending {
	frame := c.newFrame(flights, keys, slot)
	defer frame.over.Store(true)
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, frameKey{}, frame), c.opts.LoadTimeout)
	defer cancel()

	ended := make(chan ending, 1)
	go func() {
		end := ending{err: errGoexit}
		defer func() {
			if r := recover(); r != nil {
				end.err = panicError(r, "a load")
				c.log.Trouble("corral: a load panicked", "panic", r, "stack", string(debug.Stack()))
			}
			end.ended = c.clock.Now()
			slot.Release() // only now, even past the deadline: the origin is still at work until the loader returns
			ended <- end
		}()
		end.products, end.err = c.produce(ctx, flights[0].job.loader, keys)
	}()

	select {
	case end := <-ended:
		return end
	case <-ctx.Done():
		err := fmt.Errorf("corral: the load outlasted LoadTimeout (%v): %w", c.opts.LoadTimeout, ctx.Err())
		return ending{ended: c.clock.Now(), err: err}
	case <-c.ctx.Done():
		return ending{ended: c.clock.Now(), err: ErrClosed}
	}
}

// keepLeases renews the flights' leases until stop is called, and owns their claims meanwhile. It has a goroutine of
// its own, so that neither the loader nor a call to some other, slow shard holds it up.
func (c *engine) keepLeases(flights []*flight) (stop func()) {
	if !slices.ContainsFunc(flights, (*flight).hasLease) {
		return func() {}
	}
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(c.opts.LeaseTTL / 3)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-stopping:
			}
			if isClosed(stopping) {
				return
			}
			c.renew(flights)
		}
	}()
	return sync.OnceFunc(func() {
		close(stopping)
		<-stopped
	})
}

func (f *flight) hasLease() bool { return f.claim.Held && f.claim.Leased }

func (c *engine) renew(flights []*flight) {
	var claims []*ledger.Claim
	flights = slices.DeleteFunc(slices.Clone(flights), func(f *flight) bool { return !f.hasLease() })
	for _, f := range flights {
		claims = append(claims, &f.claim)
	}
	c.ledger.Renew(claims)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		if !f.claim.Held {
			f.deletedAt = c.clock.Tick()
		}
	}
}
