package record

import "github.com/corral/corral/internal/clock"

// A Lineage is what a member's value owes to its sources, and passes on to the values that are built from it.
type Lineage struct {
	Sources []Source   // to any depth, in order of name
	FreshBy clock.Unix // if not 0, when the value stops being fresh, since a source was stale, failed or unconfirmed
	EndsBy  clock.Unix // if not 0, when it and those built from it end, since a load began inside OriginLag
	Feed    FeedTimes
}

// A Source is a tag of a value that has a count of its own, in place of that of the value's Stamp.
type Source struct {
	Name  SourceName
	Count uint64
}

func (v *Value) hasLineage() bool { return len(v.Sources) > 0 || v.FreshBy != 0 || v.EndsBy != 0 }

func (l *Lineage) fields(c *coder) {
	number(c, &l.FreshBy)
	number(c, &l.EndsBy)
	for i := range sized(c, &l.Sources) {
		text(c, &l.Sources[i].Name)
		number(c, &l.Sources[i].Count)
	}
}

// HasDependencies reports whether the value has tags or sources.
func (v *Value) HasDependencies() bool { return len(v.Tags)+len(v.Sources) > 0 }

// StampFor returns the stamp that the i'th of the value's [Names.Dependencies] is compared with.
func (v *Value) StampFor(i int) Stamp {
	stamp := v.Stamp
	if i >= len(v.Tags) {
		stamp.Count = v.Sources[i-len(v.Tags)].Count
	}
	return stamp
}
