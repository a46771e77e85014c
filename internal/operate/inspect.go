package operate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/record"
)

// Inspect reports on the keys, and writes nothing. If the Name is found but some keys are not, it returns the report
// along with an error that wraps [ErrNotFound].
func (f *Fleet) Inspect(ctx context.Context, typed []string) (*Report, error) {
	head, err := f.head(ctx)
	if err != nil {
		return nil, err
	}
	texts, keys := f.entries(typed)
	records, err := f.read(ctx, keys)
	if err != nil {
		return nil, err
	}
	report := &Report{Name: f.name}
	var missing []string
	for i, text := range texts {
		key := Key{Key: text, StoreKey: keys[i], Values: []Value{}}
		if err := f.describe(ctx, &key, records[i], head); err != nil {
			return nil, err
		}
		if report.Keys = append(report.Keys, key); !key.Found {
			missing = append(missing, text)
		}
	}
	switch {
	case len(missing) == 0:
		return report, nil
	case len(missing) == len(texts) && head.Gen == 0:
		return nil, f.unknownName()
	}
	return report, f.notFound("key", missing)
}

func (f *Fleet) describe(ctx context.Context, key *Key, raw []byte, head record.Head) error {
	now := time.Now().UnixNano()
	key.Found = inUse(raw, now)
	e, err := record.ParseEntry(raw)
	if err != nil {
		key.Damaged = err.Error()
	}
	if e.InvalidatedAt != 0 {
		key.InvalidatedAgo = new(Duration(now - e.InvalidatedAt))
	}
	if lease := e.Lease; lease.Token != 0 {
		key.Lease = &Lease{Holder: lease.Holder, Renewals: lease.Beat, TTL: Duration(lease.TTL)}
	}
	if run := e.Failure; now < run.End() {
		key.Failures = &Failures{
			Count: run.Count, LastError: run.Text, Ago: Duration(now - run.At), RetryIn: Duration(max(run.RetryAt()-now, 0)),
		}
	}
	cases := make([]ledger.Case, len(e.Values))
	for i := range e.Values {
		cases[i] = ledger.Case{Key: key.StoreKey, Value: &e.Values[i]}
	}
	f.ledger.Judge(ctx, cases)
	for _, c := range cases {
		if c.Err != nil {
			return fmt.Errorf("reading the store: %w", c.Err)
		}
		key.Values = append(key.Values, valueOf(c, head, now))
	}
	return nil
}

func valueOf(c ledger.Case, head record.Head, now int64) Value {
	v := *c.Value
	v.Expire(c.ExpiredAt)
	left := time.Duration(v.FreshUntil() - now)
	if v.ExpiredAt != 0 {
		left = min(left, 0) // as on a node, even if the clock that marked it is ahead
	}
	out := Value{
		Version: v.Version, NotFound: v.NotFound, Bytes: len(v.Data), Data: append([]byte{}, v.Data...),
		Preview: fmt.Sprintf("%.*s", previewLen, v.Data), Tags: append([]string{}, v.Tags...),
		Age: Duration(now - v.At), FreshLeft: Duration(left), Delta: Duration(v.Delta),
		TTL: Duration(v.TTL), StaleFor: Duration(v.StaleFor), StaleIfError: Duration(v.StaleIfError),
	}
	switch {
	case c.Dead:
		out.State, out.FreshLeft = Deleted, 0
	case v.TTL == 0:
		out.State = NotKept
	case left > 0:
		out.State = Fresh
	case -left < v.StaleFor:
		out.State = Stale
	case -left < v.StaleIfError:
		out.State = StaleIfError
	default:
		out.State = Expired
	}
	out.Reason = reasonOf(c, head)
	return out
}

// reasonOf names the invalidation behind a verdict, if there is one. The verdict itself is the ledger's.
func reasonOf(c ledger.Case, head record.Head) string {
	v := c.Value
	tags := make([]record.Tag, len(c.Tags))
	for i, cell := range c.Tags {
		tags[i] = record.ParseTag(cell.Value)
	}
	killer := slices.IndexFunc(tags, func(t record.Tag) bool { return t.Kills(v.Stamp) })
	expirer := slices.IndexFunc(tags, func(t record.Tag) bool { return t.Expires(v.Stamp) })
	switch {
	case killer >= 0 && tags[killer].Gen != v.Stamp.Gen:
		return "the store lost the record of tag " + keytext.String(v.Tags[killer])
	case killer >= 0:
		return "by tag " + keytext.String(v.Tags[killer])
	case c.Dead && head.Gen == 0:
		return "the store lost the cache's head record; an idle node may yet put it back"
	case c.Dead:
		return "the cache was cleared"
	case expirer >= 0:
		return "expired by tag " + keytext.String(v.Tags[expirer])
	case v.ExpiredAt != 0:
		return "expired by key"
	case v.Provisional:
		return "cut short by OriginLag"
	}
	return ""
}
