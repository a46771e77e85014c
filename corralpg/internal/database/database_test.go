package database

import (
	"regexp"
	"strings"
	"testing"
)

func TestEachGroupHasAValidNameOfItsOwn(t *testing.T) {
	long := strings.Repeat("a", 100)
	valid := regexp.MustCompile(`^[a-z0-9_]{1,63}$`)
	seen := map[string]string{}
	for _, group := range []string{"my_shop", "My_shop", "my-shop", "my__shop", "my shop", "商店", "店", long, long + "b",
		strings.TrimPrefix(NameOf("Shop"), "corral_"), "Shop"} {
		name := NameOf(group)
		if slot := name + "_4294967295"; !valid.MatchString(slot) || seen[name] != "" {
			t.Errorf("%q has the slot %s, and shares it with %q", group, slot, seen[name])
		}
		seen[name] = group
	}
	// Processes of different releases must agree on these.
	for group, want := range map[string]string{"my_shop": "corral_my_shop", "my-shop": "corral_my_shop__d703f44cc4ad"} {
		if got := NameOf(group); got != want {
			t.Errorf("%q is %s, want %s", group, got, want)
		}
	}
}

func TestASnapshotShowsTheTransactionsThatHadEndedAlsoAsIdsWrap(t *testing.T) {
	const wrap = 1 << 32
	s := Snapshot{next: wrap + 10, running: []int64{wrap - 5, wrap + 7}}
	for xid, want := range map[uint32]bool{
		wrap - 6: true, wrap - 5: false, 6: true, 7: false, 9: true, 10: false, 1000: false,
	} {
		if got := s.Shows(xid); got != want {
			t.Errorf("Shows(%d) is %v", xid, got)
		}
	}
	if s := (Snapshot{next: wrap - 1}); s.Shows(3) {
		t.Error("it shows an id from after the wrap")
	}
}
