package changes

import (
	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/clock"
)

// A feed changes thousands of names a second, most of which no value has. Among the recent changes they would push out
// all the others. So a change to a feed's name that is not tracked is remembered only in the name's bucket.

const feedBuckets = 4096

// FeedNameOf returns the name of a feed's source, given the key of its record. It is the same in every process.
func FeedNameOf(key string) Name { return Name(xxhash.Sum64String(key)) | 1 }

func (n Name) isFeeds() bool { return n&1 == 1 }

func (n Name) bucket() Name { return n >> 1 % feedBuckets }

// RecordFeed notes that a feed's names have been deleted.
func (l *Log) RecordFeed(names ...Name) {
	if len(names) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		l.buckets = make([]clock.Tick, feedBuckets)
	}
	tick := l.clock.Tick()
	watched := l.anythingWatched
	for _, name := range names {
		l.buckets[name.bucket()] = tick
		if t := l.tracked[name].Value(); t != nil {
			t.record(Deleted, tick)
			watched = true
		}
	}
	l.anything.record(Deleted, tick)
	if watched { // otherwise hits need not look at their trackers
		l.latest.Raise(tick)
	}
}

// lastInBucket is [Log.last] for a feed's name.
func (l *Log) lastInBucket(name Name, k Kind) clock.Tick {
	if l.buckets == nil || k == Expired {
		return 0
	}
	return l.buckets[name.bucket()]
}
