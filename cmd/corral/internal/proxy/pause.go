package proxy

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/corral/corral"
)

// refusalsToPause is how many loads in a row must be told to retry later before all loads are. One may be about its own
// URL only. A URL is left alone for as long as it asked, so refusals that overlap are of different URLs.
const refusalsToPause = 3

// A pauser pauses the fleet's limiter when the origin as a whole asks for a rest.
type pauser struct {
	limiter *corral.Limiter
	log     *slog.Logger

	mu       sync.Mutex
	refusals int
	until    time.Time // when the shortest of their rests ends
}

// observe returns an observer that does what next does, and tells p how each load ends.
func (p *pauser) observe(next *corral.Observer) *corral.Observer {
	o := *next
	o.Load = func(ctx context.Context, start corral.LoadStart) (context.Context, func(corral.LoadEnd)) {
		ctx, ended := next.Load(ctx, start)
		return ctx, func(end corral.LoadEnd) {
			ended(end)
			if rest := p.restAfter(end.Err, time.Now()); rest > 0 {
				go p.pause(rest) // an observer must not block
			}
		}
	}
	return &o
}

// restAfter notes how a load ended, and returns how long to pause for, or 0.
func (p *pauser) restAfter(err error, now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	wait, refused := corral.RetryIn(err)
	if !refused || !now.Before(p.until) {
		p.refusals = 0
	}
	if !refused {
		return 0
	}
	if until := now.Add(wait); p.refusals == 0 || until.Before(p.until) {
		p.until = until
	}
	if p.refusals++; p.refusals != refusalsToPause {
		return 0
	}
	return p.until.Sub(now)
}

func (p *pauser) pause(rest time.Duration) {
	p.log.Warn("the origin asked for a rest, so loads are paused", "for", rest.Round(time.Millisecond))
	_ = p.limiter.Pause(context.Background(), rest) // it holds here regardless, and the limiter logs the store's trouble
}
