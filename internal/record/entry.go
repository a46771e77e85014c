package record

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/clock"
)

const (
	// TombstoneTTL is how long an invalidation is remembered, and so the longest OriginLag.
	TombstoneTTL = 30 * time.Second

	maxVersions = 3
)

// An Entry is all that the fleet knows of one key. It is one record so that one swap changes all of it.
type Entry struct {
	// Era is drawn anew by Delete, Set and Refresh, and with the record. A load commits only in the era that it began in.
	Era Era
	// Expires counts the Expire calls of this era. If it moves during a load, the result is stale on arrival.
	Expires uint64

	InvalidatedAt clock.Unix // of the last Delete, Set or Expire; see also NoteRefresh
	HeldUntil     clock.Unix // loads without a lease, and values that nodes hold alone, need its era until then

	Lease   Lease
	Failure Failure
	Values  []Value // newest first, one for each version

	// The rest is left out if it is empty.

	Refreshed uint64   // the ID of the last value from a Refresh; see NoteRefresh
	WaitsFor  []uint64 // the tokens of other leases that the holder's loader is waiting for, to any depth
}

// An Era names a stretch of a key's life between deletions. It is odd if loads may commit in it.
type Era uint64

// NewEra returns an era that is open.
func NewEra() Era { return Era(NewID()) }

// Tombstone returns the entry that a Delete leaves. It is written unconditionally, so a client that resends it can
// bring its era back after a later Delete. That era is therefore not open: the next writer draws its own.
func Tombstone(at clock.Unix) *Entry { return &Entry{Era: NewEra() << 1, InvalidatedAt: at} }

// Open reports whether loads may commit in the era. That of no record, which can also come back, is not open.
func (e Era) Open() bool { return e&1 == 1 }

// A Value is the result of one load or Set.
type Value struct {
	Version string
	ID      uint64     // the token of the load that made it
	At      clock.Unix // when that load ended
	Delta   time.Duration

	// A TTL of 0 marks a result that could not be kept. It has Data only if KeepFor asks for it.
	TTL, StaleFor, StaleIfError, KeepFor time.Duration

	Hold        time.Duration // the least time that it stays in the store, so that its waiters find it
	ExpiredAt   clock.Unix    // when Expire marked it, or 0
	NotFound    bool
	Provisional bool // cut short by OriginLag, or for a source that was in doubt

	Stamp Stamp // the Head as it was before the load began
	Tags  []string
	Data  []byte

	Lineage // only in a group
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

// StartLen is enough of an entry's bytes for [ParseEntryStart], unless its texts are very long. Twice as many always
// reach its first value.
const StartLen = 768

// ParseEntryStart reads an entry's first bytes: its own fields, and those of its first value that come before the
// Stamp. It leaves out either if the bytes end too soon. The checksum is out of its reach, so it gives no data.
func ParseEntryStart(start []byte) (e Entry) {
	if len(start) < headerLen || start[headerLen-2] != Format || kind(start[headerLen-1]) != kindEntry {
		return Entry{}
	}
	c := &coder{buf: start[headerLen:], reading: true}
	if e.firstFields(c); c.short {
		return Entry{}
	}
	var count int
	var first Value
	number(c, &count)
	if first.firstFields(c); count > 0 && !c.short {
		e.Values = []Value{first}
	}
	return e
}

// WithoutData returns a copy of e that shares no memory with the bytes that it was parsed from.
func (e *Entry) WithoutData() *Entry {
	c := *e
	c.Values = slices.Clone(e.Values)
	for i := range c.Values {
		c.Values[i].Data = nil
	}
	return &c
}

func (e *Entry) firstFields(c *coder) {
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
}

func (e *Entry) fields(c *coder) {
	e.firstFields(c)
	for i := range sized(c, &e.Values) {
		e.Values[i].fields(c)
	}

	// Each of the rest is there if it or a later one is not empty.
	feed := slices.ContainsFunc(e.Values, func(v Value) bool { return v.Feed != FeedTimes{} })
	waits := feed || len(e.WaitsFor) > 0
	lineage := waits || slices.ContainsFunc(e.Values, func(v Value) bool { return v.hasLineage() })
	if c.more(lineage || e.Refreshed != 0) {
		number(c, &e.Refreshed)
	}
	if c.more(lineage) {
		for i := range e.Values {
			e.Values[i].Lineage.fields(c)
		}
	}
	if c.more(waits) {
		for i := range sized(c, &e.WaitsFor) {
			number(c, &e.WaitsFor[i])
		}
	}
	feed = c.more(feed)
	for i := range e.Values {
		if feed {
			e.Values[i].Feed.fields(c)
		} else if c.reading {
			e.Values[i].assumeFeedTimes()
		}
	}
}

func (v *Value) firstFields(c *coder) {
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
}

func (v *Value) fields(c *coder) {
	v.firstFields(c)
	v.Stamp.fields(c)
	for i := range sized(c, &v.Tags) {
		text(c, &v.Tags[i])
	}
	text(c, &v.Data)
}

// A Version says which value of an entry is a node's.
type Version struct {
	Name string // of the values that it writes

	// Earlier is the name under which an earlier release stored the same values, or "". The node reads such a value for
	// as long as the entry has none of its own.
	Earlier string
}

// Value returns the value of a version, or nil.
func (e *Entry) Value(version Version) *Value {
	var earlier *Value
	for i := range e.Values {
		v := &e.Values[i]
		if v.Version == version.Name {
			return v
		}
		if version.Earlier != "" && v.Version == version.Earlier {
			earlier = v
		}
	}
	return earlier
}

// ValueID returns the ID of a version's value, or 0.
func (e *Entry) ValueID(version Version) uint64 {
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

// NoteRefresh makes way for the result of a Refresh as a Set would: it drops every value, and ends every other load.
//
// IDs are odd, so that of a load without the lease is noted as one less: it shows that there was a Refresh, and matches
// no value. InvalidatedAt moves on, so that the loss of the Refresh shows, but stays too far back to start OriginLag.
func (e *Entry) NoteRefresh(id uint64, leased bool, now clock.Unix) {
	e.Era = NewEra()
	e.InvalidatedAt = max(e.InvalidatedAt+1, now.Add(-TombstoneTTL))
	e.Lease = Lease{}
	e.WaitsFor = nil
	e.Values = nil
	e.Refreshed = id
	if !leased {
		e.Refreshed--
	}
}

// LastRefresh returns the value of the entry's last Refresh, with or without the lease; or nil if that has gone.
func (e *Entry) LastRefresh() *Value {
	for i := range e.Values {
		if e.Refreshed != 0 && e.Values[i].ID == e.Refreshed|1 {
			return &e.Values[i]
		}
	}
	return nil
}

// Displace makes room for one version's value by dropping the data of the others, and reports whether any had some.
// Each leaves a mark with its ID, so that the nodes that hold the value can go on serving it.
func (e *Entry) Displace(version string) (dropped bool) {
	for i := range e.Values {
		if v := &e.Values[i]; v.Version != version && len(v.Data) > 0 {
			mark := v.Unkept()
			mark.Hold = v.End().Sub(v.At)
			mark.ExpiredAt = v.ExpiredAt
			mark.Provisional = true
			*v = *mark
			dropped = true
		}
	}
	return dropped
}

// Unkept returns the mark that stands in the store for a value that could not be kept.
func (v *Value) Unkept() *Value {
	stamp := Stamp{Cleared: v.Stamp.Cleared}
	return &Value{Version: v.Version, ID: v.ID, At: v.At, Delta: v.Delta, Hold: v.Hold, Stamp: stamp}
}

// StandsIn reports whether v is the mark that [Value.Unkept] returns, and not a result whose own TTL was 0.
func (v *Value) StandsIn() bool { return v.TTL == 0 && v.KeepFor == 0 && v.Stamp.Gen == 0 }

// Displaced reports whether v is the mark that [Entry.Displace] left of a value.
func (v *Value) Displaced() bool { return v.TTL == 0 && v.Provisional }

// Life returns how long from now the store must keep the entry.
func (e *Entry) Life(now clock.Unix) time.Duration {
	end := max(e.HeldUntil, e.InvalidatedAt.Add(TombstoneTTL), e.Failure.End(), now.Add(2*e.Lease.TTL))
	for i := range e.Values {
		end = max(end, e.Values[i].End())
	}
	return max(time.Duration(end-now), time.Second)
}

// FreshUntil returns when the value turns stale.
func (v *Value) FreshUntil() clock.Unix {
	if end := v.At.Add(v.TTL); v.ExpiredAt == 0 || end < v.ExpiredAt {
		return end
	}
	return v.ExpiredAt
}

// End returns when nobody has a use for the value any more.
func (v *Value) End() clock.Unix {
	return max(v.At.Add(v.Hold), v.FreshUntil().Add(max(v.StaleFor, v.StaleIfError, v.KeepFor)))
}

// Expire makes the value stale from at, unless it was marked earlier.
func (v *Value) Expire(at clock.Unix) {
	if at != 0 && (v.ExpiredAt == 0 || at < v.ExpiredAt) {
		v.ExpiredAt = at
	}
}

// CutShort makes the value stale at until, because its load may have read the origin too soon after a change. It may be
// served for grace after that, while it is refreshed, but never for longer than it could have been.
func (v *Value) CutShort(until clock.Unix, grace time.Duration) {
	left := until.Sub(v.At)
	if v.TTL == 0 {
		return
	}
	if left+grace <= 0 {
		v.Expire(v.At)
	}
	// The TTL stays positive: the next result can be kept, so the fleet should still share one load for it.
	ttl := min(v.TTL, max(left, 1))
	window := max(left+grace-ttl, 0)
	v.Provisional = v.Provisional || ttl < v.TTL
	v.StaleFor = min(v.TTL+v.StaleFor-ttl, window)
	v.StaleIfError = min(v.StaleIfError, window)
	v.KeepFor = min(v.KeepFor, window)
	v.TTL = ttl
}

// LimitFreshness makes the value stale at by, at the latest.
func (v *Value) LimitFreshness(by clock.Unix) {
	if left := by.Sub(v.At); v.TTL > 0 && left < v.TTL {
		v.TTL = max(left, 1)
		v.Provisional = true
	}
}
