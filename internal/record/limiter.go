package record

import (
	"math"
	"net/url"
	"strconv"
	"time"
)

const (
	kindSlot kind = 16 + iota
	kindWaiter
	kindLimit
	kindPause
	kindPace
	kindGuard
	kindCensus
	kindFound
)

// LimiterNames spells the keys and the topic of one fleet limiter.
type LimiterNames struct {
	Topic                      string // where the number of each slot that is given back is announced
	Census, Limit, Pause, Pace string
	Probe                      string // written to find out whether the store takes writes again
}

// LimiterNamesOf returns the names for a limiter's Name. They are apart from those of a cache with the same Name.
func LimiterNamesOf(name string) LimiterNames {
	t := NamesOf(name).Topic + ":limiter"
	return LimiterNames{
		Topic: t, Census: t + ":census", Limit: t + ":limit", Pause: t + ":pause", Pace: t + ":pace", Probe: t + ":probe",
	}
}

// Slot returns the key of a slot's record. Slots are numbered from 0.
func (n LimiterNames) Slot(i int) string { return n.Topic + ":slot:" + strconv.Itoa(i) }

// Guard returns the key of the record that keeps a slot taken if the store evicts the slot's own.
func (n LimiterNames) Guard(i int) string { return n.Topic + ":guard:" + strconv.Itoa(i) }

// Found returns the key of a cache's found limit.
func (n LimiterNames) Found(cache string) string { return n.Topic + ":found:" + url.QueryEscape(cache) }

// Waiter returns the key of the record that says who gets a slot next.
func (n LimiterNames) Waiter(i int) string { return n.Topic + ":waiter:" + strconv.Itoa(i) }

// A Slot says which process may run a load. The zero Slot means that it is free.
type Slot struct {
	Node   uint64 // random, for each Limiter
	Holder string // host and process id, for people
}

// A Guard repeats a Slot. It has a long TTL, so it says itself when it was last renewed.
type Guard struct {
	Node    uint64
	Renewed int64
}

// A Waiter is the process that gets a slot next. The zero Waiter means that there is none.
type Waiter struct {
	Node   uint64
	Urgent bool          // whether somebody gains if its load is made at once
	Held   int           // how many slots it holds, or expects to get sooner than this one
	Waited time.Duration // how long it has been without any slot
}

// A Census lists who has lately loaded through a limiter.
type Census struct {
	Fixed     int // the Loads of the last writer; 0 if it finds its limits
	Processes []Listing
	Caches    []Listing // those with a found limit
}

// A Listing is a name that counts until a time.
type Listing struct {
	Name  string
	Until int64
}

// A Limit is the leading fields of the record in which d7a5376 keeps its limit. Later releases do not write it.
type Limit struct {
	Fixed int // the Loads of the last writer; 0 if it uses Found
	Found int
}

// A Pause is when loads may begin again.
type Pause struct {
	Version uint64 // rises with each write
	Until   int64
	Latest  int64 // the latest Until that any process may still remember
}

// A Pace is the earliest time for a load to begin that no process has reserved.
type Pace struct {
	Next int64
	Lead time.Duration // how far off Next was when the record was written
}

// ParseSlot reads a slot's record. Here and in a limiter's other records, a damaged one counts as none.
func ParseSlot(raw []byte) Slot { return parse(raw, kindSlot, (*Slot).fields) }

// ParseGuard reads a guard's record.
func ParseGuard(raw []byte) Guard { return parse(raw, kindGuard, (*Guard).fields) }

// ParseCensus reads a census.
func ParseCensus(raw []byte) Census { return parse(raw, kindCensus, (*Census).fields) }

// ParseWaiter reads a waiter's record.
func ParseWaiter(raw []byte) Waiter { return parse(raw, kindWaiter, (*Waiter).fields) }

// ParseLimit reads a limit's record.
func ParseLimit(raw []byte) Limit { return parse(raw, kindLimit, (*Limit).fields) }

// ParsePause reads a pause's record.
func ParsePause(raw []byte) Pause { return parse(raw, kindPause, (*Pause).fields) }

// ParsePace reads a pace's record.
func ParsePace(raw []byte) Pace { return parse(raw, kindPace, (*Pace).fields) }

// Marshal returns the record's bytes under a new revision.
func (s Slot) Marshal() []byte { return marshal(kindSlot, s.fields) }

// Marshal returns the record's bytes under a new revision.
func (w Waiter) Marshal() []byte { return marshal(kindWaiter, w.fields) }

// Marshal returns the record's bytes under a new revision.
func (g Guard) Marshal() []byte { return marshal(kindGuard, g.fields) }

// Marshal returns the record's bytes under a new revision.
func (s Census) Marshal() []byte { return marshal(kindCensus, s.fields) }

// Marshal returns the record's bytes under a new revision.
func (p Pause) Marshal() []byte { return marshal(kindPause, p.fields) }

// Marshal returns the record's bytes under a new revision.
func (p Pace) Marshal() []byte { return marshal(kindPace, p.fields) }

func parse[R any](raw []byte, k kind, fields func(*R, *coder)) (none R) {
	if c, _ := open(raw, k); c != nil {
		var r R
		if fields(&r, c); !c.short {
			return r
		}
	}
	return none
}

func marshal(k kind, fields func(*coder)) []byte {
	c := begin(k, 0)
	fields(c)
	return c.seal()
}

func (s *Slot) fields(c *coder) {
	number(c, &s.Node)
	text(c, &s.Holder)
}

func (w *Waiter) fields(c *coder) {
	number(c, &w.Node)
	flag(c, &w.Urgent)
	number(c, &w.Held)
	number(c, &w.Waited)
}

func (l *Limit) fields(c *coder) {
	number(c, &l.Fixed)
	number(c, &l.Found)
}

func (g *Guard) fields(c *coder) {
	number(c, &g.Node)
	number(c, &g.Renewed)
}

func (s *Census) fields(c *coder) {
	number(c, &s.Fixed)
	for _, list := range []*[]Listing{&s.Processes, &s.Caches} {
		for i := range sized(c, list) {
			text(c, &(*list)[i].Name)
			number(c, &(*list)[i].Until)
		}
	}
}

func (p *Pause) fields(c *coder) {
	number(c, &p.Version)
	number(c, &p.Until)
	number(c, &p.Latest)
}

func (p *Pace) fields(c *coder) {
	number(c, &p.Next)
	number(c, &p.Lead)
}

func float(c *coder, f *float64) {
	bits := math.Float64bits(*f)
	if number(c, &bits); c.reading {
		*f = math.Float64frombits(bits)
		c.short = c.short || math.IsNaN(*f) || math.IsInf(*f, 0) // it would spread to all that is computed from it
	}
}
