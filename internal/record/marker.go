package record

import "github.com/corral/corral/internal/clock"

// Marker returns the record by which a node notices that a server has gone back in time.
func Marker(n uint64) []byte {
	c := begin(kindMarker, 0)
	number(c, &n)
	return c.seal()
}

// ParseMarker reads a marker's number. No record, and a damaged one, give 0.
func ParseMarker(raw []byte) (n uint64) {
	if c, _ := open(raw, kindMarker); c != nil {
		number(c, &n)
	}
	return n
}

// An Anchor shows that a server has not been emptied since some time. The zero Anchor means that there is none.
type Anchor struct {
	Made  clock.Unix
	Until clock.Unix // when the store drops the record
}

// Marshal returns the anchor's bytes under a new revision.
func (a Anchor) Marshal() []byte {
	c := begin(kindAnchor, 0)
	a.fields(c)
	return c.seal()
}

// ParseAnchor reads an anchor. No record, and a damaged one, give the zero Anchor.
func ParseAnchor(raw []byte) (a Anchor) {
	if c, _ := open(raw, kindAnchor); c != nil {
		a.fields(c)
	}
	return a
}

func (a *Anchor) fields(c *coder) {
	number(c, &a.Made)
	number(c, &a.Until)
}
