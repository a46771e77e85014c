package faulttest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
)

// skewed is the store as a node sees it whose clock is ahead. The nodes of a test share a clock, so the times that
// one writes are moved forward, and those that it reads are moved back.
type skewed struct {
	store.Store
	ahead time.Duration
}

func (s skewed) Get(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := s.Store.Get(ctx, keys)
	for i := range values {
		values[i] = shift(keys[i], values[i], -s.ahead)
	}
	return values, err
}

// GetPrefixes lets a node do what it does on Redis. Only whole records can have their times moved.
func (s skewed) GetPrefixes(ctx context.Context, keys []string, _ []int) ([][]byte, error) {
	return s.Get(ctx, keys)
}

func (s skewed) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	swaps = slices.Clone(swaps)
	for i, swap := range swaps {
		swaps[i].Value = shift(swap.Key, swap.Value, s.ahead)
		swaps[i].Unchanged, swaps[i].CurrentLimit = store.Span{}, 0
	}
	results, err := s.Store.Swap(ctx, swaps)
	for i := range results {
		results[i].Current = shift(swaps[i].Key, results[i].Current, -s.ahead)
	}
	return results, err
}

func move[T ~int64 | uint64](by time.Duration, times ...*T) {
	for _, t := range times {
		if *t != 0 {
			*t += T(by)
		}
	}
}

// shift moves every wall-clock time in a record, and keeps its revision.
func shift(key string, raw []byte, by time.Duration) (shifted []byte) {
	e, _ := record.ParseEntry(raw)
	switch h, t := record.ParseHead(raw), record.ParseTag(raw); {
	case key == names.Head && h.Gen != 0:
		move(by, &h.ClearedAt, &h.AdvancedAt, &h.Until)
		move(by, &h.Cleared)
		shifted = h.Marshal()
	case strings.HasPrefix(key, names.Tag("")) && t.Gen != 0:
		move(by, &t.DeletedAt, &t.ExpiredAt, &t.Until)
		shifted = t.Marshal()
	case e.Era != 0:
		if e.Lease.Token != 0 {
			renewals := e.Lease.Renewals()
			e.Lease.Beat = record.NewLease(0, 0, "", e.Lease.RenewedAt().Add(by)).Beat + renewals
		}
		move(by, &e.InvalidatedAt, &e.HeldUntil, &e.Failure.At)
		for i := range e.Values {
			move(by, &e.Values[i].At, &e.Values[i].ExpiredAt)
			move(by, &e.Values[i].Stamp.Cleared)
		}
		shifted = e.Marshal()
	default:
		return raw
	}
	copy(shifted, store.Revision(raw))
	return shifted
}

// skewedFleet has each node's clock 4 s ahead of the last one's, which is more than LeaseTTL.
func skewedFleet(t *testing.T, connect func() store.Store, opts options) *fleet {
	ahead := -16 * time.Second
	return newFleet(t, func() store.Store {
		ahead += 4 * time.Second
		return skewed{connect(), ahead}
	}, opts)
}

func TestSkewedClocksBreakNeitherLeasesNorInvalidations(t *testing.T) {
	t.Parallel()
	f := skewedFleet(t, onRedis(t, testserver.Redis(t).Client), options{
		TTL: time.Hour, Adapt: func(_ int, _ row, p *corral.Policy) { p.Tags = []string{"all"} },
		OriginLag: noLag,
	})
	f.behave(3500*ms, false) // longer than LeaseTTL
	tr := f.newTraffic().lasting(hot, time.Second)
	loads := f.used().loads
	t.Logf("%d loads; %v", loads, tr)
	if tr.wantNoErrors(); loads != 1 {
		t.Errorf("%d loads of a cold key", loads)
	}

	f.behave(20*ms, false)
	ctx := t.Context()
	for _, c := range []*corral.Cache[int, row]{f.nodes[nodes-1], f.nodes[0]} {
		for name, invalidate := range map[string]func() error{
			"Delete":     func() error { return c.Delete(ctx, 0) },
			"DeleteTags": func() error { return c.DeleteTags(ctx, "all") },
			"Expire":     func() error { return c.Expire(ctx, 0) },
			"ExpireTags": func() error { return c.ExpireTags(ctx, "all") },
		} {
			tr = f.newTraffic()
			tr.floor.Store(int64(f.write()))
			must(t, invalidate())
			tr.lasting(hot, 100*ms).wantNoErrors()
			if loads := f.used().loads; loads != 1 {
				t.Errorf("%d loads after %s", loads, name)
			}
		}
		version := f.write()
		must(t, c.Clear(ctx))
		for _, other := range f.nodes {
			testserver.Await(t, "a Clear to arrive", func() bool {
				r, _ := other.Get(ctx, 0, f.load)
				return r.Version == version
			})
		}
		f.used()
	}
}

func TestSkewedClocksDoNotBreakTheBackoff(t *testing.T) {
	t.Parallel()
	f := skewedFleet(t, onRedis(t, testserver.Redis(t).Client), options{TTL: time.Hour})
	failFor3s(f).wantNoErrors(errOrigin, corral.ErrBackoff)
}
