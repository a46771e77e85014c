package corralotel

import (
	"go.opentelemetry.io/otel/attribute"

	"github.com/corral/corral"
)

var cacheFigures = figures[corral.Stats]{
	nameKey: cacheKey,
	splitCounters: []splitFigure[corral.Stats]{
		{"corral.reads", "{key}", "Keys read, by how the read was answered.", readsByOutcome},
		{"corral.loads", "{key}", "Keys that loaders were asked for, by why.", loadsByCause},
	},
	counters: []figure[corral.Stats]{
		{"corral.loads.failed", "{key}", "Keys whose load failed.",
			func(s *corral.Stats) int64 { return int64(s.LoadErrors) }},
		{"corral.loads.saved", "{key}", "Reads that would have loaded, but shared a load or went on while one ran.",
			func(s *corral.Stats) int64 { return int64(s.LoadsSaved) }},
		{"corral.loads.shed", "{key}", "Loads not made because the Limiter had no room.",
			func(s *corral.Stats) int64 { return int64(s.LoadsShed) }},
		{"corral.loads.not_kept", "{key}", "Results dropped because of their Policy, their size or a full store.",
			func(s *corral.Stats) int64 { return int64(s.NotKept) }},
		{"corral.commits.refused", "{key}", "Results dropped because the key was invalidated or the lease lost.",
			func(s *corral.Stats) int64 { return int64(s.RefusedCommits) }},
		{"corral.backoffs", "{key}", "Reads that did not load because the fleet was backing off.",
			func(s *corral.Stats) int64 { return int64(s.Backoffs) }},
		{"corral.undecodable", "{entry}", "Damaged or foreign entries met in the store.",
			func(s *corral.Stats) int64 { return int64(s.Undecodable) }},
		{"corral.invalidations", "{invalidation}", "Keys and tags deleted, expired or set, and Clears.",
			func(s *corral.Stats) int64 { return int64(s.Invalidations) }},
		{"corral.store.errors", "{error}", "Store calls that failed or timed out, and writes that were refused.",
			func(s *corral.Stats) int64 { return int64(s.StoreErrors) }},
		{"corral.store.outages", "{outage}", "Times that a server of the store was given up on.",
			func(s *corral.Stats) int64 { return int64(s.Outages) }},
		{"corral.store.head_losses", "{loss}", "Times that the store lost the head record, and so the values with tags.",
			func(s *corral.Stats) int64 { return int64(s.HeadLosses) }},
	},
	levels: []figure[corral.Stats]{
		{"corral.store.down", "{node}", "Nodes that are without some server of the store.",
			func(s *corral.Stats) int64 { return oneIf(s.StoreDown) }},
		{"corral.disabled", "{node}", "Nodes that Disable has turned off.",
			func(s *corral.Stats) int64 { return oneIf(s.Disabled) }},
		{"corral.invalidations.owed", "{invalidation}", "Invalidations that failed and are being retried.",
			func(s *corral.Stats) int64 { return int64(s.OwedInvalidations) }},
		{"corral.entries", "{key}", "About how many keys this process holds.",
			func(s *corral.Stats) int64 { return int64(s.Entries) }},
		{"corral.memory.usage", "By", "Size of the values that this process holds, as MaxBytes measures it.",
			func(s *corral.Stats) int64 { return s.Bytes }},
		{"corral.loads.running", "{call}", "Slots of the Limiter that the cache's loads are using.",
			func(s *corral.Stats) int64 { return int64(s.Limiter.Running) }},
		{"corral.loads.queued", "{call}", "Calls of a loader that wait for a slot of the Limiter.",
			func(s *corral.Stats) int64 { return int64(s.Limiter.Queued) }},
	},
	gauges: []figure[corral.Stats]{
		// Caches and processes share the limit, so no sum of it means anything.
		{"corral.loads.limit", "{call}", "Most loads that the Limiter runs at once.",
			func(s *corral.Stats) int64 { return int64(s.Limiter.Limit) }},
	},
}

func readsByOutcome(s *corral.Stats) map[attribute.KeyValue]int64 {
	counts := map[attribute.KeyValue]int64{}
	for outcome, n := range s.ReadsBy {
		counts[outcomeKey.String(outcome.String())] = int64(n)
	}
	return counts
}

func loadsByCause(s *corral.Stats) map[attribute.KeyValue]int64 {
	counts := map[attribute.KeyValue]int64{}
	for cause, n := range s.LoadsBy {
		counts[causeKey.String(cause.String())] = int64(n)
	}
	return counts
}
