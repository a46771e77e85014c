package record

import (
	"encoding/json"
	"math"
	"os"
	"reflect"
	"testing"
	"time"
)

// goldenLimiter is what testdata/limiter1.json holds: one of each record of a limiter named "db: main".
func goldenLimiter() map[string]any {
	n, tally := LimiterNamesOf("db: main"), Tally{40, 2, 38, -128.5, 3, 413.25, 4.5, -9}
	return map[string]any{
		n.Slot(7):   Slot{Node: 11, Holder: "web-1/4242"},
		n.Waiter(7): Waiter{Node: 13, Urgent: true, Held: 2, Waited: time.Second},
		n.Pause:     Pause{Version: 5, Until: 1e18, Latest: 2e18},
		n.Pace:      Pace{Next: 1e18, Lead: time.Millisecond},
		n.Limit:     Limit{Fixed: 16, Found: 21},
		n.Guard(7):  Guard{Node: 11, Renewed: 1e18},
		n.Census:    Census{Fixed: 16, Processes: []Listing{{"b", 1e18}, {"d", 2e18}}, Caches: []Listing{{"a/b", 3e18}}},
		n.Found("a/b"): Found{
			Written: 2e18, Needed: 1e18,
			Search: Search{
				Limit: 21.5, Held: true, Rounds: 9, Calm: -4, Proven: 12, Baseline: tally, Doubted: true, Halved: true,
				Trial: Trial{Excess: 0.5, Failing: true, AtOnce: 30, Others: 7, Waits: 1},
			},
			Round: Round{Began: 15e17, Loads: tally, Overdue: 1, AtOnce: 800, Weight: 41},
			Nodes: []Share{{Node: 11, Left: time.Second, Slots: 3, Running: 2, Demand: 50, Keys: 70, Open: 1}, {Node: 13}},
		},
	}
}

func TestALimitersStoredRecordsStillOpen(t *testing.T) {
	var stored map[string][]byte
	data, err := os.ReadFile("testdata/limiter1.json")
	if err != nil || json.Unmarshal(data, &stored) != nil {
		t.Fatalf("the golden file cannot be read: %v", err)
	}
	for key, want := range goldenLimiter() {
		forms := [][]byte{stored[key]}
		if written, ok := want.(interface{ Marshal() []byte }); ok {
			forms = append(forms, written.Marshal())
		}
		for _, raw := range forms {
			// It is one kind of record, and counts as none for the readers of the others.
			var got []any
			for _, r := range []any{
				ParseSlot(raw), ParseWaiter(raw), ParsePause(raw), ParsePace(raw), ParseLimit(raw),
				ParseGuard(raw), ParseCensus(raw), ParseFound(raw),
			} {
				if !reflect.ValueOf(r).IsZero() {
					got = append(got, r)
				}
			}
			if !reflect.DeepEqual(got, []any{want}) {
				t.Errorf("%s opens as %+v, want %+v", key, got, want)
			}
		}
	}
}

func TestAFoundLimitThatIsNotANumberCountsAsNone(t *testing.T) {
	for _, limit := range []float64{math.NaN(), math.Inf(1)} {
		if got := ParseFound(Found{Written: 1, Search: Search{Limit: limit}}.Marshal()); got.Written != 0 {
			t.Errorf("a limit of %v opens as %+v", limit, got)
		}
	}
}
