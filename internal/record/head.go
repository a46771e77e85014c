package record

import "hash/crc32"

// A Stamp places a load among the invalidations that cover many keys, without trusting any clock.
type Stamp struct {
	// Cleared rises with each Clear. A value with a lower one is dead.
	Cleared uint64
	// Count rises with each DeleteTags and ExpireTags. It is comparable only within one Gen, which is drawn anew
	// when the Head was lost.
	Gen, Count uint64
}

// The Head is the one record that a cache's Name has for itself. The zero Head means that there is none.
type Head struct {
	Stamp
	ClearedAt  int64 // 0 unless Clear was called
	AdvancedAt int64 // when Count last rose
	Until      int64 // when the store drops the record

	// Groups has, for each group of tags, the Count of the last invalidation among them. It is what is still known of a
	// tag whose own record is gone.
	Groups [tagGroups]uint64
}

const tagGroups = 256

// Group returns the count of the group that a tag is in, given the key of its record.
func (h *Head) Group(tagKey string) *uint64 {
	return &h.Groups[crc32.Checksum([]byte(tagKey), castagnoli)%tagGroups]
}

// A Tag says which loads came too early for a tag's last invalidations. The zero Tag means that there is no record,
// which kills every value that has the tag.
type Tag struct {
	Gen                  uint64
	Deleted, Expired     uint64 // the Head's Count at the time
	DeletedAt, ExpiredAt int64
	Until                int64 // when the store drops the record
}

// Kills reports whether a value whose load began at s is deleted.
func (t Tag) Kills(s Stamp) bool { return t.Gen == 0 || t.Gen != s.Gen || t.Deleted > s.Count }

// Expires reports whether a value whose load began at s is stale, from ExpiredAt.
func (t Tag) Expires(s Stamp) bool { return t.Expired > s.Count }

// ParseHead reads a head. No record, and a damaged one, give the zero Head.
func ParseHead(raw []byte) (h Head) {
	if c, _ := open(raw, kindHead); c != nil {
		if h.fields(c); !c.short {
			return h
		}
	}
	return Head{}
}

// ParseTag reads a tag's record. No record, and a damaged one, give the zero Tag.
func ParseTag(raw []byte) (t Tag) {
	if c, _ := open(raw, kindTag); c != nil {
		if t.fields(c); !c.short {
			return t
		}
	}
	return Tag{}
}

// Marshal returns the head's bytes under a new revision.
func (h Head) Marshal() []byte {
	c := begin(kindHead, 0)
	h.fields(c)
	return c.seal()
}

// Marshal returns the tag's bytes under a new revision.
func (t Tag) Marshal() []byte {
	c := begin(kindTag, 0)
	t.fields(c)
	return c.seal()
}

func (s *Stamp) fields(c *coder) {
	number(c, &s.Cleared)
	number(c, &s.Gen)
	number(c, &s.Count)
}

func (h *Head) fields(c *coder) {
	h.Stamp.fields(c)
	number(c, &h.ClearedAt)
	number(c, &h.AdvancedAt)
	number(c, &h.Until)
	for i := range h.Groups {
		number(c, &h.Groups[i])
	}
}

func (t *Tag) fields(c *coder) {
	number(c, &t.Gen)
	number(c, &t.Deleted)
	number(c, &t.Expired)
	number(c, &t.DeletedAt)
	number(c, &t.ExpiredAt)
	number(c, &t.Until)
}
