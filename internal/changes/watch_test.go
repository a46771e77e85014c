package changes_test

import (
	"strconv"
	"testing"

	"github.com/corral/corral/internal/changes"
	"github.com/corral/corral/internal/clock"
)

func watchOf(log *changes.Log) *changes.Watch {
	track := func(name string) *changes.Tracker { return log.Track(changes.NameOf(name)) }
	return &changes.Watch{
		Key: track("key"), Cache: track("cache"),
		Others: []changes.Dependency{{Tracker: track("tag")}, {Tracker: track("source"), IsSource: true}},
	}
}

func record(name string, kind changes.Kind) func(*changes.Log) {
	return func(log *changes.Log) { log.Record(changes.NameOf(name), kind) }
}

func TestLogIsQuietUntilSomethingThatAValueWatchesChanges(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*changes.Log)
		quiet  bool
	}{
		"nothing":      {func(*changes.Log) {}, true},
		"another name": {record("another", changes.Deleted), true},
		"more other names than the log keeps": {func(log *changes.Log) {
			for i := range 10_000 {
				log.Record(changes.NameOf(i), changes.Deleted)
			}
		}, true},
		"its key":    {record("key", changes.Expired), false},
		"its cache":  {record("cache", changes.Deleted), false},
		"its tag":    {record("tag", changes.Deleted), false},
		"its source": {record("source", changes.Expired), false},
		"everything": {func(log *changes.Log) { log.RecordAll(changes.Any) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			ticks := clock.New()
			log := changes.New(ticks)
			watch := watchOf(log)
			since := ticks.Tick()
			record("earlier", changes.Deleted)(log)
			if !log.Quiet(watch, since) { // which the watch may remember
				t.Fatal("the log is not quiet before the change")
			}

			c.change(log)
			for range 2 {
				if got := log.Quiet(watch, since); got != c.quiet {
					t.Errorf("Quiet = %v, want %v", got, c.quiet)
				}
			}
			if !log.Quiet(watch, ticks.Tick()) {
				t.Error("the log is not quiet since a tick after the change")
			}
		})
	}
}

func TestFeedsChangesPushOutNoOthers(t *testing.T) {
	ticks := clock.New()
	log := changes.New(ticks)
	row := log.Track(changes.FeedNameOf("row"))
	latest := log.Latest()
	for i := range 100_000 {
		log.RecordFeed(changes.FeedNameOf(strconv.Itoa(i)))
	}
	if log.Invalidated(changes.NameOf("key")) != 0 || row.Last(changes.Any) != 0 || log.Latest() != latest {
		t.Error("changes to other rows show on a key, on a tracked row, or to hits")
	}
}

func TestFeedsChangeShowsOnAWatchThatBeginsLater(t *testing.T) {
	for name, track := range map[string]func(*changes.Log) *changes.Tracker{
		"its name": func(log *changes.Log) *changes.Tracker { return log.Track(changes.FeedNameOf("row")) },
		"anything": (*changes.Log).TrackAnything,
	} {
		ticks := clock.New()
		log := changes.New(ticks)
		watch := watchOf(log)
		since := ticks.Tick()
		log.RecordFeed(changes.FeedNameOf("row"))
		watch.Others = append(watch.Others, changes.Dependency{Tracker: track(log)})
		if log.Quiet(watch, since) {
			t.Errorf("the log is quiet for a watch of %s", name)
		}
	}
}
