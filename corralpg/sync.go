package corralpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// syncRetry is how often a Sync that waits asks itself whether its mark can still be reached.
const syncRetry = 250 * time.Millisecond

// Sync returns nil once no read in this process can get a value from before the commits that preceded the call. Call it
// after a commit, to read your own write. Other processes follow as they do a Delete. It does not cover a change to
// something that the feed cannot follow.
//
// While the feed is down it waits, until ctx ends; so give ctx a deadline. The error then says what is wrong, if that
// is known. Your commit stands all the same, and is served after MaxLag at most. After Close it returns
// [corral.ErrClosed].
//
// It commits one small message to the database's log, which concurrent calls share.
func (f *Feed) Sync(ctx context.Context) error {
	err := f.sync(ctx)
	if err == nil {
		return nil
	}
	if f.ctx.Err() != nil {
		return corral.ErrClosed
	}
	if cause := cmp.Or(f.Stats().Err, f.marks.lastErr()); cause != nil {
		return fmt.Errorf("corralpg: Sync: %w, while the feed is down: %s", err, cause.Error())
	}
	return fmt.Errorf("corralpg: Sync: %w", err)
}

func (f *Feed) sync(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.ctx, cancel)()
	for ctx.Err() == nil && f.ctx.Err() == nil {
		m, err := f.marks.next(ctx)
		if err != nil {
			sleep(ctx, syncRetry)
			continue
		}
		if f.await(ctx, m) {
			return nil
		}
	}
	return cmp.Or(ctx.Err(), f.ctx.Err())
}

// await gives up while the feed is in another epoch than the mark, since it may be the mark's that has ended.
func (f *Feed) await(ctx context.Context, m mark) (reached bool) {
	for {
		attempt, cancel := context.WithTimeout(ctx, syncRetry)
		err := f.core.Await(attempt, m.position, m.at)
		cancel()
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return err == nil
		}
		if progress, _ := f.core.Progress(); progress.Position.Epoch != m.position.Epoch {
			return false
		}
	}
}

// A mark is a position in the log, which every commit before a time is before.
type mark struct {
	position record.Position
	at       clock.Time
}

// A marker makes one mark at a time, for all the calls of Sync that came before it began.
type marker struct {
	db   *database.DB
	core *engine.Feed
	wake protocol.Signal

	mu      sync.Mutex
	waiting *markCall // has not begun
	err     error     // of the last one
}

type markCall struct {
	done chan struct{} // closed once the rest is set
	mark mark
	err  error
}

func newMarker(db *database.DB, core *engine.Feed) *marker {
	return &marker{db: db, core: core, wake: protocol.NewSignal()}
}

func (m *marker) next(ctx context.Context) (mark, error) {
	m.mu.Lock()
	if m.waiting == nil {
		m.waiting = &markCall{done: make(chan struct{})}
		m.wake.Send()
	}
	call := m.waiting
	m.mu.Unlock()

	select {
	case <-call.done:
		return call.mark, call.err
	case <-ctx.Done():
		return mark{}, ctx.Err()
	}
}

func (m *marker) run(ctx context.Context) {
	for {
		select {
		case <-m.wake:
		case <-ctx.Done():
			return
		}
		m.mu.Lock()
		call := m.waiting
		m.waiting = nil
		m.mu.Unlock()

		call.mark.at = m.core.Now()
		call.mark.position, call.err = m.db.MarkForSync(ctx)

		m.mu.Lock()
		m.err = call.err
		m.mu.Unlock()
		close(call.done)
	}
}

func (m *marker) lastErr() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}
