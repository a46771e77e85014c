package main

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
)

func TestErrorsOfPgx(t *testing.T) {
	pool, err := pgxpool.New(t.Context(), testserver.Postgres(t))
	must(t, err)
	defer pool.Close()
	store := memstore.New()
	open := func(opts corral.Options[string, string]) *corral.Cache[string, string] {
		opts.Store = store
		opts.TTL = time.Minute
		opts.NotFoundTTL = time.Minute
		opts.StoreTimeout = time.Minute
		opts.Logger = slog.New(slog.DiscardHandler)
		c, err := corral.New(opts)
		must(t, err)
		t.Cleanup(func() { must(t, c.Close()) })
		return c
	}

	t.Run("a missing row is not found on every node", func(t *testing.T) {
		queries := 0
		load := func(ctx context.Context, slug string) (title string, err error) {
			queries++
			err = pool.QueryRow(ctx, "SELECT $1::text WHERE false", slug).Scan(&title)
			return title, err
		}
		for range 4 {
			_, err := open(corral.Options[string, string]{Name: "titles"}).Get(t.Context(), "gone", load)
			if !errors.Is(err, pgx.ErrNoRows) || !errors.Is(err, corral.ErrNotFound) || queries != 1 {
				t.Errorf("got %v after %d queries", err, queries)
			}
		}
	})

	t.Run("a batch that fails for a missing row has failed", func(t *testing.T) {
		c := open(corral.Options[string, string]{Name: "batches"})
		_, err := c.GetMany(t.Context(), []string{"a"}, func(context.Context, []string) (map[string]string, error) {
			return nil, pgx.ErrNoRows
		})
		if err == nil || errors.Is(err, pgx.ErrNoRows) {
			t.Errorf("got %v", err)
		}
	})
}
