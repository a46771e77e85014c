package corral

import "github.com/corral/corral/internal/limit"

// A Limiter caps the loads that run at once, across keys. It is what protects the origin when many keys go cold
// together. Share one among the caches of a process that read the same origin; the fleet's cap is the sum over its
// processes.
//
// Each call of a loader takes one slot, until it returns. Loads nested in it, through its context, share that slot.
// Loads that callers wait for go before background refreshes. The queue has 64 places for each slot, and 256 at
// least. A load that finds it full, or waits in it for LoadTimeout, fails with [ErrOverloaded].
type Limiter struct {
	slots *limit.Limiter // nil if the Limiter is of no use, which New reports
}

// NewLimiter returns a limiter of so many loads. [New] refuses one of less than 1.
func NewLimiter(loads int) *Limiter {
	if loads < 1 {
		return &Limiter{}
	}
	return &Limiter{limit.New(loads, max(256, 64*min(loads, 1<<20)))}
}
