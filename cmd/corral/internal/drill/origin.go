package drill

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/corral/corral/internal/flushmodel"
)

// An origin is what the loader reads.
type origin interface {
	// connect gets ready for a trial, so that no load pays for opening a connection.
	connect(ctx context.Context) error

	// prime runs the query on every connection, for keys from 0 to below keys, so that no load pays for being the first
	// on its connection. It returns how often it ran the query.
	prime(ctx context.Context, keys int) (int, error)

	// load runs the query once. It returns soon after ctx ends.
	load(ctx context.Context, keys ...int) error

	// bystand runs the query of the origin's other client, which has connections of its own.
	bystand(ctx context.Context) error
}

// A model stands for a database behind a pool: so many queries run at once, and the others queue in order.
type model struct {
	pool     *semaphore.Weighted
	loadTime time.Duration
	query    func(ctx context.Context, work time.Duration) error
}

// newModel returns a model that slows down as it fills if the scenario is Contended. Otherwise a query takes the same
// time however many others run, which is kind to a herd.
func newModel(c *Config) *model {
	m := &model{semaphore.NewWeighted(int64(c.Pool)), c.LoadTime, sleep}
	if c.Scenario.Contended {
		m.query = flushmodel.NewOrigin(c.Cores).Query
	}
	return m
}

func (*model) connect(context.Context) error { return nil }

func (*model) prime(context.Context, int) (int, error) { return 0, nil }

func (m *model) load(ctx context.Context, keys ...int) error {
	if err := m.pool.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.pool.Release(1)
	return m.query(ctx, flushmodel.Work(m.loadTime, len(keys)))
}

func (m *model) bystand(ctx context.Context) error { return m.query(ctx, flushmodel.BystanderWork) }
