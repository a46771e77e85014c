package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
)

func TestOverlappingBatchesAndSingleReadsLoadEachKeyOnce(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, began := rig.SlowOrigin(), time.Now()
		var wg sync.WaitGroup
		for i, c := range r.Nodes(6, rig.Options{}) {
			keys := rig.Numbers(10*i, 10*i+50)
			if i%2 == 0 {
				slices.Reverse(keys)
			}
			wg.Go(func() { r.GetMany(c, keys, o) })
			wg.Go(func() { rig.Fetch(r.Context(), c, "45#", o.Load) })
		}
		wg.Wait()
		loaded := slices.Concat(o.Batches...)
		slices.Sort(loaded)
		rig.Equal(r, "keys loaded, and distinct", [2]int{len(loaded), len(slices.Compact(loaded))}, [2]int{100, 100})
		if took := time.Since(began); took > rig.LoadTime+50*ms {
			r.Fatalf("took %v: a batch waited for another before it loaded its own keys", took)
		}
	})
}

func TestGetManyRemembersKeysThatItsLoaderLeftOut(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c, calls := r.Node(rig.Options{}), 0
		for range 2 {
			values, err := c.GetMany(r.Context(), []string{"a", "b", "a"},
				func(_ context.Context, keys []string) (map[string]string, error) {
					calls += len(keys)
					return map[string]string{"a": "A", "unasked": "U"}, nil
				})
			r.OK(err)
			rig.Equal(r, "values", fmt.Sprint(values), "map[a:A]")
		}
		rig.Equal(r, "keys loaded", calls, 2)
		r.WantErr(rig.Fetch(r.Context(), c, "b", (&rig.Origin{}).Load).Err, corral.ErrNotFound)
		r.WantMiss(c, "unasked")
	})
}

func TestGetManyReturnsWhatItHasAlongWithTheError(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c := &rig.Origin{}, r.Node(rig.Options{})
		r.Get(c, o)
		o.Set(0, rig.ErrOrigin)
		values, err := c.GetMany(r.Context(), []string{"j", "k"}, o.LoadMany)
		r.WantErr(err, rig.ErrOrigin)
		rig.Equal(r, "values", fmt.Sprint(values), "map[k:k1]")
	})
}

func TestRefreshesStayBatchedAndDelayNobody(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o, c, keys := rig.SlowOrigin(), r.Node(rig.Options{Strategy: corral.SWR}), rig.Numbers(0, 50)
		r.GetMany(c, keys, o)
		rig.Pass(time.Minute)
		began := time.Now()
		rig.Equal(r, "stale value", r.GetMany(c, keys, o)["7#"], "7#1")
		rig.Equal(r, "wait", time.Since(began), 0)
		rig.Pass(rig.LoadTime)
		rig.Equal(r, "new value", r.GetMany(c, keys, o)["7#"], "7#2")
		r.WantLoads(o, 2)
	})
}

func TestLargeBatchIsLoadedInParts(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		r.GetMany(r.Node(rig.Options{}), rig.Numbers(0, 2100), o)
		rig.Equal(r, "parts", [3]int{len(o.Batches), len(o.Batches[0]), len(o.Batches[1])}, [3]int{2, 2048, 52})
	})
}

func TestBatchErrorThatWrapsNotFoundIsAFailure(t *testing.T) {
	for _, cause := range []error{corral.ErrNotFound, fmt.Errorf("%w: seller: %w", rig.ErrOrigin, corral.ErrNotFound)} {
		rig.Everywhere(t, func(r rig.Rig) {
			c, keys := r.Node(rig.Options{}), rig.Numbers(0, 3)
			_, err := c.GetMany(r.Context(), keys, (&rig.Origin{Err: cause}).LoadMany)
			if err == nil || errors.Is(err, corral.ErrNotFound) ||
				errors.Is(err, rig.ErrOrigin) != errors.Is(cause, rig.ErrOrigin) {
				r.Fatalf("got %v for a loader that failed with %v", err, cause)
			}
			r.GetMany(c, keys, &rig.Origin{})
		})
	}
}
