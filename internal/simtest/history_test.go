package simtest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral/corral"
)

// An instant is a time in the run. seq orders the events that share one.
type instant struct {
	seq int64
	at  time.Duration
}

func (i instant) before(other instant) bool { return i.seq < other.seq }

// health is what a node's Stats say of the store.
type health struct {
	down    bool
	outages uint64
}

// cutOffUntil reports whether the node was without the store at some time between two readings.
func (h health) cutOffUntil(later health) bool { return h.down || later.outages > h.outages }

type verb string

const (
	fetch      verb = "Fetch"
	getMany    verb = "GetMany"
	peek       verb = "Peek"
	set        verb = "Set"
	del        verb = "Delete"
	expire     verb = "Expire"
	delTags    verb = "DeleteTags"
	expireTags verb = "ExpireTags"
	clearAll   verb = "Clear"
)

func (v verb) reads() bool { return v == fetch || v == getMany || v == peek }
func (v verb) soft() bool  { return v == expire || v == expireTags }

// A call is one use of a cache's API.
type call struct {
	verb        verb
	node        *node
	keys        []int
	tag         string
	cancelAfter time.Duration // 0 for never
	dice        dice          // for its loader, under the history's mutex

	start, end            instant
	healthAtStart, health health
	values                map[int]int // by key, the ids of what it read
	result                corral.Result[int]
	err                   error
}

func (c *call) cutOff() bool { return c.healthAtStart.cutOffUntil(c.health) }

// covers reports whether an invalidation concerns a key that has those tags.
func (c *call) covers(key int, tags []string) bool {
	return c.verb == clearAll || slices.Contains(c.keys, key) || slices.Contains(tags, c.tag)
}

func (c *call) String() string {
	s := fmt.Sprintf("%v-%v %v %s%v%s", c.start.at, c.end.at, c.node, c.verb, c.keys, c.tag)
	if len(c.values) > 0 {
		s += fmt.Sprint(" = ", c.values)
	}
	if c.verb == fetch || c.verb == peek {
		s += fmt.Sprintf(" %v stale=%t", c.result.Outcome, c.result.Stale)
	}
	if c.cutOff() {
		s += " (cut off)"
	}
	if c.err != nil {
		s += " error: " + c.err.Error()
	}
	return s
}

// A load is what one call of a loader, or one Set, made of one key. The value that is cached is its id.
type load struct {
	id, key int
	by      *call // whose loader it was
	tags    []string
	fate    fate

	start, end            instant // it ends when its context does, or its node dies
	healthAtStart, health health
}

type fate string

const (
	kept     fate = "kept"
	unkept   fate = "unkept"
	notFound fate = "not found"
	failed   fate = "failed"
)

func (l *load) String() string {
	return fmt.Sprintf("%v-%v %v load %d of key %d%v, %s, for the %s at %v",
		l.start.at, l.end.at, l.by.node, l.id, l.key, l.tags, l.fate, l.by.verb, l.by.start.at)
}

// An upset is something that happened in the store, and that promise 1 names as an exception.
type upset struct {
	what     string
	record   string
	from, to time.Duration
}

// A history is all that happened in a run.
type history struct {
	began time.Time

	mu     sync.Mutex
	seq    int64
	calls  []*call
	loads  []*load // by id
	upsets []upset
	notes  []note
	broken []string
}

type note struct {
	at   time.Duration
	text string
}

func (h *history) elapsed() time.Duration { return time.Since(h.began) }

func (h *history) now() instant {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seq++
	return instant{h.seq, h.elapsed()}
}

// upset records an upset of a record that starts now.
func (h *history) upset(what, record string, lasts time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.upsets = append(h.upsets, upset{what, record, h.elapsed(), h.elapsed() + lasts})
}

// note adds a line to the story of a run that fails.
func (h *history) note(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.notes = append(h.notes, note{h.elapsed(), fmt.Sprintf(format, args...)})
}

func (h *history) breaks(promise int, format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.broken = append(h.broken, fmt.Sprintf("promise %d: ", promise)+fmt.Sprintf(format, args...))
}

// story lists the run's events in order.
func (h *history) story() string {
	var lines []note
	for _, c := range h.calls {
		lines = append(lines, note{c.start.at, c.String()})
	}
	for _, l := range h.loads {
		lines = append(lines, note{l.start.at, l.String()})
	}
	for _, u := range h.upsets {
		lines = append(lines, note{u.from, fmt.Sprintf("%v store: %s %s", u.from, u.what, u.record)})
	}
	for _, n := range h.notes {
		lines = append(lines, note{n.at, fmt.Sprintf("%v %s", n.at, n.text)})
	}
	slices.SortStableFunc(lines, func(a, b note) int { return cmp.Compare(a.at, b.at) })
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(line.text + "\n")
	}
	return b.String()
}
