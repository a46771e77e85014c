package record

import (
	"maps"
	"slices"

	"github.com/corral/corral/internal/clock"
)

// maxMarks is how many members' marks a Head keeps. The oldest then counts as a Clear of the whole group.
const maxMarks = 256

// Marks has, for each member of a group, the Stamp.Cleared below which its values are dead, and those built from them.
// The mark under "" is for all values. Marks are never changed in place.
type Marks map[string]uint64

// Kills reports whether a Clear has come since the load of a member's value began.
func (m Marks) Kills(member string, v *Value) bool {
	if v.Stamp.Cleared < m[""] {
		return true
	}
	return len(m) > 1 && (v.Stamp.Cleared < m[member] || slices.ContainsFunc(v.Sources, func(s Source) bool {
		member, _, _ := s.Name.Key()
		return v.Stamp.Cleared < m[member]
	}))
}

// Covers reports whether m has all the Clears of other.
func (m Marks) Covers(other Marks) bool {
	for member, mark := range other {
		if mark > m.Of(member) {
			return false
		}
	}
	return true
}

// Of returns the mark that holds for a member.
func (m Marks) Of(member string) uint64 { return max(m[""], m[member]) }

// With returns the later of each two marks.
func (m Marks) With(other Marks) Marks {
	both := Marks{"": 0}
	maps.Copy(both, m)
	for member, mark := range other {
		both[member] = max(both[member], mark)
	}
	if len(both) > maxMarks {
		both[""] = max(both[""], slices.Sorted(maps.Values(both))[len(both)-maxMarks])
	}
	maps.DeleteFunc(both, func(member string, mark uint64) bool { return member != "" && mark <= both[""] })
	return both
}

// Marks returns the head's marks.
func (h *Head) Marks() Marks {
	if h.marks == nil {
		return Marks{"": h.Cleared}
	}
	return h.marks
}

// AddMarks raises the head's marks.
func (h *Head) AddMarks(m Marks) {
	all := h.Marks().With(m)
	h.Cleared = slices.Max(slices.Collect(maps.Values(all)))
	h.marks = all
	if len(all) == 1 {
		h.marks = nil
	}
}

// Clear notes a Clear of each of the members, of which "" is all. A mark is the time, unless a clock is behind.
func (h *Head) Clear(members []string, now clock.Unix) {
	if h.ClearedAt == 0 {
		h.firstMark = h.Marks()[""]
	}
	marks := Marks{}
	for _, member := range members {
		marks[member] = max(h.Cleared+1, uint64(now))
	}
	h.AddMarks(marks)
	h.ClearedAt = now
}

// LastClearOf returns when a Clear last took a member's values, or 0.
func (h *Head) LastClearOf(member string) clock.Unix {
	mark := h.Marks().Of(member)
	if mark == h.firstMark {
		return 0
	}
	return min(clock.Unix(mark), h.ClearedAt)
}

// marksField codes the marks, which follow a head's other fields only if a member has one of its own.
func (h *Head) marksField(c *coder) {
	if !c.more(h.marks != nil) {
		return
	}
	members := slices.Sorted(maps.Keys(h.marks))
	marks := make(Marks, len(members))
	for i := range sized(c, &members) {
		text(c, &members[i])
		mark := h.marks[members[i]]
		number(c, &mark)
		marks[members[i]] = mark
	}
	h.marks = marks
	if c.more(h.firstMark != 0) {
		number(c, &h.firstMark)
	}
}
