package limit

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// A process is listed for twice its age, within these bounds, so that short-lived ones do not pile up.
	minListed, maxListed = 10 * time.Second, 5 * time.Minute
	maxListings          = 1024

	// A process that is in use reads the census this often for each process in it, since its size grows with them.
	recountEach = 250 * time.Millisecond
	minRecount  = time.Second
)

// A census counts the processes that load through the limiter, so that each knows its share if the store fails. No load
// waits for it.
type census struct {
	l         *Limiter
	processes int // as last seen, and 1 at least

	due     atomic.Bool // the next use reads the record; it is read without the limiter's mutex too
	counted bool        // the record has been read
	alarm   alarm
}

// refresh reads the record, if that is due, and renews this process's listings.
func (c *census) refresh() {
	if c.l.closed || !c.due.Swap(false) {
		return
	}
	k, caches := c.l.link, c.caches()
	life := min(max(2*time.Since(c.l.epoch), minListed), maxListed)
	k.spawn(func() func(time.Time) {
		var seen record.Census
		if value, err := k.read(k.ctx, k.names.Census); err == nil {
			// If the write fails, the count stands all the same, and the next refresh tries again.
			_, _, _ = k.write(k.ctx, k.names.Census, value, contendedMost, func(current []byte) (store.Swap, bool) {
				var renewed bool
				seen, renewed = c.renew(record.ParseCensus(current), caches, life)
				return store.Swap{Value: seen.Marshal(), TTL: lasting}, renewed
			})
		}
		return func(now time.Time) { c.saw(now, len(seen.Processes)) }
	})
}

// saw takes a count, which is 0 if the store failed.
func (c *census) saw(now time.Time, processes int) {
	first := !c.counted && processes > 0
	if processes > 0 {
		c.processes, c.counted = processes, true
	}
	if first { // processes often start together, and may then be quiet for long
		c.alarm.set(c.l, now.Add(minRecount), func(time.Time) {
			c.due.Store(true)
			c.refresh()
		})
		return
	}
	wait := max(minRecount, time.Duration(c.processes)*recountEach)
	c.alarm.set(c.l, now.Add(wait), func(time.Time) { c.due.Store(true) })
}

// caches returns the names of the caches that have a found limit.
func (c *census) caches() (names []string) {
	if c.l.fixed == 0 {
		for _, class := range c.l.classes {
			names = append(names, class.name)
		}
	}
	return names
}

// renew returns the record with this process and its caches listed for so long, and whether it needs to be written.
func (c *census) renew(stored record.Census, caches []string, life time.Duration) (_ record.Census, due bool) {
	now := time.Now().UnixNano()
	list := func(listings []record.Listing, names ...string) []record.Listing {
		listings = slices.DeleteFunc(listings, func(l record.Listing) bool { return l.Until < now })
		for _, name := range names {
			i := slices.IndexFunc(listings, func(l record.Listing) bool { return l.Name == name })
			if i < 0 && len(listings) < maxListings {
				i, listings = len(listings), append(listings, record.Listing{Name: name})
			}
			if i >= 0 {
				due = due || listings[i].Until < now+int64(life/3)
				listings[i].Until = max(listings[i].Until, now+int64(life))
			}
		}
		return listings
	}
	stored.Fixed = c.l.fixed
	stored.Processes = list(stored.Processes, strconv.FormatUint(c.l.link.node, 36))
	stored.Caches = list(stored.Caches, caches...)
	return stored, due
}
