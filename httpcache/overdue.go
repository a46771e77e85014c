package httpcache

import (
	"context"
	"errors"

	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// Until its head arrives, a response that is slow and for one client looks like an origin that has hung. So when the
// time is up on a URL that is not known to be cacheable, the load ends, but its request goes on for the client who sent
// it.

// resumeIfOverdue lets a call go on if the load's time ran out before its head came, and reports whether it did.
func (c *call) resumeIfOverdue() bool {
	if c.status == 0 && errors.Is(c.err, context.DeadlineExceeded) {
		c.err = nil
		c.overdue = true
	}
	return c.overdue
}

// mayOverrun reports whether the load's request may outlast it.
func (l *load) mayOverrun() bool {
	return !l.forOthers && l.previous == nil && l.policy.TTL == 0 && l.policy.ForceTTL == 0
}

// afterOverdue returns what a load comes to if its request goes on without it.
func (l *load) afterOverdue() (*entry, error) {
	if l.x.cache.cacheable.has(l.key) {
		return nil, errTimeout
	}
	terms := httprules.NotShared(httprules.TooSlow)
	return newEntry(httpformat.Response{Terms: terms, Void: true, Overdue: true}), nil
}

// awaitOverdue waits for the head of a call that has outlasted its load, and tells the other clients what it shows.
func (x *exchange) awaitOverdue(c *call) {
	c.err = c.readHead(x.r.Context(), x.writeInterim)
	if c.err != nil {
		return
	}
	t := x.judgeOwn(c.status, c.Header, x.rules.policyFor(x.r))
	c.reason = t.Reason
	if t.Verdict == httprules.Shareable {
		c.reason = httprules.TooSlow
	}
	switch {
	case x.cookied || x.credentialed: // the load has left a marker
	case t.Verdict == httprules.Shareable || isOutage(c.status):
		x.cache.cacheable.add(c.key)
	default:
		x.cache.cacheable.remove(c.key)
		x.markIfEmpty(c.key, t.Reason)
	}
}
