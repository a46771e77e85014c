package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
)

const (
	sweepEvery = time.Minute
	maxRecheck = 4096 // near copies queued to be confirmed; beyond that, a reader confirms its own when it runs out
	briefWait  = 5 * time.Millisecond
)

// nearCopies is the work of confirming near copies without holding up their readers.
type nearCopies struct {
	due          chan *Copy      // nil without NearTTL
	subscribed   protocol.Signal // notices have begun, and the copies from before may have missed some
	subscribedAt clock.Atomic[clock.Tick]
	stalledUntil clock.Atomic[clock.Time] // when a reader may again wait briefly for the store
}

// maintain is the node's one standing goroutine. It confirms near copies and drops copies that have ended.
func (n *Node) maintain() {
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	for {
		var copies []snapshot
		select {
		case c := <-n.near.due:
			copies = append(copies, snapshot{key: c.stored.key, held: c})
			for range len(n.near.due) {
				c = <-n.near.due
				copies = append(copies, snapshot{key: c.stored.key, held: c})
			}
		case <-n.near.subscribed:
			for _, c := range n.cfg.Table.All() {
				if c.confirmed.Load() < n.near.subscribedAt.Load() {
					copies = append(copies, snapshot{key: c.stored.key, held: c})
				}
			}
		case <-sweep.C:
			n.sweep()
			n.changes.Sweep()
			n.shrinkFlights()
		case <-n.ctx.Done():
			return
		}
		n.look(n.ctx, copies)
	}
}

// shrinkFlights frees the room that a burst of flights has left, since a map never shrinks.
func (n *Node) shrinkFlights() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.flights = maps.Collect(maps.All(n.flights))
	n.group.newest = maps.Collect(maps.All(n.group.newest))
}

func (n *Node) recheckLater(c *Copy) {
	if !c.stored.rechecking.Load() && !c.stored.rechecking.Swap(true) {
		select {
		case n.near.due <- c:
		default:
		}
	}
}

// lookBriefly is look for copies that need a look only because notices may have been lost. They are inside NearTTL, so
// if the store is slow to answer they stand, and are confirmed in the background.
func (n *Node) lookBriefly(ctx context.Context, copies []snapshot) []snapshot {
	if n.clock.Now() >= n.near.stalledUntil.Load() {
		brief, cancel := context.WithTimeout(ctx, briefWait)
		defer cancel()
		seen := n.look(brief, slices.Clone(copies))
		if !errors.Is(brief.Err(), context.DeadlineExceeded) || ctx.Err() != nil {
			return seen
		}
		n.near.stalledUntil.Raise(n.clock.Now().Add(2 * n.cfg.StoreTimeout))
	}
	for i, s := range copies {
		n.recheckLater(s.held)
		copies[i].held = n.asKnownHere(s.held)
	}
	return copies
}

func (n *Node) sweep() {
	now := n.clock.Now()
	for user, c := range n.cfg.Table.All() {
		if n.awaitsWarming(c) {
			continue
		}
		if s := n.asKnownHere(c).state(); s.Status == nil || s.Use(now) == policy.Unusable && now >= s.FailingUntil {
			n.cfg.Table.Update(user, func(current *Copy) *Copy {
				if current == c {
					return nil
				}
				return current
			})
		}
	}
}
