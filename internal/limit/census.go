package limit

import (
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// A process is listed for twice its age, within these bounds, so that short-lived ones do not pile up.
	minListed, maxListed = 10 * time.Second, 5 * time.Minute
	maxListings          = 1024

	// A process that has loads reads the census this often for each process in it, since its size grows with them.
	recountEach = 250 * time.Millisecond
	minRecount  = time.Second
)

// A census counts the processes that load through the limiter, so that each knows its share if the store fails. No load
// waits for it.
type census struct {
	l         *Limiter
	processes int // as last seen, and 1 at least

	counting  bool
	nextCount time.Time
	listed    bool // this process has been
	alarm     alarm
}

// refresh reads the record, if that is due, and renews this process's listings.
func (c *census) refresh(now time.Time) {
	k := c.l.link
	if k == nil || c.counting || now.Before(c.nextCount) {
		return
	}
	c.counting = true
	caches, first := c.caches(), !c.listed
	life := min(max(2*now.Sub(c.l.epoch), minListed), maxListed)
	k.spawn(func() func(time.Time) {
		var seen record.Census
		var due, written bool
		value, err := k.read(k.ctx, k.names.Census)
		if err == nil {
			_, written, err = k.write(k.ctx, k.names.Census, value, contendedMost, func(current []byte) (store.Swap, bool) {
				seen, due = c.renew(record.ParseCensus(current), caches, life)
				return store.Swap{Value: seen.Marshal(), TTL: lasting}, due
			})
		}
		return func(now time.Time) {
			c.counting = false
			c.listed = c.listed || written
			if len(seen.Processes) > 0 {
				c.processes = len(seen.Processes)
			}
			c.nextCount = now.Add(max(minRecount, time.Duration(c.processes)*recountEach))
			if first && err == nil {
				// Processes often start together, and may then be quiet for long.
				c.nextCount = now.Add(minRecount)
				c.alarm.set(c.l, c.nextCount, c.refresh)
			}
		}
	})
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
