package record

import (
	"hash/crc32"
	"maps"

	"github.com/corral/corral/internal/clock"
)

// A Stamp places a load among the invalidations that cover many keys, without trusting any clock.
type Stamp struct {
	// Cleared rises with each Clear. A value with a lower one is dead.
	Cleared uint64
	// Count rises with each DeleteTags and ExpireTags. It is comparable only within one Gen, which is drawn anew
	// when the Head was lost.
	Gen, Count uint64
}

// The Head is the one record that a lone cache's Name, or a group's, has for itself. The zero Head means that there is
// none.
type Head struct {
	Stamp
	ClearedAt  clock.Unix // 0 unless Clear was called
	AdvancedAt clock.Unix // when Count last rose
	Until      clock.Unix // when the store drops the record

	// Buckets has, for each bucket of tags, the Count of the last invalidation among them. It is what is still known of a
	// tag whose own record is gone.
	Buckets [tagBuckets]uint64

	marks     Marks  // nil unless a member of a group has a mark of its own; Cleared is then the highest
	firstMark uint64 // beside marks, the one that the head was made with, which is from no Clear; or 0
}

// Equal reports whether two heads say the same.
func (h *Head) Equal(other *Head) bool {
	return h.Stamp == other.Stamp && h.ClearedAt == other.ClearedAt && h.AdvancedAt == other.AdvancedAt &&
		h.Until == other.Until && h.Buckets == other.Buckets && maps.Equal(h.marks, other.marks)
}

const tagBuckets = 256

// Bucket returns the count of the bucket that a tag is in, given the key of its record.
func (h *Head) Bucket(tagKey string) *uint64 {
	return &h.Buckets[crc32.Checksum([]byte(tagKey), castagnoli)%tagBuckets]
}

// Behind reports whether h is an earlier state of the same generation as other.
func (h *Head) Behind(other *Head) bool {
	behind := h.Count < other.Count
	for i := range h.Buckets {
		behind = behind || h.Buckets[i] < other.Buckets[i]
	}
	return behind && h.Gen == other.Gen
}

// A Tag says which loads came too early for a tag's last invalidations. The zero Tag means that there is no record,
// which kills every value that has the tag.
type Tag struct {
	Gen                  uint64
	Deleted, Expired     uint64 // the Head's Count at the time
	DeletedAt, ExpiredAt clock.Unix
	Until                clock.Unix // when the store drops the record
}

// Kills reports whether a value whose load began at s is deleted.
func (t Tag) Kills(s Stamp) bool { return t.Gen == 0 || t.Gen != s.Gen || t.Deleted > s.Count }

// Expires reports whether a value whose load began at s is stale, from ExpiredAt.
func (t Tag) Expires(s Stamp) bool { return t.Expired > s.Count }

// DeletedBy returns a time after which the tag was not deleted, or 0. Unlike DeletedAt, that holds for a record which
// was made from its bucket, since counts keep up with the clock.
func (t Tag) DeletedBy() clock.Unix { return max(t.DeletedAt, clock.Unix(t.Deleted)*1000) }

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
	for i := range h.Buckets {
		number(c, &h.Buckets[i])
	}
	h.marksField(c)
}

func (t *Tag) fields(c *coder) {
	number(c, &t.Gen)
	number(c, &t.Deleted)
	number(c, &t.Expired)
	number(c, &t.DeletedAt)
	number(c, &t.ExpiredAt)
	number(c, &t.Until)
}
