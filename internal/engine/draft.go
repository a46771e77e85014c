package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/engine/policy"
	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/internal/record"
)

// A draft is a value on its way into the cache, with the record that describes it.
type draft struct {
	record.Value
	value    Boxed
	size     int
	loadedAt clock.Tick // from before its load, if this node made it

	refreshed, unconfirmed bool // as in details
}

// newDraft applies the policy to a value, which is nil for not found. tags are from corral.Tag. With a store, it takes
// the value through the codec and back.
func (n *Node) newDraft(user any, value Boxed, tags []string) (*draft, error) {
	cfg := &n.cfg
	tags = append(cfg.Types.Tags(user), tags...)
	if value == nil {
		d := &draft{Value: n.describe(Policy{TTL: cfg.NotFoundTTL, Tags: tags})}
		d.NotFound = true
		return d, nil
	}
	p := Policy{TTL: cfg.TTL, StaleFor: cfg.StaleFor, StaleIfError: cfg.StaleIfError, Tags: tags}
	d := &draft{value: value, Value: n.describe(cfg.Types.Adapt(user, value, p))}
	var err error
	if n.store == nil {
		d.size, err = cfg.Types.Size(user, value, nil)
		return d, err
	}
	data, err := cfg.Types.Encode(value)
	if err != nil {
		return nil, fmt.Errorf("corral: encoding a value: %w", err)
	}
	d.value, d.size, err = n.decode(user, data, d.Version)
	if err != nil {
		return nil, fmt.Errorf("corral: decoding a value that was just encoded: %w", err)
	}
	if contentOf(&d.Value) != policy.Nothing {
		d.Data = data
	}
	return d, nil
}

func (n *Node) describe(p Policy) record.Value {
	clamp := func(d time.Duration) time.Duration { return min(max(d, 0), Longest) }
	v := record.Value{
		Version: n.cfg.Version.Name,
		TTL:     policy.Jittered(clamp(p.TTL), n.cfg.Jitter, random.Float64()),
		KeepFor: clamp(p.KeepFor),
	}
	if v.TTL > 0 && !n.cfg.Strategy.NeverStale {
		v.StaleFor, v.StaleIfError = clamp(p.StaleFor), clamp(p.StaleIfError)
	}
	if len(p.Tags) > 0 {
		v.Tags = slices.Compact(slices.Sorted(slices.Values(p.Tags)))
	}
	return v
}

// decode returns what the node is to hold of data, which is stored under that version.
func (n *Node) decode(user any, data []byte, version string) (held Boxed, size int, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = panicError(r, "decoding")
		}
	}()
	held, err = n.cfg.Types.Decode(data, version != n.cfg.Version.Name)
	if err != nil {
		return nil, 0, err
	}
	size, err = n.cfg.Types.Size(user, held, data)
	return held, size, err
}

// date says which load made the draft, when it ended and how long it took.
func (d *draft) date(id uint64, at clock.Unix, delta, leaseTTL time.Duration) {
	d.ID, d.At, d.Delta, d.Hold = id, at, delta, leaseTTL+2*delta
}
