package limit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

const (
	// freshFor is how long after a read was sent loads may begin on its word that there is no pause. A process that has
	// loads reads again a little sooner, so that none waits.
	freshFor   = 700 * time.Millisecond
	rereadEach = 600 * time.Millisecond

	retryPause    = 250 * time.Millisecond
	contendedMost = 24 // tries of a write that many processes may be making
)

var errContended = errors.New("other processes kept writing first")

// A PausedError is the error of a request made, or still queued, during a pause.
type PausedError struct{ RetryIn time.Duration }

func (e *PausedError) Error() string {
	return fmt.Sprintf("the limiter is paused for %v", e.RetryIn.Round(time.Millisecond))
}

// A pause is this process's view of when loads may begin again. It writes the record back if the store loses it, which
// is when a pause matters most.
type pause struct {
	l     *Limiter
	until time.Time

	stored  record.Pause
	value   []byte
	unsent  *pauseChange // nil if the store has them all
	sending bool         // whether a job is trying to write the record

	freshUntil time.Time
	nextRead   time.Time
	reading    *pauseRead // nil unless one is under way
	failing    bool       // the last read failed, so loads do not wait for the next
}

type pauseRead struct {
	done    chan struct{}
	awaited time.Time // until when
}

// A pauseChange sums up calls of Pause: first end any pause, if end is set, and then pause until at least until.
type pauseChange struct {
	end   bool
	until int64
}

func (c *pauseChange) apply(until int64) int64 {
	switch {
	case c == nil:
		return until
	case c.end:
		return c.until
	}
	return max(until, c.until)
}

// Pause fails all requests for d, or until the end of a longer pause. A d of 0 ends the pause. An error means that the
// pause holds here, but that the store has not been told yet.
func (l *Limiter) Pause(ctx context.Context, d time.Duration) error {
	p := &l.pause
	var closed bool
	l.update(func(now time.Time) {
		if closed = l.closed; !closed {
			p.change(now, d)
		}
	})
	switch {
	case closed:
		return ErrClosed
	case l.link == nil:
		return nil
	}
	err := p.write(ctx)
	if err != nil {
		l.update(func(time.Time) { p.sendLater() })
	}
	return err
}

func (p *pause) change(now time.Time, d time.Duration) {
	change := pauseChange{end: true}
	if d > 0 {
		change.end = p.unsent != nil && p.unsent.end
		change.until = max(p.unsent.apply(0), now.Add(d).UnixNano())
	}
	p.unsent = &change
	p.setUntil(now)
}

func (p *pause) setUntil(now time.Time) {
	p.until = now.Add(time.Duration(p.unsent.apply(p.stored.Until) - now.UnixNano()))
}

// check returns a *PausedError during a pause, as far as this process knows.
func (p *pause) check(now time.Time) error {
	if now.Before(p.until) {
		return &PausedError{p.until.Sub(now)}
	}
	return nil
}

// awaitsRead reports whether what this process knows is out of date, and a read that is under way will mend that.
func (p *pause) awaitsRead(now time.Time) bool {
	return p.reading != nil && !p.failing && !now.Before(p.freshUntil)
}

// confirm is check, after any read that is needed. The caller does not hold the limiter's mutex.
func (p *pause) confirm(ctx context.Context) error {
	p.l.mu.Lock()
	defer p.l.mu.Unlock()
	if read := p.reading; p.awaitsRead(time.Now()) {
		p.l.mu.Unlock()
		select {
		case <-read.done:
		case <-time.After(time.Until(read.awaited)):
		case <-ctx.Done():
		}
		p.l.mu.Lock()
	}
	return p.check(time.Now())
}

// refresh reads the record, if that is due.
func (p *pause) refresh(sent time.Time) {
	k := p.l.link
	if k == nil || p.reading != nil || sent.Before(p.nextRead) {
		return
	}
	p.reading = &pauseRead{done: make(chan struct{}), awaited: sent.Add(k.timeout)}
	k.spawn(func() func(time.Time) {
		value, err := k.read(k.ctx, k.names.Pause)
		return func(now time.Time) {
			close(p.reading.done)
			p.reading, p.failing = nil, err != nil
			p.freshUntil = sent.Add(freshFor)
			// However slow the store is, each read answers some requests.
			p.nextRead = later(sent.Add(rereadEach), now.Add(freshFor-rereadEach))
			if err == nil {
				k.timed(now.Sub(sent))
				p.saw(now, value)
			}
		}
	})
}

func (p *pause) saw(now time.Time, value []byte) {
	p.value = value
	if stored := record.ParsePause(value); stored.Version >= p.stored.Version {
		p.stored = stored
	} else if p.stored.Latest > now.UnixNano() {
		p.sendLater()
	}
	p.setUntil(now)
}

// write brings the record up to date with what this process knows. The caller does not hold the limiter's mutex.
func (p *pause) write(ctx context.Context) error {
	l, k := p.l, p.l.link
	l.mu.Lock()
	known := p.value
	l.mu.Unlock()

	var sent *pauseChange
	var upToDate bool
	value, written, err := k.write(ctx, k.names.Pause, known, contendedMost, func(current []byte) (store.Swap, bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		now, next := time.Now().UnixNano(), record.ParsePause(current)
		sent = p.unsent
		upToDate = sent == nil && next.Version >= p.stored.Version
		if next.Version < p.stored.Version {
			next = p.stored
		}
		if sent != nil {
			// A version that follows the clock also rises past those that the store has lost.
			next.Version, next.Until = max(next.Version+1, uint64(now)), sent.apply(next.Until)
			next.Latest = max(next.Latest, next.Until)
		}
		return store.Swap{Value: next.Marshal(), TTL: max(time.Duration(next.Latest-now)+time.Minute, lasting)}, !upToDate
	})
	switch {
	case err != nil:
		return err
	case !written && !upToDate:
		return errContended
	}
	l.update(func(now time.Time) {
		if p.unsent == sent {
			p.unsent = nil
		}
		p.saw(now, value)
	})
	return nil
}

// sendLater starts a job that writes the record until that works.
func (p *pause) sendLater() {
	if p.sending || p.l.closed {
		return
	}
	p.sending = true
	k := p.l.link
	k.spawn(func() func(time.Time) {
		for p.write(k.ctx) != nil && k.sleep(retryPause) {
			continue
		}
		return func(time.Time) {
			if p.sending = false; p.unsent != nil {
				p.sendLater()
			}
		}
	})
}
