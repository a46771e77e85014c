package operate

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"

	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
)

// A Source is a key that a value was built from, at any depth, a tag that such a key had, or something in a feed's
// database that was read for either.
type Source struct {
	Cache  string `json:"cache,omitempty"` // only for a key
	Key    string `json:"key,omitempty"`
	Tag    string `json:"tag,omitempty"`
	Feed   string `json:"feed,omitempty"` // its name in the store
	Change Change `json:"change,omitempty"`
}

// A Change is what has happened to a tag or a source since a value's load began. It is empty if nothing has.
type Change string

// The changes. All but WasExpired delete the value.
const (
	WasDeleted Change = "deleted" // or Set
	WasExpired Change = "expired"
	WasCleared Change = "cleared" // the source's cache
	WasLost    Change = "lost"    // its record, by the store
)

// String is printable.
func (s Source) String() string {
	switch {
	case s.Feed != "":
		return describeFeedSource(s.Feed)
	case s.Cache == "":
		return "tag " + keytext.String(s.Tag)
	}
	return keytext.String(s.Cache) + " " + printable(s.Key)
}

// feedRows matches the names of rows, as docs/format.md gives them. The name of a table ends in a quote if it has an =.
var feedRows = regexp.MustCompile(`(?s)^(.+)=([^="]+)$`)

func describeFeedSource(name string) string {
	rows := feedRows.FindStringSubmatch(name)
	switch source := record.FeedSource(name); {
	case source == record.WholeFeed:
		return "database: any DDL, or gap in the feed"
	case source == record.AnyChange:
		return "database: any change, since something that was read cannot be followed"
	case rows == nil:
		return "table " + printable(name)
	case rows[2] == "*":
		return "column " + printable(rows[1]) + ": any write whose values the feed cannot list"
	case rows[2][0] == '~':
		return "rows " + printable(rows[1]) + " = a text whose SHA-256 starts " + printable(rows[2][1:])
	}
	return "rows " + printable(rows[1]) + " = " + printable(rows[2])
}

func changeOf(t record.Tag, stamp record.Stamp) Change {
	switch {
	case t.Gen == 0 || t.Gen != stamp.Gen:
		return WasLost
	case t.Kills(stamp):
		return WasDeleted
	case t.Expires(stamp):
		return WasExpired
	}
	return ""
}

func sourceOf(name record.SourceName, change Change, stamp record.Stamp, marks record.Marks) Source {
	if inFeed, ok := name.Feed(); ok {
		return Source{Feed: inFeed, Change: change}
	}
	member, text, isKey := name.Key()
	if !isKey {
		tag, _ := name.Tag()
		return Source{Tag: tag, Change: change}
	}
	if stamp.Cleared < marks[member] {
		change = WasCleared
	}
	return Source{Cache: nameOfMember(member), Key: text, Change: change}
}

// nameOfMember returns a member's Name, given that as it is in keys.
func nameOfMember(member string) string {
	name, _ := url.QueryUnescape(member)
	return cmp.Or(name, member)
}

// explain lists the sources of a value that has been checked, and names the invalidation that the check found, if any.
func (f *Fleet) explain(c protocol.Case, verdict protocol.Verdict, head record.Head) (sources []Source, why string) {
	v := c.Value
	marks := head.Marks()
	records := c.Records
	if hasTooManySources(v) {
		records = records[:len(v.Tags)]
	}
	all := make([]Source, len(records)) // the value's own tags, and then its sources
	for i, item := range records {
		change := changeOf(record.ParseTag(item.Value), v.StampFor(i))
		if i < len(v.Tags) {
			all[i] = Source{Tag: v.Tags[i], Change: change}
		} else {
			all[i] = sourceOf(v.Sources[i-len(v.Tags)].Name, change, v.Stamp, marks)
		}
	}
	var cause string
	first := func(change Change) bool {
		i := slices.IndexFunc(all, func(s Source) bool { return s.Change == change })
		if i >= len(v.Tags) {
			cause = "source " + all[i].String()
		} else if i >= 0 {
			cause = all[i].String()
		}
		return i >= 0
	}
	owner := "cache"
	if f.records.Group {
		owner = "group"
	}
	switch {
	case first(WasDeleted):
		why = "by " + cause
	case verdict.Deleted && f.wasDisabled(v):
		why = "the cache, or one that it was built from, has been disabled"
	case first(WasCleared):
		why = "by " + cause + ", whose cache was cleared"
	case first(WasLost):
		why = "the store lost the record of " + cause
	case verdict.Deleted && head.Gen == 0:
		why = "the store lost the " + owner + "'s head record; an idle node may yet put it back"
	case verdict.Deleted && v.Stamp.Cleared < marks[""]:
		why = "the " + owner + " was cleared"
	case verdict.Deleted && hasTooManySources(v) && v.Stamp.Cleared >= marks[f.records.Member]:
		why = "by some invalidation in the group"
	case verdict.Deleted:
		why = "the cache was cleared"
	case first(WasExpired):
		why = "expired by " + cause
	default:
		why = ownReason(v)
	}
	return all[len(v.Tags):], why
}

func hasTooManySources(v *record.Value) bool {
	return len(v.Sources) > 0 && v.Sources[len(v.Sources)-1].Name == record.Everything
}

// ownReason is what the value's own record says of a life that is shorter than its policy's.
func ownReason(v *record.Value) string {
	switch {
	case v.Displaced():
		return "it did not fit in the record beside a newer version"
	case v.StandsIn():
		return "it is too large, or the store is full or could not confirm one of its tags or sources"
	case v.ExpiredAt != 0 && (!v.Provisional || v.TTL > 1): // a load that outlasted OriginLag is marked as by Expire
		return "expired by key"
	case v.Provisional && v.FreshBy != 0 && (v.EndsBy == 0 || v.FreshBy < v.EndsBy):
		return "cut short because a source failed, was stale, or could not be confirmed"
	case v.Provisional:
		return "cut short by OriginLag"
	}
	return ""
}
