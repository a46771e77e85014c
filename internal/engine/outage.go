package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/storeclient"
)

// A node that has lost its store hears of no Delete, so it does not go on trusting its copies. A read of a fresh copy
// that is in doubt loads it again. That reload is optional, since every node makes its own: if the node has no room for
// it, or it fails or takes too long, the caller gets the copy, marked as stale.

// maxReloads is how many calls of a loader a node makes at once for nothing but copies that are in doubt.
const maxReloads = 2

// errNoReload reaches no caller.
var errNoReload = errors.New("there is no room for a reload")

// inDoubt reports whether the snapshot has a fresh copy that has gone unconfirmed for too long.
func (n *Node) inDoubt(s *snapshot, now clock.Time) bool {
	if s.item.Err == nil || s.held.state().Use(now) != policy.AsFresh || mutant.Without(mutant.OutageTrust) {
		return false
	}
	since := s.held.confirmed.Load().Time()
	if s.held.loadedAt != 0 {
		since = max(since, s.held.Loaded)
	}
	outage, _ := storeclient.DownFor(s.item.Err)
	return now.Sub(since) >= policy.TrustFor(s.held.delta(), n.cfg.NearTTL, outage)
}

// reloadPatience returns how long reads wait for the reloads of their copies, or 0 if none does. It leaves them the
// time to take those copies before their deadline.
func reloadPatience(ctx context.Context, reads []*read) time.Duration {
	i := slices.IndexFunc(reads, func(r *read) bool { return r.inDoubt })
	if i < 0 {
		return 0
	}
	patience := policy.TrustFor(reads[i].seen.held.delta(), 0, 0)
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, max(time.Until(deadline)*3/4, 1))
	}
	return patience
}

// beginReload counts the batch as a reload, if it has nothing else. It reports false if there is no room for it.
func (n *Node) beginReload(b *batch) (ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.ContainsFunc(b.flights, func(f *flight) bool { return !f.reload }) {
		return true
	}
	if n.batches.reloads >= maxReloads {
		return false
	}
	n.batches.reloads++
	b.reload = true
	return true
}

func (n *Node) endReload(b *batch) {
	if b.reload {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.batches.reloads--
	}
}
