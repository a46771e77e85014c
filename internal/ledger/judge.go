package ledger

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
)

// A Case is a stored value to be checked against the invalidations that its own record does not show: those of its
// tags, a Clear, and any that this node owes.
type Case struct {
	Key   string
	Value *record.Value // nil skips the case
	Tags  []link.Cell   // the records of Value.Tags, if they were read along with it

	// The verdict.
	Dead      bool
	ExpiredAt int64 // when it was made stale, or 0
	Err       error // a tag could not be read
}

// Judge fills in the verdicts. It costs no store call for values without tags while the node is in steady use.
func (l *Ledger) Judge(ctx context.Context, cases []Case) {
	var unread []*link.Cell
	values := false
	for i := range cases {
		c := &cases[i]
		if c.Value == nil {
			continue
		}
		values = true
		if c.Tags == nil && len(c.Value.Tags) > 0 {
			c.Tags = make([]link.Cell, len(c.Value.Tags))
			for j, tag := range c.Value.Tags {
				c.Tags[j].Key = l.Tag(tag)
				unread = append(unread, &c.Tags[j])
			}
		}
	}
	if !values {
		return
	}
	l.link.Get(ctx, unread...)
	cleared := l.clearedMark(ctx)
	for i := range cases {
		if c := &cases[i]; c.Value != nil {
			l.judge(c, cleared)
			if err := ctx.Err(); err != nil {
				c.Err = err // the head may have gone unread
			}
		}
	}
}

func (l *Ledger) judge(c *Case, cleared uint64) {
	stamp := c.Value.Stamp
	l.learnClear(stamp.Cleared, false)
	c.Dead = stamp.Cleared < cleared
	for _, cell := range c.Tags {
		switch t := record.ParseTag(cell.Value); {
		case cell.Err != nil:
			c.Err = cell.Err
		case t.Kills(stamp):
			c.Dead = true
		case t.Expires(stamp):
			c.expire(t.ExpiredAt)
		}
	}
	l.debts.judge(c)
	if c.Dead {
		c.Err = nil
	}
}

func (c *Case) expire(at int64) {
	if at = max(at, c.Value.At); c.ExpiredAt == 0 || at < c.ExpiredAt {
		c.ExpiredAt = at
	}
}

// Unmoved reports whether there has been no Clear since stamp was taken, nor an invalidation in the tags' groups.
// It judges a value whose tags have no records. A head that cannot be read counts as unmoved.
func (l *Ledger) Unmoved(ctx context.Context, stamp record.Stamp, tagKeys []string) bool {
	if len(tagKeys) > 0 {
		h, err := l.ReadHead(ctx)
		moved := func(tag string) bool { return h.Gen != stamp.Gen || *h.Group(tag) > stamp.Count }
		if err == nil && slices.ContainsFunc(tagKeys, moved) {
			return false
		}
	}
	l.clearedMark(ctx)
	return stamp.Cleared >= l.head.cleared.Load()
}
