package drill

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// An origin is what the loader reads.
type origin interface {
	// connect gets ready for a trial, so that no load pays for opening a connection.
	connect(ctx context.Context) error

	// load runs the query once. It returns soon after ctx ends.
	load(ctx context.Context) error
}

// A model stands for a database behind a pool: so many queries run at once, each for the same time, and the others
// queue in order. That is kind to a herd, since a real database also slows down as it fills.
type model struct {
	pool     *semaphore.Weighted
	loadTime time.Duration
}

func newModel(pool int, loadTime time.Duration) *model {
	return &model{semaphore.NewWeighted(int64(pool)), loadTime}
}

func (*model) connect(context.Context) error { return nil }

func (m *model) load(ctx context.Context) error {
	if err := m.pool.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.pool.Release(1)
	return sleep(ctx, m.loadTime)
}
