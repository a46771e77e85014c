package corral

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/internal/record"
)

// A draft is a value on its way into the cache, with the record that describes it.
type draft struct {
	value boxed
	size  int
	record.Value
}

// newDraft applies the policy to a value and, with a store, takes it through the codec and back.
func (c *engine) newDraft(key any, value boxed) (*draft, error) {
	p := c.types.adapt(key, value, Policy{
		TTL: c.opts.TTL, StaleFor: c.opts.StaleFor, StaleIfError: c.opts.StaleIfError, Tags: c.types.tags(key),
	})
	d := &draft{value: value, Value: c.describe(p)}
	if c.ledger == nil {
		d.size = c.types.size(key, value, 0)
		return d, nil
	}
	var err error
	if d.Data, err = c.types.marshal(value); err != nil {
		return nil, fmt.Errorf("corral: encoding a value: %w", err)
	}
	if err = c.decode(key, d); err != nil {
		return nil, fmt.Errorf("corral: decoding a value that was just encoded: %w", err)
	}
	if d.TTL == 0 && d.KeepFor == 0 {
		d.Data = nil
	}
	return d, nil
}

func (c *engine) notFoundDraft(key any) *draft {
	d := &draft{Value: c.describe(Policy{TTL: c.opts.NotFoundTTL, Tags: c.types.tags(key)})}
	d.NotFound = true
	return d
}

func (c *engine) describe(p Policy) record.Value {
	clamp := func(d time.Duration) time.Duration { return min(max(d, 0), longest) }
	v := record.Value{Version: c.opts.Version, TTL: clamp(p.TTL), KeepFor: clamp(p.KeepFor)}
	v.TTL -= time.Duration(float64(v.TTL) * c.opts.Jitter * rand.Float64())
	if v.TTL > 0 && c.opts.Strategy != Lock {
		v.StaleFor, v.StaleIfError = clamp(p.StaleFor), clamp(p.StaleIfError)
	}
	if len(p.Tags) > 0 {
		v.Tags = slices.Compact(slices.Sorted(slices.Values(p.Tags)))
	}
	return v
}

// decode sets the draft's value from its Data.
func (c *engine) decode(key any, d *draft) (err error) {
	if d.value, err = c.types.unmarshal(d.Data); err == nil {
		d.size = c.types.size(key, d.value, len(d.Data))
	}
	return err
}

// date says which load made the draft, and when it ended, in Unix nanoseconds.
func (c *engine) date(d *draft, id uint64, at int64, delta time.Duration, stamp record.Stamp) {
	d.ID, d.At, d.Delta, d.Stamp = id, at, delta, stamp
	d.Hold = c.opts.LeaseTTL + 2*delta
}

// life returns how long the store keeps the draft.
func (d *draft) life() time.Duration { return time.Duration(d.End() - d.At) }

// panicError describes a panic in the user's code.
func panicError(recovered any, doing string) error {
	if err, ok := recovered.(error); ok {
		return fmt.Errorf("corral: panic in %s: %w", doing, err)
	}
	return fmt.Errorf("corral: panic in %s: %v", doing, recovered)
}
