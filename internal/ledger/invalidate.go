package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// Invalidate applies op to the records under keys: entries for Delete and Expire, tags for DeleteTags and ExpireTags,
// and the head for Clear. What fails is owed, and the first error is returned.
func (l *Ledger) Invalidate(ctx context.Context, op Op, keys ...string) (err error) {
	for _, cell := range l.invalidate(ctx, op, keys) {
		if cell.Err != nil {
			l.owe(debt{op: op, key: cell.Key})
			if err == nil {
				err = cell.Err
			}
		}
	}
	return err
}

func (l *Ledger) invalidate(ctx context.Context, op Op, keys []string) []*link.Cell {
	cells := cellsOf(keys)
	switch op {
	case Delete:
		// A tombstone goes over whatever is there. Should it land late, it costs a load and no more.
		l.link.Update(ctx, cells, link.Change{Swap: func(i int, _ []byte) (store.Swap, bool) {
			now := wallNow()
			swap := entrySwap(record.Tombstone(now), now)
			swap.Force, swap.Urgent = true, true
			return l.announce(swap, Delete, keys[i]), true
		}})
	case Expire:
		l.link.Get(ctx, cells...)
		l.expire(ctx, cells)
	case DeleteTags, ExpireTags:
		l.link.Get(ctx, cells...)
		l.editTags(ctx, cells, 0, op)
	case Clear:
		_, cells[0].Err = l.editHead(ctx, 0, Clear)
	default:
		panic(fmt.Sprintf("ledger: %q is no invalidation", op))
	}
	return cells
}

func (l *Ledger) expire(ctx context.Context, cells []*link.Cell) {
	first := make([]*record.Entry, len(cells))
	l.link.Update(ctx, cells, link.Change{Swap: func(i int, current []byte) (store.Swap, bool) {
		now, e := wallNow(), entryOf(current)
		if first[i] == nil || first[i].Era != e.Era {
			first[i] = &record.Entry{Era: e.Era, Expires: e.Expires}
		} else if e.Expires > first[i].Expires {
			return store.Swap{}, false // an Expire landed after this one began, and covers it
		}
		e.Expires++
		e.InvalidatedAt = now
		for j := range e.Values {
			e.Values[j].Expire(max(now, e.Values[j].At))
		}
		swap := entrySwap(&e, now)
		swap.Urgent = true
		return l.announce(swap, Expire, cells[i].Key), true
	}})
}

// crowded is how many conflicts make a Set or a Clear give way to a concurrent one, as if it had come just before.
const crowded = 8

// Set stamps v and makes it the key's only value, in a new era. v takes the Delta of the value it replaces. If Set
// fails, the caller must Delete the key, which also shuts out a write that is still on its way.
func (l *Ledger) Set(ctx context.Context, cell *link.Cell, v *record.Value) error {
	life := time.Duration(v.End() - v.At)
	head, err := l.Stamp(ctx, life)
	if v.Stamp = head.Stamp; err != nil && (len(v.Tags) > 0 || head.Cleared == 0) {
		return err
	}
	if _, err := l.Cover(ctx, v.Tags, v.Stamp, life).Of(v.Tags); err != nil {
		return err
	}
	var rounds int
	var era record.Era
	l.link.Get(ctx, cell)
	l.link.Update(ctx, []*link.Cell{cell}, link.Change{
		Plant: placeholder(false),
		Swap: func(_ int, current []byte) (store.Swap, bool) {
			now, old := wallNow(), entryOf(current)
			if rounds++; old.ValueID(v.Version) == v.ID || rounds > crowded && old.Era != era && old.InvalidatedAt != 0 {
				return store.Swap{}, false
			}
			era = old.Era
			if replaced := old.Value(v.Version); replaced != nil {
				v.Delta = replaced.Delta
			}
			e := record.Entry{Era: record.NewEra(), InvalidatedAt: now, Values: []record.Value{*v}}
			return l.announce(entrySwap(&e, now), Delete, cell.Key), true
		},
	})
	return cell.Err
}

// entryOf returns the entry in raw, or a new one if there is none that can be read, in an open era.
func entryOf(raw []byte) record.Entry {
	e, _ := record.ParseEntry(raw)
	if !e.Era.Open() {
		e.Era = record.NewEra()
	}
	return e
}

func entrySwap(e *record.Entry, now int64) store.Swap {
	return store.Swap{Value: e.Marshal(), TTL: e.Life(now)}
}
