package operate_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/cmd/corral/internal/operate"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// wantText checks that a report's text has each of the parts, but for those that start with "!", which it must lack.
func (r *rig) wantText(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		bare, unwanted := strings.CutPrefix(part, "!")
		if strings.Contains(text, bare) == unwanted {
			r.Errorf("want %q of\n%s", part, text)
		}
	}
}

func (r *rig) wantOfKey(parts ...string) {
	r.Helper()
	r.wantText(r.text(r.inspect("k")), parts...)
}

func TestInspectSaysThatOriginLagCutAValueShort(t *testing.T) {
	bubble(t, func(r *rig) {
		c := r.node()
		r.must(c.Delete(r.Context(), "k"))
		r.load(c, "k", "v")
		r.wantOfKey("fresh for 700ms more (cut short by OriginLag)")
		time.Sleep(800 * time.Millisecond)
		r.wantOfKey("stale, served while it is refreshed; last fresh 100ms ago (cut short by OriginLag)")
		time.Sleep(loadTime)
		r.wantOfKey("expired, not served")
	})
}

func TestInspectSaysThatAnExpireEndsAValueThatWasCutShort(t *testing.T) {
	bubble(t, func(r *rig) {
		c := r.node(func(o *options) {
			o.StaleFor = 0
			o.StaleIfError = 0
		})
		r.must(c.Delete(r.Context(), "k"))
		r.load(c, "k", "v")
		r.must(c.Expire(r.Context(), "k"))
		r.wantOfKey("expired, not served; last fresh 0s ago (expired by key)")
	})
}

func TestInspectTellsARefreshFromAnInvalidation(t *testing.T) {
	bubble(t, func(r *rig) {
		c := r.node()
		_, err := c.Refresh(r.Context(), "k", func(context.Context, string) (string, error) { return "v", nil })
		r.must(err)
		time.Sleep(2 * time.Second)
		r.wantOfKey("refreshed   2s ago", "!invalidated")

		r.load(r.node(func(o *options) { o.Version = "v2" }), "k", "v")
		time.Sleep(ttl)
		r.load(c, "k", "v")
		time.Sleep(time.Second) // for the load in the background
		r.wantOfKey("!refreshed  ", "!invalidated")

		r.must(c.Expire(r.Context(), "k"))
		time.Sleep(time.Second)
		r.wantOfKey("invalidated 1s ago")

		_, err = c.Refresh(r.Context(), "k", func(context.Context, string) (string, error) { return "v", nil })
		r.must(err)
		time.Sleep(ttl + time.Second)
		r.wantOfKey("refreshed   1m1s ago", "!invalidated")
	})
}

func TestInspectSaysThatALeaseHasLapsed(t *testing.T) {
	bubble(t, func(r *rig) {
		entry := record.Entry{Era: record.NewEra(), Lease: record.NewLease(1, 3*time.Second, "web/7", clock.Wall())}
		r.overwrite("corral:c:k:k", string(entry.Marshal()))
		time.Sleep(4 * time.Second)
		r.wantOfKey("held by web/7, renewed 0 times, silent for ", "; lapsed")

		entry.Lease.Beat = 2 // as release d7a5376 writes it
		r.overwrite("corral:c:k:k", string(entry.Marshal()))
		r.wantOfKey("held by web/7, renewed 2 times; lapses after 3s of silence")
	})
}

// A smallStore refuses records of over 10 kB.
type smallStore struct{ store.Store }

func (s smallStore) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	results := make([]store.Result, len(swaps))
	for i, swap := range swaps {
		if len(swap.Value) > 10_000 {
			results[i].Refused = store.ErrTooLarge
			continue
		}
		one, err := s.Store.Swap(ctx, swaps[i:i+1])
		if err != nil {
			return nil, err
		}
		results[i] = one[0]
	}
	return results, nil
}

func TestInspectSaysThatANodeHoldsAValueAlone(t *testing.T) {
	bubble(t, func(r *rig) {
		r.store = smallStore{r.store}
		c := r.node()
		r.load(c, "k", strings.Repeat("x", 20_000))
		r.wantOfKey("a node that has it holds it alone (it is too large", "!TTL 0s", "!bytes")
		r.must(c.Expire(r.Context(), "k"))
		r.wantOfKey("invalidated", "holds it alone")
	})
}

func TestInspectSaysThatAFailedSourceCutAValueShort(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.shop()
		_, err := s.pages.Get(r.Context(), "q", func(ctx context.Context, _ string) (string, error) {
			_, _ = s.prices.Get(ctx, "2", func(context.Context, string) (string, error) { return "", errors.New("down") })
			return "no price", nil
		})
		r.must(err)
		_, text := r.inspectPage("q")
		r.wantText(text, "fresh for 1s more (cut short because a source failed")
	})
}

func TestInspectSaysThatAValueHasTooManySources(t *testing.T) {
	bubble(t, func(r *rig) {
		s := r.shop()
		var keys []string
		for i := range 4100 {
			keys = append(keys, strconv.Itoa(i))
		}
		_, err := s.pages.Get(r.Context(), "all", func(ctx context.Context, _ string) (string, error) {
			_, err := s.prices.GetMany(ctx, keys, func(context.Context, []string) (map[string]string, error) {
				return nil, nil
			})
			return "list", err
		})
		r.must(err)
		_, text := r.inspectPage("all")
		r.wantText(text, "fresh for 1h0m0s more\n", "source    too many to list")

		r.must(s.products.Delete(r.Context(), "another"))
		value, text := r.inspectPage("all")
		r.wantText(text, "deleted, not served (by some invalidation in the group)")
		if !value.TooManySources || r.stateOn(r.newPages(), "all") != operate.Deleted {
			r.Errorf("a node does not agree with %+v", value)
		}
	})
}
