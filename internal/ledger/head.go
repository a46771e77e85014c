package ledger

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	pollEvery = 400 * time.Millisecond
	trustFor  = 950 * time.Millisecond // a head read longer ago may hide a Clear that is a second old
	lingerFor = 5 * time.Second        // polling goes on this long after the node's last read

	// slack is added to the life of the head and of tags, for skew between the clocks that reckon it.
	slack = time.Minute
)

// knownHead is what a ledger remembers of its Head. Nodes put the head back from memory when the store loses it, so
// that the loss of one record, or of the shard that has it, does not empty the cache.
type knownHead struct {
	cleared atomic.Uint64 // the highest mark seen; 0 until one is
	heard   atomic.Int64  // uptime before the last read
	used    atomic.Int64  // about the uptime of the node's last read or write of a value
	inUse   chan struct{} // wakes the poller

	mu   sync.Mutex
	last record.Head
}

// ReadHead returns the head as the store has it: the zero Head if there is none.
func (l *Ledger) ReadHead(ctx context.Context) (record.Head, error) {
	cell := l.readHead(ctx)
	return record.ParseHead(cell.Value), cell.Err
}

func (l *Ledger) readHead(ctx context.Context) *link.Cell {
	cell, began := &link.Cell{Key: l.Head}, l.uptime()
	if l.link.Get(ctx, cell); cell.Err == nil {
		l.learn(record.ParseHead(cell.Value))
		l.head.heard.Store(began)
	}
	return cell
}

func (l *Ledger) learn(h record.Head) {
	l.learnClear(h.Cleared, h.ClearedAt != 0 && l.head.heard.Load() != 0)
	l.head.mu.Lock()
	defer l.head.mu.Unlock()
	if h.Gen != 0 && h.Cleared >= l.head.last.Cleared {
		l.head.last = h
	}
}

// learnClear takes note of a mark. The first that a node learns is no news, unless it knows that a Clear has just made
// it.
func (l *Ledger) learnClear(mark uint64, news bool) {
	if mark <= l.head.cleared.Load() {
		return
	}
	l.head.mu.Lock()
	defer l.head.mu.Unlock()
	known := l.head.cleared.Load()
	if mark <= known {
		return
	}
	// The mark goes first: a copy that is judged by the old one then has a ticket from before the node hears.
	l.head.cleared.Store(mark)
	if (known != 0 || news) && l.cfg.Node != nil {
		l.cfg.Node.Hear(Clear, "", false)
	}
}

func (l *Ledger) rememberedHead() record.Head {
	l.head.mu.Lock()
	defer l.head.mu.Unlock()
	h := l.head.last
	h.Cleared = l.head.cleared.Load()
	return h
}

// Stamp returns the head, to be called just before a load begins, and sees that it lasts for life. With an error it
// returns what the node remembers, which is safe: an older stamp can only kill a value sooner.
func (l *Ledger) Stamp(ctx context.Context, life time.Duration) (record.Head, error) {
	l.use()
	return l.editHead(ctx, life, 0)
}

// editHead reads the head, mends it if it is missing, behind or about to expire, and applies op, if any: a
// Clear, or an invalidation of the tags with those keys.
func (l *Ledger) editHead(ctx context.Context, life time.Duration, op Op, tags ...string) (record.Head, error) {
	cell := l.readHead(ctx)
	first, rounds := record.ParseHead(cell.Value), 0
	l.link.Update(ctx, []*link.Cell{cell}, link.Change{
		Plant: placeholder(op != 0),
		Swap: func(_ int, current []byte) (store.Swap, bool) {
			now, was := wallNow(), record.ParseHead(current)
			h := l.mend(was, now, life)
			if h.Gen != first.Gen {
				first.Gen, first.Count = h.Gen, 0
			}
			// A step that another call took after this one first read the head serves this one as well.
			switch rounds++; {
			case op == Clear && (rounds <= crowded || h.Cleared == first.Cleared):
				h.Cleared, h.ClearedAt = max(h.Cleared+1, uint64(now)), now
				return l.announce(headSwap(h, now, true), Clear, strconv.FormatUint(h.Cleared, 10)), true
			case slices.ContainsFunc(tags, func(tag string) bool { return *h.Group(tag) <= first.Count }):
				advance(&h, now, tags, rounds > crowded)
			}
			return headSwap(h, now, op != 0), h != was
		},
	})
	if cell.Err != nil {
		return l.rememberedHead(), cell.Err
	}
	h := record.ParseHead(cell.Value)
	l.learn(h)
	return h, nil
}

// advance counts an invalidation of tags. In a crowd it marks every group, which serves all the calls in the crowd.
func advance(h *record.Head, now int64, tags []string, crowd bool) {
	h.Count, h.AdvancedAt = h.Count+1, now
	for _, tag := range tags {
		*h.Group(tag) = h.Count
	}
	if crowd {
		for i := range h.Groups {
			h.Groups[i] = h.Count
		}
	}
}

func (l *Ledger) mend(h record.Head, now int64, life time.Duration) record.Head {
	known := l.rememberedHead()
	if h.Gen == 0 {
		h = record.Head{Stamp: record.Stamp{Gen: record.NewID()}, AdvancedAt: known.AdvancedAt, Until: known.Until}
	}
	if h.Cleared < known.Cleared {
		h.Cleared, h.ClearedAt = known.Cleared, known.ClearedAt
	}
	if h.Cleared == 0 {
		// Nobody remembers when the last Clear was, so it may have been just now.
		h.Cleared = uint64(now)
	}
	h.Until = extend(h.Until, now, life)
	return h
}

// extend returns a record's new end if it would not outlive life. It doubles the time, so that few commits need to.
func extend(until, now int64, life time.Duration) int64 {
	if need := int64(life + slack); until < now+need {
		return now + 2*need
	}
	return until
}

func headSwap(h record.Head, now int64, urgent bool) store.Swap {
	return store.Swap{Value: h.Marshal(), TTL: time.Duration(h.Until - now), Urgent: urgent}
}

func placeholder(urgent bool) func() store.Swap {
	return func() store.Swap { return store.Swap{Value: record.Placeholder(), TTL: slack, Urgent: urgent} }
}

// clearedMark returns the mark below which values are dead. It reads the head only if the poller has not. While the
// head cannot be read, the node goes by what it remembers.
func (l *Ledger) clearedMark(ctx context.Context) uint64 {
	now := l.use()
	if heard := l.head.heard.Load(); heard == 0 || now-heard > int64(trustFor) || l.head.cleared.Load() == 0 {
		if l.readHead(ctx).Err == nil && l.head.cleared.Load() == 0 {
			return ^uint64(0) // the head is lost, and with it any record of a Clear
		}
	}
	return l.head.cleared.Load()
}

// use notes that the node has come by a value, and so must hear of a Clear. It returns the uptime.
func (l *Ledger) use() int64 {
	now := l.uptime()
	if used := l.head.used.Load(); used == 0 || now-used > int64(pollEvery) {
		l.head.used.Store(now)
		raise(l.head.inUse)
	}
	return now
}

// pollHead keeps the head fresh, and in the store, while the node is in use.
func (l *Ledger) pollHead() {
	for l.await(l.head.inUse) {
		for l.uptime()-l.head.used.Load() < int64(l.cfg.NearTTL+lingerFor) && l.sleep(pollEvery) {
			_, _ = l.editHead(l.ctx, 0, 0) // the link counts and logs a failure
		}
	}
}
