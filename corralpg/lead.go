package corralpg

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/stream"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

var (
	errNewEpoch = errors.New("the database has begun a new epoch")
	errSlotGone = errors.New("the server has ended this process's use of the slot")
)

// A term is one process's time as the leader. It has five goroutines, and ends when any of them fails:
//
//   - read (read.go) adds the slot's transactions to the backlog.
//   - beat adds a mark to it at each heartbeat.
//   - publish (publish.go) takes from it, deletes the sources, and moves the progress on.
//   - confirm tells the server how far that has got.
//   - watchURL (epochcheck.go) notices if the URL has come to lead to another server.
type term struct {
	*Feed
	conn    *stream.Conn
	epoch   uint64
	backlog *backlog

	// For publish alone.
	leader    *protocol.Leader
	openAtGap []uint32 // see firstgap.go

	published atomic.Uint64 // the position of the progress in the store
}

// lead follows the database until that fails or the feed is closed. It closes conn.
func (f *Feed) lead(conn *stream.Conn) error {
	t, err := f.beginTerm(conn)
	if errors.Is(err, errSlotGone) {
		err = conn.Failure()
	}
	if err != nil {
		conn.Close()
		return err
	}
	f.state.update(func(s *Stats) {
		s.Leader = true
		s.Err = nil
	})
	f.log.Info("corralpg: this process follows the database")

	workers, ctx := errgroup.WithContext(f.ctx)
	context.AfterFunc(ctx, conn.Interrupt)
	workers.Go(func() error { return t.read(ctx) })
	workers.Go(func() error { return t.beat(ctx) })
	workers.Go(func() error { return t.publish(ctx) })
	workers.Go(func() error { return t.confirm(ctx) })
	workers.Go(func() error { return t.watchURL(ctx) })
	err = workers.Wait()

	f.state.update(func(s *Stats) { s.Leader = false })
	t.end()
	return err
}

func (f *Feed) beginTerm(conn *stream.Conn) (*term, error) {
	// Only now that it is ours does the slot's position stand still.
	found, err := f.db.State(f.ctx)
	if err != nil {
		return nil, err
	}
	t := &term{Feed: f, conn: conn, epoch: found.Epoch, backlog: newBacklog(found.Slot.Confirmed)}
	if err := t.check(found); err != nil {
		return nil, err
	}
	t.published.Store(uint64(found.Slot.Confirmed))
	t.leader, err = f.core.Lead(f.ctx, t.positionOf(found.Slot.Confirmed))
	if err != nil {
		return nil, fmt.Errorf("writing to the group's store: %w", err)
	}
	progress, _ := f.core.Progress()
	f.lastTerm = progress.Term
	f.core.Distrust(0) // an epoch can come back, as when a concurrent DETACH ends

	if err := found.UnboundedWAL(); err != nil { // to refuse would fill the disk for certain
		f.trouble.Trouble("corralpg: the slot has no limit", "error", err)
	}
	return t, nil
}

// end frees the slot before it tells the others to try for it. If either fails, they find out by the silence.
func (t *term) end() {
	_ = t.conn.Confirm(t.publishedLSN())
	t.conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_ = t.leader.Resign(ctx)
}

// check returns why the term cannot go on, or nil.
func (t *term) check(found *database.State) error {
	if err := whyNotFollow(found); err != nil {
		return err
	}
	if found.Epoch != t.epoch {
		return errNewEpoch
	}
	if found.Slot.PID != t.conn.PID {
		return errSlotGone
	}
	t.state.noteSlot(found)
	return nil
}

func (t *term) beat(ctx context.Context) error {
	for {
		m, err := t.mark(ctx)
		if err != nil {
			return err
		}
		t.backlog.addBeat(m)
		if !sleep(ctx, t.heartbeat()) {
			return ctx.Err()
		}

		found, err := t.db.State(ctx)
		if err != nil {
			return err
		}
		if err := t.check(found); err != nil {
			return err
		}
	}
}

func (t *term) mark(ctx context.Context) (mark, error) {
	at := t.core.Now()
	position, err := t.db.Mark(ctx)
	if err == nil && position.Epoch != t.epoch {
		err = errNewEpoch
	}
	return mark{position: position, at: at}, err
}

// confirm never goes past the progress in the store, so that the next leader can go on from there with no gap.
func (t *term) confirm(ctx context.Context) error {
	for sleep(ctx, min(t.heartbeat(), 250*time.Millisecond)) {
		if err := t.conn.Confirm(t.publishedLSN()); err != nil {
			return fmt.Errorf("confirming to the slot: %w", err)
		}
	}
	return ctx.Err()
}

func (t *term) publishedLSN() pglogrepl.LSN { return pglogrepl.LSN(t.published.Load()) }

func (t *term) positionOf(lsn pglogrepl.LSN) record.Position {
	return record.Position{Epoch: t.epoch, Offset: uint64(lsn)}
}
