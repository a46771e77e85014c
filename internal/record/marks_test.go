package record_test

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// clearedHead returns a head that was made at noon, after a Clear of each member in turn, a second apart.
func clearedHead(members ...string) record.Head {
	h := record.Head{Stamp: record.Stamp{Cleared: uint64(noon), Gen: 1}}
	for i, member := range members {
		h.Clear([]string{member}, noon.Add(time.Duration(i+1)*time.Second))
	}
	return h
}

func TestLastClearOfAMemberIsItsOwnOrTheGroups(t *testing.T) {
	first := noon.Add(time.Second)
	second := noon.Add(2 * time.Second)
	for _, c := range []struct {
		cleared []string
		want    clock.Unix
	}{
		{nil, 0},
		{[]string{"prices"}, first},
		{[]string{""}, first},
		{[]string{"users"}, 0},
		{[]string{"users", "pages"}, 0},
		{[]string{"prices", "users"}, first},
		{[]string{"", "users"}, first},
		{[]string{"prices", ""}, second},
		{[]string{"", "prices"}, second},
	} {
		h := record.ParseHead(clearedHead(c.cleared...).Marshal())
		if got := h.LastClearOf("prices"); got != c.want {
			t.Errorf("after Clears of %q: got %v, want %v", c.cleared, got, c.want)
		}
	}
}

func TestLastClearIsNotDatedByAMarkFromAClockThatIsAhead(t *testing.T) {
	h := clearedHead()
	earlier := noon.Add(-time.Hour)
	h.Clear([]string{"prices"}, earlier)
	if got := h.LastClearOf("prices"); got != earlier {
		t.Errorf("got %v, want %v", got, earlier)
	}
}

// Release d7a5376 writes a head that ends before its first mark, and drops that field when it rewrites one.
func TestHeadWithoutItsFirstMarkKeepsEveryClearAndOnlySeemsClearedWhenItWasMade(t *testing.T) {
	whole := clearedHead("users")
	raw := whole.Marshal()
	field := binary.AppendUvarint(nil, uint64(noon))
	end := len(raw) - crc32.Size - len(field)
	if !slices.Equal(raw[end:][:len(field)], field) {
		t.Fatal("the first mark is not the head's last field")
	}
	sum := crc32.Checksum(raw[store.RevisionLen:end], crc32.MakeTable(crc32.Castagnoli))
	old := record.ParseHead(binary.LittleEndian.AppendUint32(raw[:end], sum))

	if !old.Equal(&whole) {
		t.Fatalf("got the marks %v and the stamp %+v, want %v and %+v", old.Marks(), old.Stamp, whole.Marks(), whole.Stamp)
	}
	for member, want := range map[string]clock.Unix{"users": noon.Add(time.Second), "prices": noon} {
		if got := old.LastClearOf(member); got != want {
			t.Errorf("last Clear of %s: got %v, want %v", member, got, want)
		}
	}
}
