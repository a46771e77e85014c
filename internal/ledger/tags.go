package ledger

import (
	"context"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// A Cover says, for each tag, when it was last invalidated or why it has no record that a value can rely on.
type Cover map[string]*link.Cell

// Of sums up some of the tags.
func (c Cover) Of(tags []string) (invalidatedAt int64, err error) {
	for _, tag := range tags {
		if c[tag].Err != nil {
			return 0, c[tag].Err
		}
		t := record.ParseTag(c[tag].Value)
		invalidatedAt = max(invalidatedAt, t.DeletedAt, t.ExpiredAt)
	}
	return invalidatedAt, nil
}

// Cover sees to it that the head and the tags have records that outlast life. It comes before the commit of values
// with that stamp, since a value whose tag has no record is dead.
func (l *Ledger) Cover(ctx context.Context, tags []string, stamp record.Stamp, life time.Duration) Cover {
	now := wallNow()
	if h := l.rememberedHead(); extend(h.Until, now, life) != h.Until {
		_, _ = l.editHead(ctx, life, 0) // if this fails, a later poll puts the head back
	}
	cover := make(Cover, len(tags))
	var cells, lacking []*link.Cell
	for _, tag := range tags {
		if cover[tag] == nil {
			cover[tag] = &link.Cell{Key: l.Tag(tag)}
			cells = append(cells, cover[tag])
		}
	}
	l.link.Get(ctx, cells...)
	for _, cell := range cells {
		if t := record.ParseTag(cell.Value); t.Gen != stamp.Gen || extend(t.Until, now, life) != t.Until {
			lacking = append(lacking, cell)
		}
	}
	l.editTags(ctx, lacking, life, 0)
	return cover
}

// Expect gives tags their records before a load is stamped, so that they need not be judged by their groups. A failure
// shows when the load is committed.
func (l *Ledger) Expect(ctx context.Context, tags []string, life time.Duration) {
	if len(tags) > 0 {
		l.Cover(ctx, tags, l.rememberedHead().Stamp, life)
	}
}

// editTags makes and extends tags' records, and applies op, if any. The cells have just been read.
//
// A missing record is made anew as deleted whenever a tag of its group last was. The order matters: a revision is seen,
// then the head is read, then that revision is swapped. Were the head read first, a DeleteTags and an eviction could
// both pass unnoticed before the swap, which would then write a count that lets the deleted values live.
func (l *Ledger) editTags(ctx context.Context, cells []*link.Cell, life time.Duration, op Op) {
	var head, first record.Head
	var invalidated []string
	if op != 0 {
		for _, cell := range cells {
			invalidated = append(invalidated, cell.Key)
		}
	}
	l.link.Update(ctx, cells, link.Change{
		Plant: placeholder(op != 0),
		Before: func() (err error) {
			if head, err = l.editHead(ctx, life, op, invalidated...); first.Gen != head.Gen {
				first = head
			}
			return err
		},
		Swap: func(i int, current []byte) (store.Swap, bool) {
			now, was := wallNow(), record.ParseTag(current)
			t := was
			if t.Gen != head.Gen {
				t = record.Tag{Gen: head.Gen, Deleted: *head.Group(cells[i].Key), DeletedAt: head.AdvancedAt}
			}
			// A count that has reached this call's first one was put there by a call that covers this one.
			switch {
			case op == DeleteTags && t.Deleted < first.Count:
				t.Deleted, t.DeletedAt = head.Count, now
			case op == ExpireTags && t.Expired < first.Count:
				t.Expired, t.ExpiredAt = head.Count, now
			}
			t.Until = extend(t.Until, now, life)
			swap := store.Swap{Value: t.Marshal(), TTL: time.Duration(t.Until - now), Urgent: op != 0}
			if op != 0 {
				// It is written even if unchanged, since whoever made the record anew told nobody.
				return l.announce(swap, op, cells[i].Key), t != was || head == first
			}
			return swap, t != was
		},
	})
}
