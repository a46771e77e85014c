//go:build !race

package costtest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/test/internal/connect"
)

// These tests count round trips, and hold them to what would fit the time allowed even if none overlapped.

func TestDeleteOf1000KeysOnASlowLinkTakesFewRoundTrips(t *testing.T) {
	const roundTrip, allowed = 15 * ms, 250 * ms // the default StoreTimeout
	server, keys, o := testserver.Memcached(t), numbered("k", 1000), originOf(200)
	other := newNode(t, connect.Store(t, server.URL()), options{StoreTimeout: patient})
	o.read(t, other, keys)
	node, link := newLinkedNode(t, server, options{StoreTimeout: patient})
	link.Shape(roundTrip, 0)

	began := time.Now()
	err := node.Delete(t.Context(), keys...)
	trips, outages := link.RoundTrips(), node.Stats().Outages
	t.Logf("%v, %d round trips, %d outages, error %v", time.Since(began).Round(ms), trips, outages, err)
	if err != nil || outages > 0 || trips > int(allowed/roundTrip) {
		t.Errorf("want no error, no outage, and %d round trips at most", allowed/roundTrip)
	}
	if loads := o.read(t, other, keys); loads != len(keys) {
		t.Errorf("only %d keys were deleted", loads)
	}
}

func TestBacklogOf10000InvalidationsIsSentOnASlowLink(t *testing.T) {
	const roundTrip, allowed = 20 * ms, 10 * time.Second
	for name, invalidate := range map[string]func(*cache, context.Context, ...string) error{
		"Delete": (*cache).Delete, "Expire": (*cache).Expire,
	} {
		t.Run(name, func(t *testing.T) {
			server, keys, o := testserver.Memcached(t), numbered("k", 10_000), originOf(200)
			other := newNode(t, connect.Store(t, server.URL()), options{StoreTimeout: patient})
			o.read(t, other, keys)
			o.read(t, other, []string{"bystander"})
			node, link := newLinkedNode(t, server, options{})
			link.Shape(roundTrip, 0)

			server.Freeze()
			for !node.Stats().StoreDown {
				_, _ = node.Peek(t.Context(), "k")
			}
			for batch := range slices.Chunk(keys, 1000) {
				if invalidate(node, t.Context(), batch...) == nil {
					t.Fatal("an invalidation succeeded during the outage")
				}
			}
			before, tripsBefore := node.Stats(), link.RoundTrips()
			if before.OwedInvalidations != len(keys) {
				t.Fatalf("%d invalidations wait to be retried", before.OwedInvalidations)
			}
			server.Thaw()
			began := time.Now()
			for node.Stats().OwedInvalidations > 0 && time.Since(began) < 3*allowed {
				time.Sleep(5 * ms)
			}

			after, trips := node.Stats(), link.RoundTrips()-tripsBefore
			t.Logf("after %v: %d left, %d round trips, %d more outages",
				time.Since(began).Round(ms), after.OwedInvalidations, trips, after.Outages-before.Outages)
			if after.OwedInvalidations > 0 || after.Outages > before.Outages || trips > int(allowed/roundTrip) {
				t.Errorf("want none left, no more outages, and %d round trips at most", allowed/roundTrip)
			}
			if loads := o.read(t, other, append(keys, "bystander")); loads != len(keys) {
				t.Errorf("%d keys were invalidated, want %d", loads, len(keys))
			}
		})
	}
}
