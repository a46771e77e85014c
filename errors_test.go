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
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store"
)

func TestMissWithoutALoaderIsErrNoLoaderAndStartsNoBackoff(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{})
		for range 3 {
			r.WantErr(rig.Fetch(r.Context(), c, "k", nil).Err, corral.ErrNoLoader)
			_, err := c.GetMany(r.Context(), []string{"k"}, nil)
			r.WantErr(err, corral.ErrNoLoader)
			_, err = c.Refresh(r.Context(), "k", nil)
			r.WantErr(err, corral.ErrNoLoader)
		}
	})
}

// A tapped store writes down all that it is sent.
type tapped struct {
	store.Store
	sent *rig.LogBook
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

	for name, load := range map[string]func(inner *rig.Cache) rig.LoadFunc{
		"an error": func(*rig.Cache) rig.LoadFunc { return failWith(errSecret) },
		"a panic": func(*rig.Cache) rig.LoadFunc {
			return func(context.Context, string) (string, error) { panic(secret) }
		},
		"a back-off that is handed on": func(inner *rig.Cache) rig.LoadFunc {
			return func(ctx context.Context, key string) (string, error) {
				_, _ = inner.Get(ctx, key, failWith(corral.RetryAfter(errSecret, time.Minute)))
				return inner.Get(ctx, key, nil)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				var sent rig.LogBook
				r.Store = tapped{r.Store, &sent}
				a, b := r.Pair(rig.Options{})
				load := load(r.Node(rig.Options{Name: "inner"}))
				rig.Fetch(r.Context(), a, "k", load)
				rig.Fetch(r.Context(), a, "k", load)

				_, fromRefresh := a.Refresh(r.Context(), "k", nil)
				for _, err := range []error{rig.Fetch(r.Context(), a, "k", nil).Err, fromRefresh} {
					r.WantErr(err, corral.ErrBackoff)
					rig.Equal(r, "the cause is in "+err.Error(), strings.Contains(err.Error(), secret), true)
				}
				err := rig.Fetch(r.Context(), b, "k", nil).Err
				r.WantErr(err, corral.ErrBackoff)
				if !strings.HasSuffix(err.Error(), "a load failed in process "+process) {
					r.Fatalf("another node got %q", err)
				}
				rig.Equal(r, "secrets sent to the store", sent.Count(secret), 0)
				rig.Equal(r, "statuses sent to the store", sent.Count("status 502"), 0)
				rig.Equal(r, "the store knows the process", sent.Count("failed in process "+process) > 0, true)
			})
		})
	}
}

func TestBackoffDoesNotGiveAnEarlierFailuresCause(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		a, b := r.Pair(rig.Options{})
		rig.Fetch(r.Context(), a, "k", failWith(errLocked))
		rig.Pass(ms)
		rig.Fetch(r.Context(), b, "k", failWith(rig.ErrOrigin))
		err := rig.Fetch(r.Context(), a, "k", nil).Err
		r.WantErr(err, corral.ErrBackoff)
		rig.Equal(r, "the first cause is in "+err.Error(), strings.Contains(err.Error(), errLocked.Error()), false)
	})
}
