package simtest

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/corral/corral"
)

var errOrigin = errors.New("the origin failed")

type callKey struct{}

func (s *sim) healthOf(n *node) health {
	if p := &s.plan; p.Drop == 0 && p.Outages == 0 {
		return health{} // no call fails, so no node has that excuse, whatever it says
	}
	stats := n.Stats()
	return health{stats.StoreDown, stats.Outages}
}

// perform makes a call and records it.
func (s *sim) perform(c *call) {
	ctx := context.WithValue(context.Background(), callKey{}, c)
	if c.cancelAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		time.AfterFunc(c.cancelAfter, cancel)
	}
	c.healthAtStart, c.start = s.healthOf(c.node), s.now()
	c.err = s.dispatch(ctx, c)
	c.end, c.health = s.now(), s.healthOf(c.node)
	if c.err == nil && (c.verb == fetch || c.verb == peek) {
		c.values = map[int]int{c.keys[0]: c.result.Value}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, c)
}

func (s *sim) dispatch(ctx context.Context, c *call) (err error) {
	n := c.node
	switch c.verb {
	case fetch:
		c.result, err = n.Fetch(ctx, c.keys[0], func(ctx context.Context, key int) (int, error) {
			values, err := s.load(ctx, c, []int{key})
			if _, ok := values[key]; !ok && err == nil {
				err = corral.ErrNotFound
			}
			return values[key], err
		})
	case getMany:
		c.values, err = n.GetMany(ctx, c.keys, func(ctx context.Context, keys []int) (map[int]int, error) {
			return s.load(ctx, c, keys)
		})
	case peek:
		c.result, err = n.Peek(ctx, c.keys[0])
	case set:
		l := s.newLoads(c, c.keys, c.start, health{})[0]
		l.end, l.fate = c.start, kept
		err = n.Set(ctx, l.key, l.id)
	case del:
		err = n.Delete(ctx, c.keys...)
	case expire:
		err = n.Expire(ctx, c.keys...)
	case delTags:
		err = n.DeleteTags(ctx, c.tag)
	case expireTags:
		err = n.ExpireTags(ctx, c.tag)
	case clearAll:
		err = n.Clear(ctx)
	}
	return err
}

func (s *sim) newLoads(c *call, keys []int, start instant, h health) (loads []*load) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		l := &load{id: len(s.loads), key: key, by: c, fate: kept, start: start, healthAtStart: h}
		if s.plan.KeyTags {
			l.tags = tagsOfKey(key)
		} else if s.plan.Tags {
			l.tags = pick(c.dice, nil, allTags[:1], allTags[1:], allTags)
		}
		if c.dice.chance(s.plan.NotFound) && c.verb != set {
			l.fate, l.tags = notFound, nil
		} else if c.dice.chance(s.plan.Unkept) {
			l.fate = unkept
		}
		s.loads, loads = append(s.loads, l), append(loads, l)
	}
	return loads
}

func tagsOfKey(key int) []string { return []string{allTags[key%len(allTags)]} }

// adapt tells the cache a value's tags. Unless they follow from the key, it thus learns them only when the load ends.
func (s *sim) adapt(_, id int, policy *corral.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.loads[id]
	if policy.Tags = l.tags; l.fate == unkept {
		policy.TTL = 0
	}
}

// A conduct is how one call of a loader goes.
type conduct struct {
	takes         time.Duration
	fails, panics bool
	exits         bool
}

func (s *sim) conductOf(c *call) conduct {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, d := &s.plan, c.dice
	switch {
	case p.Storm:
		return conduct{takes: quickLoad}
	case d.chance(p.Hang):
		return conduct{takes: 2 * loadTimeout}
	case d.chance(p.Panicky):
		return conduct{takes: d.upTo(quickLoad), fails: true, panics: d.chance(0.5), exits: true}
	case d.chance(p.Slow):
		return conduct{takes: leaseTTL + d.upTo(slowLoad-leaseTTL), fails: d.chance(p.Fail)}
	}
	return conduct{takes: d.upTo(pick(d, 5*ms, quickLoad)), fails: d.chance(p.Fail)}
}

// load is the origin.
func (s *sim) load(ctx context.Context, c *call, keys []int) (map[int]int, error) {
	n, how := c.node, s.conductOf(c)
	if running := int(n.running.Add(1)); s.plan.Limiter > 0 && running > s.plan.Limiter {
		s.breaks(9, "%v runs %d loads at once, over its Limiter", n, running)
	}
	defer n.running.Add(-1)
	if ctx.Value(callKey{}) != c {
		s.breaks(5, "a load lacks the context values of its caller")
	}

	start := s.now()
	loads := s.newLoads(c, keys, start, s.healthOf(n))
	timer := time.NewTimer(how.takes)
	select {
	case <-timer.C:
	case <-ctx.Done():
		defer func() { <-timer.C }() // the load has ended, and its loader goes on regardless
	}
	end, endHealth, cutShort := s.now(), s.healthOf(n), ctx.Err() != nil
	if cutShort && end.at-start.at < loadTimeout && !n.leaving.Load() {
		s.breaks(5, "%v: a load begun at %v was cancelled at %v", n, start.at, end.at)
	}

	values := map[int]int{}
	s.mu.Lock()
	for _, l := range loads {
		if l.end, l.health = end, endHealth; how.fails || cutShort {
			l.fate = failed
		} else if l.fate != notFound {
			values[l.key] = l.id
		}
	}
	s.mu.Unlock()
	switch {
	case how.panics:
		panic(errOrigin)
	case how.exits:
		runtime.Goexit()
	case how.fails || cutShort:
		return nil, errOrigin
	}
	return values, nil
}
