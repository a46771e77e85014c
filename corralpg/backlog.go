package corralpg

import (
	"cmp"
	"context"
	"sync"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/corralpg/internal/changeset"
	"github.com/corral/corral/corralpg/internal/stream"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/protocol"
)

// The bounds of a backlog. A store that cannot keep up is sent wildcards, so the feed loses precision and not time.
const (
	maxValues       = 100_000
	maxTransactions = 100_000 // with more, the slot is not read
	maxBeats        = 64
)

// A backlog is what the leader has read and has yet to publish.
type backlog struct {
	grown protocol.Signal // there may be a batch to take
	taken protocol.Signal

	mu        sync.Mutex
	next      batch
	read      pglogrepl.LSN // every commit before it has been added
	heldUntil pglogrepl.LSN // no batch has an end until read is here
	beats     []mark        // in order, and not yet in a batch
	isAwaited bool          // by a Sync, whose mark no batch's end has covered yet
}

// A batch is what one call of take returns.
type batch struct {
	changes *changeset.Set
	xids    []uint32 // of the transactions that made them
	rows    uint64
	command string // as in stream.Transaction
	isGap   bool

	end  pglogrepl.LSN // or 0 if the progress is to stay
	asOf clock.Time    // as in protocol.Changes
}

func newBacklog(from pglogrepl.LSN) *backlog {
	return &backlog{
		grown: protocol.NewSignal(),
		taken: protocol.NewSignal(),
		next:  batch{changes: changeset.New(maxValues)},
		read:  from,
	}
}

// add waits while the backlog is full.
func (b *backlog) add(ctx context.Context, t *stream.Transaction) error {
	for b.isFull() {
		select {
		case <-b.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	b.change(func() {
		if t.IsGap || !t.Changes.Empty() {
			b.next.xids = append(b.next.xids, t.XID)
		}
		b.next.changes.Add(t.Changes)
		b.next.rows += t.Rows
		b.next.isGap = b.next.isGap || t.IsGap
		b.next.command = cmp.Or(b.next.command, t.Command)
		b.isAwaited = b.isAwaited || t.HasSync
		b.read = max(b.read, t.End)
	})
	return nil
}

func (b *backlog) isFull() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.next.xids) >= maxTransactions
}

// advance notes that there is no other commit before a position.
func (b *backlog) advance(to pglogrepl.LSN) { b.change(func() { b.read = max(b.read, to) }) }

func (b *backlog) holdUntil(position pglogrepl.LSN) { b.change(func() { b.heldUntil = position }) }

func (b *backlog) addBeat(m mark) {
	b.change(func() {
		b.beats = append(b.beats[:min(len(b.beats), maxBeats-1)], m)
	})
}

func (b *backlog) change(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
	if b.hasChanges() || b.hasNews() {
		b.grown.Send()
	}
}

func (b *backlog) hasChanges() bool { return len(b.next.xids) > 0 }

// hasNews reports whether the progress is worth publishing for its own sake.
func (b *backlog) hasNews() bool { return !b.isHeld() && (b.isAwaited || b.hasReachedBeat()) }

func (b *backlog) isHeld() bool { return b.read < b.heldUntil }

func (b *backlog) hasReachedBeat() bool {
	return len(b.beats) > 0 && b.beats[0].position.Offset <= uint64(b.read)
}

// take returns the next batch, if there is one. With onlyNews, it leaves changes that nobody is waiting for.
func (b *backlog) take(onlyNews bool) (_ batch, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.hasNews() && (onlyNews || !b.hasChanges()) {
		return batch{}, false
	}
	taken := b.next
	b.next = batch{changes: changeset.New(maxValues)}
	b.taken.Send()
	if b.isHeld() {
		return taken, true
	}

	taken.end = b.read
	for b.hasReachedBeat() {
		taken.asOf = b.beats[0].at
		b.beats = b.beats[1:]
	}
	b.isAwaited = false
	return taken, true
}
