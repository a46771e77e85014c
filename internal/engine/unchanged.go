package engine

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
)

// This file lets httpcache stream a response to other clients while its loader is still running.

// Inputs returns the tags that the loader of ctx has given with [Tag] so far, and whether it has named a source.
func Inputs(ctx context.Context) (tags []string, hasSources bool) {
	l := loaderOf(ctx)
	if l == nil {
		return nil, false
	}
	l.inputs.mu.Lock()
	defer l.inputs.mu.Unlock()
	return slices.Clone(l.inputs.soFar.tags), len(l.inputs.soFar.shared.since)+len(l.inputs.soFar.perKey) > 0
}

// Unchanged reports whether what the loader of loadCtx has made so far may go to a caller who began before this call,
// if it has these tags: its key, its tags and its sources so far have been neither deleted nor expired since it began.
// It reports false once the load has ended, and if the store cannot tell. While the store is unreachable it goes by
// what this process has invalidated, as reads do. The loader must be one of a single key.
func Unchanged(ctx, loadCtx context.Context, tags []string) bool {
	l := loaderOf(loadCtx)
	if l == nil || KeepsNothing(loadCtx) || l.batch.callerOnly.Load() {
		return false
	}
	n := l.node
	kl := l.batch.all[0]
	v, known, confirmed := l.valueSoFar(append(n.cfg.Types.Tags(l.keys[0]), tags...))
	watch := n.newWatch(v, n.names.Dependencies(v), nil)
	watch.Key = kl.flight.watch.Key
	cases := []protocol.Case{{Key: kl.flight.key.name, Value: v, Watch: watch, Since: kl.since, LoadedAt: kl.since}}
	reading := n.ns.BeginReading()
	trust := n.newFeedTrust(v.Feed, n.clock.Offset())
	trust.vouch(reading.FeedUntil)
	known = known && policy.State{TrustedUntil: trust.end()}.TrustedAt(n.clock.Now())
	item := storeclient.Item{Key: kl.flight.key.name}
	if n.ns.HasStore() {
		n.ns.Read(ctx, &item)
	}
	if item.Err != nil || !n.ns.HasStore() {
		n.watchFeed(watch, v)
		return known && !n.cfg.RequireStore && n.ns.Judge(&cases[0], nil).Stands() && ctx.Err() == nil
	}
	rec, _ := record.ParseEntry(item.Value)
	cases[0].Unstored = &protocol.Unstored{Was: kl.claim.Fence, Now: protocol.FenceOf(&rec)}
	n.ns.Gather(ctx, &reading, cases)
	return known && confirmed && !kl.local && n.ns.Judge(&cases[0], &reading).Stands()
}

// valueSoFar describes the value that the loader would have if it returned now. known says that this lists all that it
// depends on, and confirmed that the store has vouched for its sources.
func (l *runningLoader) valueSoFar(tags []string) (v *record.Value, known, confirmed bool) {
	l.inputs.mu.Lock()
	defer l.inputs.mu.Unlock()
	in := &l.inputs.soFar
	v = &record.Value{Stamp: l.batch.head.Stamp, Tags: append(tags, in.tags...)}
	v.Feed = in.shared.feed
	v.Sources = in.listSources(&in.shared, v.Stamp, nil)
	return v, !l.inputs.taken && !in.shared.tooMany() && len(in.perKey) == 0, !in.shared.unconfirmed && !in.shared.dead
}
