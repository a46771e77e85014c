package record_test

import (
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/record"
)

func TestAnchorComesBackAndNothingElsePassesForOne(t *testing.T) {
	anchor := record.Anchor{Made: noon, Until: noon.Add(time.Hour)}
	raw := anchor.Marshal()
	if got := record.ParseAnchor(raw); got != anchor {
		t.Errorf("got %+v, want %+v", got, anchor)
	}
	damaged := slices.Clone(raw)
	damaged[len(raw)-5]++
	for name, other := range map[string][]byte{
		"no record":   nil,
		"placeholder": record.Placeholder(),
		"marker":      record.Marker(7),
		"cut short":   raw[:len(raw)-1],
		"damaged":     damaged,
	} {
		if got := record.ParseAnchor(other); got != (record.Anchor{}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
