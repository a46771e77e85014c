package operate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/limit"
	"github.com/corral/corral/internal/limit/search"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// slotsPerRead is how many slots are read at a time.
const slotsPerRead = 256

// A Limiter is how a fleet limiter stood in the store. Queues are in the processes, and show in their metrics.
type Limiter struct {
	Name      string       `json:"limiter"`
	Limit     int          `json:"limit"` // if it is found, the sum of the caches'; 0 if the store has lost it
	Found     bool         `json:"limit_is_found"`
	Processes int          `json:"processes"` // that have lately loaded
	Held      int          `json:"slots_held"`
	Waiting   int          `json:"processes_waiting"` // that are next in line for some slot
	PausedFor Duration     `json:"paused_for_ms"`
	Holders   []Holder     `json:"holders"` // those with the most slots first
	Caches    []CacheLimit `json:"caches"`
	Baselines []Baseline   `json:"baselines"`
}

// A Holder is a process that has slots.
type Holder struct {
	Holder string `json:"holder"` // host/process
	Slots  int    `json:"slots"`
}

// A CacheLimit is the found limit of one cache. The counts are of the processes whose loads have lately queued.
type CacheLimit struct {
	Cache     string `json:"cache"`
	Limit     int    `json:"limit"`
	Held      bool   `json:"held"`
	Processes int    `json:"processes"`
	Running   int    `json:"running"`
	Queued    int    `json:"queued"`
}

// A Baseline is how long a cache's loads take on an origin that is not congested. Its found limit is judged by that.
type Baseline struct {
	Cache string   `json:"cache"`
	Keys  int      `json:"keys"` // in a typical call
	Time  Duration `json:"time_ms"`
}

// InspectLimiter reports on the fleet limiter of a name, and writes nothing.
func InspectLimiter(ctx context.Context, s store.Store, name string, timeout time.Duration) (*Limiter, error) {
	fleet := Open(s, Target{Name: name}, timeout)
	defer fleet.Close()
	names := record.LimiterNamesOf(name)
	records, err := fleet.read(ctx, []string{names.Census, names.Limit, names.Pause})
	if err != nil {
		return nil, err
	}
	census, old, pause := record.ParseCensus(records[0]), record.ParseLimit(records[1]), record.ParsePause(records[2])
	l := &Limiter{
		Name: name, Limit: census.Fixed, Found: census.Fixed == 0 && len(census.Processes) > 0,
		PausedFor: Duration(max(0, pause.Until-time.Now().UnixNano())),
		Holders:   []Holder{}, Caches: []CacheLimit{}, Baselines: []Baseline{},
	}
	for _, p := range census.Processes {
		if p.Until > time.Now().UnixNano() {
			l.Processes++
		}
	}
	if len(census.Processes) == 0 {
		l.Limit, l.Found = cmp.Or(old.Fixed, old.Found), old.Fixed == 0 && old.Found != 0
	}
	if err := l.readSlots(ctx, fleet, names); err != nil {
		return nil, err
	}
	if err := l.readCaches(ctx, fleet, names, census.Caches); err != nil {
		return nil, err
	}
	if l.Limit == 0 && l.Held == 0 && pause.Version == 0 {
		return nil, fmt.Errorf("limiter %q %w: no process has loaded through it on this store lately", name, ErrNotFound)
	}
	return l, nil
}

func (l *Limiter) readCaches(
	ctx context.Context, fleet *Fleet, names record.LimiterNames, caches []record.Listing,
) error {
	if !l.Found || len(caches) == 0 {
		return nil
	}
	slices.SortFunc(caches, func(a, b record.Listing) int { return cmp.Compare(a.Name, b.Name) })
	keys := make([]string, len(caches))
	for i, c := range caches {
		keys[i] = names.Found(c.Name)
	}
	records, err := fleet.read(ctx, keys)
	if err != nil {
		return err
	}
	for i, c := range caches {
		found := search.At(record.ParseFound(records[i]), time.Now().UnixNano(), search.FirstLimit)
		all, limit := search.Total(found), int(math.Round(found.Search.Limit))
		l.Limit += limit
		l.Caches = append(l.Caches, CacheLimit{
			Cache: c.Name, Limit: limit, Held: found.Search.Held, Processes: len(found.Nodes),
			Running: all.Running, Queued: max(all.Demand-all.Running, 0),
		})
		if baseline := found.Search.Baseline; baseline.Timed > 0 {
			took, keys := search.Typical(baseline)
			l.Baselines = append(l.Baselines, Baseline{c.Name, keys, Duration(took)})
		}
	}
	return nil
}

// readSlots goes on past the limit while it finds slots, which a process that has a larger limit may hold.
func (l *Limiter) readSlots(ctx context.Context, fleet *Fleet, names record.LimiterNames) error {
	held, waiting := map[string]int{}, map[uint64]bool{}
	for from, found := 0, true; (found || from < l.Limit) && from < limit.MaxSlots; from += slotsPerRead {
		var keys []string
		for i := range slotsPerRead {
			keys = append(keys, names.Slot(from+i), names.Waiter(from+i))
		}
		records, err := fleet.read(ctx, keys)
		if err != nil {
			return err
		}
		found = false
		for pair := range slices.Chunk(records, 2) {
			if slot := record.ParseSlot(pair[0]); slot.Node != 0 {
				held[slot.Holder]++
				l.Held, found = l.Held+1, true
			}
			if waiter := record.ParseWaiter(pair[1]); waiter.Node != 0 {
				waiting[waiter.Node] = true
			}
		}
	}
	for _, holder := range slices.Sorted(maps.Keys(held)) {
		l.Holders = append(l.Holders, Holder{holder, held[holder]})
	}
	slices.SortStableFunc(l.Holders, func(a, b Holder) int { return b.Slots - a.Slots })
	l.Waiting = len(waiting)
	return nil
}

// WriteJSON writes the report as one object.
func (l *Limiter) WriteJSON(w io.Writer) error { return writeJSON(w, l) }

// WriteText writes the report for a person. Whatever came from the store is quoted unless it is printable.
func (l *Limiter) WriteText(w io.Writer) error {
	var b block
	b.line("limiter", "%s", keytext.String(l.Name))
	switch loads := english.Plural(l.Limit, "load", ""); {
	case l.Limit == 0:
		b.line("  limit", "not in the store; the next process that loads writes it")
	case l.Found:
		b.line("  limit", "%s at once, found from the origin's latency", loads)
	default:
		b.line("  limit", "%s at once, fixed", loads)
	}
	if l.PausedFor > 0 {
		b.line("  paused", "for %v more", l.PausedFor)
	}
	if l.Processes > 0 {
		b.line("  processes", "%d", l.Processes)
	}
	if l.Held > 0 || !l.Found {
		b.line("  slots held", "%d", l.Held)
	}
	for _, h := range l.Holders {
		b.line("    holder", "%s has %d", keytext.String(h.Holder), h.Slots)
	}
	if l.Waiting > 0 {
		b.line("  waiting", "%s at least", english.Plural(l.Waiting, "process", "processes"))
	}
	for _, c := range l.Caches {
		b.line("  cache", "%s: %s", keytext.String(c.Cache), c.state())
	}
	for _, base := range l.Baselines {
		b.line("  baseline", "%v for %s of cache %s", base.Time, english.Plural(base.Keys, "key", ""),
			keytext.String(base.Cache))
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (c CacheLimit) state() string {
	state := fmt.Sprintf("open, at %d", c.Limit)
	if c.Held {
		state = fmt.Sprintf("held at %d", c.Limit)
	}
	if c.Processes == 0 {
		return state
	}
	processes := english.Plural(c.Processes, "process", "processes")
	return fmt.Sprintf("%s; %d running and %d queued in %s", state, c.Running, c.Queued, processes)
}
