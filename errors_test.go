package corral_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store"
)

func TestMissWithoutALoaderIsErrNoLoaderAndStartsNoBackoff(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{})
		for range 3 {
			r.wantErr(fetch(r.Context(), c, "k", nil).err, corral.ErrNoLoader)
			_, err := c.GetMany(r.Context(), []string{"k"}, nil)
			r.wantErr(err, corral.ErrNoLoader)
			_, err = c.Refresh(r.Context(), "k", nil)
			r.wantErr(err, corral.ErrNoLoader)
		}
	})
}

// A tapped store writes down all that it is sent.
type tapped struct {
	store.Store
	sent *logBook
}

func (s tapped) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	for _, swap := range swaps {
		fmt.Fprintf(s.sent, "%s %+v\n", swap.Value, swap)
	}
	return s.Store.Swap(ctx, swaps)
}

func TestTextOfAnErrorStaysOnItsNode(t *testing.T) {
	const secret = "api_key=hunter2"
	errSecret := errors.New("GET https://rates.example/?" + secret + ": origin failed with status 502")
	host, _ := os.Hostname()
	process := fmt.Sprintf("%s/%d", host, os.Getpid())

	for name, load := range map[string]func(inner *cache) loadFunc{
		"an error": func(*cache) loadFunc { return failWith(errSecret) },
		"a panic": func(*cache) loadFunc {
			return func(context.Context, string) (string, error) { panic(secret) }
		},
		"a back-off that is handed on": func(inner *cache) loadFunc {
			return func(ctx context.Context, key string) (string, error) {
				_, _ = inner.Get(ctx, key, failWith(corral.RetryAfter(errSecret, time.Minute)))
				return inner.Get(ctx, key, nil)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFleets(t, func(r rig) {
				var sent logBook
				r.store = tapped{r.store, &sent}
				a, b := r.pair(options{})
				load := load(r.node(options{Name: "inner"}))
				fetch(r.Context(), a, "k", load)
				fetch(r.Context(), a, "k", load)

				_, fromRefresh := a.Refresh(r.Context(), "k", nil)
				for _, err := range []error{fetch(r.Context(), a, "k", nil).err, fromRefresh} {
					r.wantErr(err, corral.ErrBackoff)
					equal(r, "the cause is in "+err.Error(), strings.Contains(err.Error(), secret), true)
				}
				err := fetch(r.Context(), b, "k", nil).err
				r.wantErr(err, corral.ErrBackoff)
				if !strings.HasSuffix(err.Error(), "a load failed in process "+process) {
					r.Fatalf("another node got %q", err)
				}
				equal(r, "secrets sent to the store", sent.count(secret), 0)
				equal(r, "statuses sent to the store", sent.count("status 502"), 0)
				equal(r, "the store knows the process", sent.count("failed in process "+process) > 0, true)
			})
		})
	}
}

func TestBackoffDoesNotGiveAnEarlierFailuresCause(t *testing.T) {
	onFleets(t, func(r rig) {
		a, b := r.pair(options{})
		fetch(r.Context(), a, "k", failWith(errLocked))
		pass(ms)
		fetch(r.Context(), b, "k", failWith(errOrigin))
		err := fetch(r.Context(), a, "k", nil).err
		r.wantErr(err, corral.ErrBackoff)
		equal(r, "the first cause is in "+err.Error(), strings.Contains(err.Error(), errLocked.Error()), false)
	})
}
