package record

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	// TombstoneTTL is how long an invalidation is remembered, and so the longest OriginLag.
	TombstoneTTL = 30 * time.Second

	maxVersions = 3

	firstBackoff  = 100 * time.Millisecond
	lastBackoff   = 5 * time.Second
	failureMemory = 30 * time.Second // after a back-off ends, the next failure still counts as one in a row
	maxErrorText  = 512
)

// An Entry is all that the fleet knows of one key. It is one record so that one swap changes all of it.
type Entry struct {
	// Era is drawn anew by Delete and Set, and when the record is made. A load commits only in the era that it began in.
	Era Era
	// Expires counts the Expire calls of this era. If it moves during a load, the result is stale on arrival.
	Expires uint64

	InvalidatedAt int64 // of the last Delete, Set or Expire
	HeldUntil     int64 // loads without a lease need the record, for its era, until then

	Lease   Lease
	Failure Failure
	Values  []Value // newest first, one for each version
}

// An Era names a stretch of a key's life between deletions. It is odd if loads may commit in it.
type Era uint64

// NewEra returns an era that is open.
func NewEra() Era { return Era(NewID()) }

// Tombstone returns the entry that a Delete leaves. It is written unconditionally, so a client that resends it can
// bring its era back after a later Delete. That era is therefore not open: the next writer draws its own.
func Tombstone(now int64) *Entry { return &Entry{Era: NewEra() << 1, InvalidatedAt: now} }

// Open reports whether loads may commit in the era. That of no record, which can also come back, is not open.
func (e Era) Open() bool { return e&1 == 1 }

// A Lease is a node's right to load a key. It has no deadline: waiters time it on their own clocks.
type Lease struct {
	Token  uint64 // 0 when nobody holds it
	Beat   uint64 // counts renewals
	TTL    time.Duration
	Holder string // host and process, for operators
}

// A Failure is the run of failed loads that a key is in.
type Failure struct {
	Count int // 0 when the last load did not fail
	At    int64
	Wait  time.Duration // how long from At the key is left alone
	Text  string
}

// A Value is the result of one load or Set.
type Value struct {
	Version string
	ID      uint64 // the token of the load that made it
	At      int64  // when that load ended
	Delta   time.Duration

	// A TTL of 0 marks a result that could not be kept. It has Data only if KeepFor asks for it.
	TTL, StaleFor, StaleIfError, KeepFor time.Duration

	Hold        time.Duration // the least time that it stays in the store, so that its waiters find it
	ExpiredAt   int64         // when Expire marked it, or 0
	NotFound    bool
	Provisional bool // cut short by OriginLag

	Stamp Stamp // the Head as it was before the load began
	Tags  []string
	Data  []byte
}

// ParseEntry reads an entry, which shares raw's memory. No record, and a damaged one, give the zero Entry.
func ParseEntry(raw []byte) (e Entry, err error) {
	c, err := open(raw, kindEntry)
	if c == nil {
		return e, err
	}
	if e.fields(c); c.short {
		return Entry{}, ErrDamaged
	}
	return e, nil
}

// Marshal returns the entry's bytes under a new revision.
func (e *Entry) Marshal() []byte {
	size := 0
	for i := range e.Values {
		size += len(e.Values[i].Data)
	}
	c := begin(kindEntry, size)
	e.fields(c)
	return c.seal()
}

func (e *Entry) fields(c *coder) {
	number(c, &e.Era)
	number(c, &e.Expires)
	number(c, &e.InvalidatedAt)
	number(c, &e.HeldUntil)
	number(c, &e.Lease.Token)
	number(c, &e.Lease.Beat)
	number(c, &e.Lease.TTL)
	text(c, &e.Lease.Holder)
	number(c, &e.Failure.Count)
	number(c, &e.Failure.At)
	number(c, &e.Failure.Wait)
	text(c, &e.Failure.Text)
	for i := range sized(c, &e.Values) {
		e.Values[i].fields(c)
	}
}

func (v *Value) fields(c *coder) {
	text(c, &v.Version)
	number(c, &v.ID)
	number(c, &v.At)
	number(c, &v.Delta)
	number(c, &v.TTL)
	number(c, &v.StaleFor)
	number(c, &v.StaleIfError)
	number(c, &v.KeepFor)
	number(c, &v.Hold)
	number(c, &v.ExpiredAt)
	flag(c, &v.NotFound)
	flag(c, &v.Provisional)
	v.Stamp.fields(c)
	for i := range sized(c, &v.Tags) {
		text(c, &v.Tags[i])
	}
	text(c, &v.Data)
}

// Value returns the value of a version, or nil.
func (e *Entry) Value(version string) *Value {
	for i := range e.Values {
		if e.Values[i].Version == version {
			return &e.Values[i]
		}
	}
	return nil
}

// ValueID returns the ID of a version's value, or 0.
func (e *Entry) ValueID(version string) uint64 {
	if v := e.Value(version); v != nil {
		return v.ID
	}
	return 0
}

// Put makes v the newest value. It replaces its version's, and those that have ended are dropped.
func (e *Entry) Put(v Value) {
	others := slices.DeleteFunc(e.Values, func(old Value) bool { return old.Version == v.Version || old.End() <= v.At })
	e.Values = append([]Value{v}, others[:min(len(others), maxVersions-1)]...)
}

// Life returns how long from now the store must keep the entry.
func (e *Entry) Life(now int64) time.Duration {
	end := max(e.HeldUntil, e.InvalidatedAt+int64(TombstoneTTL), e.Failure.End(), now+2*int64(e.Lease.TTL))
	for i := range e.Values {
		end = max(end, e.Values[i].End())
	}
	return max(time.Duration(end-now), time.Second)
}

// FreshUntil returns when the value turns stale.
func (v *Value) FreshUntil() int64 {
	if end := v.At + int64(v.TTL); v.ExpiredAt == 0 || end < v.ExpiredAt {
		return end
	}
	return v.ExpiredAt
}

// End returns when nobody has a use for the value any more.
func (v *Value) End() int64 {
	return max(v.At+int64(v.Hold), v.FreshUntil()+int64(max(v.StaleFor, v.StaleIfError, v.KeepFor)))
}

// Expire makes the value stale from at, unless it was marked earlier.
func (v *Value) Expire(at int64) {
	if at != 0 && (v.ExpiredAt == 0 || at < v.ExpiredAt) {
		v.ExpiredAt = at
	}
}

// Suspect cuts the value's life short at until, because its load may have read a lagging replica.
func (v *Value) Suspect(until int64) {
	left := time.Duration(until - v.At)
	if v.TTL == 0 || left >= v.TTL+max(v.StaleFor, v.StaleIfError, v.KeepFor) {
		return
	}
	if left <= 0 {
		v.Expire(v.At)
	}
	// The TTL stays positive: the next result can be kept, so the fleet should still share one load for it.
	v.Provisional = left < v.TTL
	v.TTL = min(v.TTL, max(left, 1))
	left = max(left-v.TTL, 0)
	v.StaleFor, v.StaleIfError, v.KeepFor = min(v.StaleFor, left), min(v.StaleIfError, left), min(v.KeepFor, left)
}

// RetryAt returns when the key may be loaded again.
func (f Failure) RetryAt() int64 { return f.At + int64(f.Wait) }

// End returns when the run of failures is forgotten.
func (f Failure) End() int64 {
	if f.Count == 0 {
		return 0
	}
	return f.RetryAt() + int64(failureMemory)
}

// Next returns the run with one more failure. The first is retried at once, and each later one waits twice as long,
// less a random quarter at most. A positive retryAfter is the loader's own choice of wait.
func (f Failure) Next(now int64, text string, retryAfter time.Duration) Failure {
	next := Failure{Count: 1, At: now, Text: strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")}
	if now < f.End() {
		next.Count += f.Count
	}
	switch {
	case retryAfter > 0:
		next.Wait = retryAfter
	case next.Count > 1:
		wait := min(firstBackoff<<min(next.Count-2, 16), lastBackoff)
		next.Wait = wait - rand.N(wait/4)
	}
	return next
}
