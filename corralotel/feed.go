package corralotel

import "github.com/corral/corral"

var feedFigures = figures[corral.FeedStats]{
	nameKey: groupKey,
	counters: []figure[corral.FeedStats]{
		{"corral.feed.rows", "{row}", "Changed rows that the leader read.",
			func(s *corral.FeedStats) int64 { return int64(s.Rows) }},
		{"corral.feed.wildcards", "{wildcard}", "Times that a column had too many changed values to list.",
			func(s *corral.FeedStats) int64 { return int64(s.Wildcards) }},
		{"corral.feed.gaps", "{gap}", "Times that the leader deleted every value of the feed.",
			func(s *corral.FeedStats) int64 { return int64(s.Gaps) }},
		{"corral.feed.unfollowed", "{read}", "Reads by loaders of something that the feed cannot follow.",
			func(s *corral.FeedStats) int64 { return int64(s.Unfollowed) }},
	},
	levels: []figure[corral.FeedStats]{
		{"corral.feed.leaders", "{feed}", "Feeds that follow the database.",
			func(s *corral.FeedStats) int64 { return oneIf(s.Leader) }},
	},
	gauges: []figure[corral.FeedStats]{
		{"corral.feed.wal.retained", "By", "Size of the WAL that the replication slot holds back.",
			func(s *corral.FeedStats) int64 { return s.RetainedWAL }},
		{"corral.feed.wal.limit", "By", "Most WAL that the replication slot may hold back before it is lost.",
			func(s *corral.FeedStats) int64 { return s.MaxRetainedWAL }},
	},
	durations: []figure[corral.FeedStats]{
		{"corral.feed.lag", "s", "How far this process may be behind the database's commits.",
			func(s *corral.FeedStats) int64 { return s.Lag.Nanoseconds() }},
	},
}
