package record_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/internal/record"
)

func TestFeedNoticeComesBackWholeOrNotAtAll(t *testing.T) {
	progress := record.Progress{
		Term: 7, Leader: "host/1", Batches: 3, Position: record.Position{Epoch: 9, Offset: 1 << 40}, AsOf: noon, Lag: ms,
	}
	if got := record.ParseProgress(progress.Marshal()); got != progress {
		t.Errorf("got %+v, want %+v", got, progress)
	}
	notice := record.FeedNotice{Progress: progress, Changed: []uint64{1, 1<<64 - 1}}
	message := notice.Message()
	if got := record.ParseFeedNotice(message); !reflect.DeepEqual(got, notice) {
		t.Errorf("got %+v, want %+v", got, notice)
	}
	for length := range len(message) - 4 {
		if got := record.ParseFeedNotice(message[:length]); got.Term != 0 {
			t.Errorf("the first %d bytes gave %+v", length, got)
		}
	}
}

func TestValueThatLostItsFeedTimesIsTrustedNoLonger(t *testing.T) {
	times := record.FeedTimes{ReadAt: noon, Until: noon.Add(time.Second)}
	sources := []record.Source{{Name: record.WholeFeed}, {Name: record.AnyChange}}
	for name, c := range map[string]struct {
		stored record.Lineage
		want   record.FeedTimes
	}{
		"kept":              {record.Lineage{Sources: sources, Feed: times}, times},
		"lost":              {record.Lineage{Sources: sources[:1]}, record.FeedTimes{ReadAt: 1}},
		"lost, with an end": {record.Lineage{Sources: sources}, record.FeedTimes{ReadAt: 1, Until: 1}},
		"never there":       {record.Lineage{Sources: []record.Source{{Name: record.TagSource("t")}}}, record.FeedTimes{}},
	} {
		stored := record.Entry{Values: []record.Value{{Version: "other"}, {Lineage: c.stored}}}
		e, err := record.ParseEntry(stored.Marshal())
		if err != nil || e.Values[0].Feed != (record.FeedTimes{}) || e.Values[1].Feed != c.want {
			t.Errorf("%s: got %+v, %v", name, e.Values, err)
		}
	}
}
