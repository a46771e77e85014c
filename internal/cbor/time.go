package cbor

import (
	"io/fs"
	"sync"
	"time"
)

// A time in UTC is written as its instant. Any other is an array, whose length tells which of these it is.
const (
	namedZoneLen = 2 // instant, name in the time zone database
	fixedZoneLen = 3 // instant, abbreviation, offset in seconds
	localZoneLen = 4 // the same, and then "Local"
)

func (e *encoder) encodeTime(t time.Time) *problem {
	location := t.Location()
	abbreviation, offset := t.Zone()
	switch {
	case location == time.UTC:
		e.buf = appendInstant(e.buf, t)
	case location == time.Local:
		e.buf = appendInstant(appendLength(e.buf, majorArray, localZoneLen), t)
		e.buf = appendInt(appendString(e.buf, abbreviation), int64(offset))
		e.buf = appendString(e.buf, "Local")
	case isInFixedZone(t):
		e.buf = appendInstant(appendLength(e.buf, majorArray, fixedZoneLen), t)
		e.buf = appendInt(appendString(e.buf, abbreviation), int64(offset))
	case isInNamedZone(t):
		e.buf = appendInstant(appendLength(e.buf, majorArray, namedZoneLen), t)
		e.buf = appendString(e.buf, location.String())
	default:
		return &problem{why: "its time zone is not one that time.LoadLocation finds"}
	}
	return nil
}

func isInFixedZone(t time.Time) bool {
	abbreviation, _ := t.Zone()
	if abbreviation != t.Location().String() {
		return false
	}
	start, end := t.ZoneBounds()
	return start.IsZero() && end.IsZero()
}

func isInNamedZone(t time.Time) bool {
	location := loadLocation(t.Location().String())
	if location == nil {
		return false
	}
	abbreviation, offset := t.Zone()
	return readsAs(t.In(location), abbreviation, offset)
}

func readsAs(t time.Time, abbreviation string, offset int) bool {
	gotAbbreviation, gotOffset := t.Zone()
	return gotAbbreviation == abbreviation && gotOffset == offset
}

// The labels of an instant whose year has no place in RFC 3339.
var (
	secondsLabel     = string(appendString(nil, "seconds"))
	nanosecondsLabel = string(appendString(nil, "nanoseconds"))
)

func appendInstant(buf []byte, t time.Time) []byte {
	t = t.UTC()
	if t.Year() >= 0 && t.Year() <= 9999 {
		text := t.AppendFormat(make([]byte, 0, len(time.RFC3339Nano)), time.RFC3339Nano)
		return append(appendLength(buf, majorText, len(text)), text...)
	}
	buf = appendLength(buf, majorMap, 2)
	buf = appendInt(append(buf, secondsLabel...), t.Unix())
	return appendInt(append(buf, nanosecondsLabel...), int64(t.Nanosecond()))
}

func (r *reader) time() time.Time {
	if !r.nextIs(majorArray) {
		return r.instant()
	}
	length := r.head(majorArray)
	t := r.instant()
	name := string(r.bytes())
	if length == namedZoneLen {
		location := loadLocation(name)
		if location == nil {
			r.fail("its time zone is not one that time.LoadLocation finds here")
			return time.Time{}
		}
		return t.In(location)
	}
	offset := int(r.int())
	if length == fixedZoneLen {
		return t.In(time.FixedZone(name, offset))
	}
	r.require(length == localZoneLen && string(r.bytes()) == "Local")
	if readsAs(t.Local(), name, offset) {
		return t.Local()
	}
	return t.In(time.FixedZone(name, offset)) // Local is another zone here, and the clock's reading must not change
}

func (r *reader) instant() (t time.Time) {
	if r.nextIs(majorText) {
		r.require(t.UnmarshalText(r.bytes()) == nil)
		return t.UTC()
	}
	r.require(r.head(majorMap) == 2 && r.skipAll(secondsLabel))
	seconds := r.int()
	r.require(r.skipAll(nanosecondsLabel))
	return time.Unix(seconds, r.int()).UTC()
}

// locations has a *time.Location for each name that was found, so the time zone database bounds it.
var locations sync.Map

// loadLocation returns the zone of that name, or nil.
func loadLocation(name string) *time.Location {
	if known, ok := locations.Load(name); ok {
		return known.(*time.Location)
	}
	if name == "Local" || !fs.ValidPath(name) {
		return nil
	}
	location, err := time.LoadLocation(name)
	if err != nil {
		return nil
	}
	known, _ := locations.LoadOrStore(name, location)
	return known.(*time.Location)
}
