package drill

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/flushmodel"
)

// A Flush is how the callers, and the origin's other client, fared from the flush on.
type Flush struct {
	Requests, Answered int

	Bystander Bystander

	// These have a figure for each step of the Timeline, from the start of the trial.
	Unanswered     []float64       // the share of the requests that were due then
	BystanderWaits []time.Duration // how long the bystander's latest query took, even if it failed
	BystanderFails []Span
}

// A Bystander is a client of the origin that goes past the cache.
type Bystander struct {
	Queries, Failed int
	P50, P99        time.Duration // of the queries that succeeded
	Usual           time.Duration // their median before the flush
}

func (r *Result) summarizeFlush(requests []request, queries flushmodel.Bystander) {
	r.Flush = &Flush{}
	f, flushed, step := r.Flush, r.Faults[0].Start, r.Timeline.Step
	steps := int(requests[len(requests)-1].Start/step) + 1
	due, failed := make([]float64, steps), make([]float64, steps)
	for _, request := range requests {
		if due[request.Start/step]++; request.failed {
			failed[request.Start/step]++
		}
		if request.Start >= flushed {
			if f.Requests++; !request.failed {
				f.Answered++
			}
		}
	}
	for i := range steps {
		f.Unanswered = append(f.Unanswered, failed[i]/max(due[i], 1))
	}

	for _, q := range queries {
		for at := q.At.Truncate(step); at < q.At+flushmodel.BystanderEvery; at += step {
			raise(&f.BystanderWaits, int(at/step), q.Took)
		}
		if q.Err == nil {
			continue
		}
		if last := len(f.BystanderFails) - 1; last >= 0 && f.BystanderFails[last].End == q.At {
			f.BystanderFails[last].End += flushmodel.BystanderEvery
		} else {
			f.BystanderFails = append(f.BystanderFails, Span{q.At, q.At + flushmodel.BystanderEvery})
		}
	}
	after := slices.DeleteFunc(slices.Clone(queries), func(q flushmodel.BystanderQuery) bool { return q.At < flushed })
	f.Bystander = Bystander{
		Queries: len(after), Failed: after.Failed(), P50: after.Percentile(50), P99: after.Percentile(99),
		Usual: queries[:len(queries)-len(after)].Percentile(50),
	}
}
