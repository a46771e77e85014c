package link

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"
)

const maxStuck = 64 // abandoned calls to one shard

var errStuck = errors.New("too many earlier calls have not returned")

// A worker is a goroutine that makes a queue's calls, one at a time. Workers are kept because the store's client needs
// a deep stack, which a new goroutine would have to grow for each call. The shard's mutex guards it.
type worker[Q, A any] struct {
	*queue[Q, A]
	ctx    context.Context // of all its calls; it ends when one is abandoned, and so does the worker
	cancel context.CancelFunc

	// The call in progress.
	batch     *batch[Q, A]
	sent, due time.Time
	struck    uint64

	// The watchdog is not set for each call. When it fires, it sets itself for the call that is then in progress.
	watchdog *time.Timer
	alarm    time.Time // when it is to fire; zero if it is not set
}

// work sends batches until the link closes or a call is abandoned.
func (q *queue[Q, A]) work() {
	s, w := q.shard, &worker[Q, A]{queue: q}
	w.ctx, w.cancel = context.WithCancel(s.link.ctx)
	defer w.cancel()
	s.mu.Lock()
	w.watchdog = time.AfterFunc(s.link.timeout, w.watch)
	w.watchdog.Stop()
	defer w.watchdog.Stop()
	for {
		for len(q.waiting) > 0 {
			if !w.send() {
				s.mu.Unlock()
				return
			}
		}
		q.awake--
		q.asleep++
		s.mu.Unlock()
		select {
		case <-q.wake:
			s.mu.Lock()
		case <-w.ctx.Done():
			s.link.wg.Done()
			return
		}
	}
}

// send makes the call for the oldest batch, releasing the shard's mutex meanwhile. It reports false if the call was
// abandoned.
func (w *worker[Q, A]) send() bool {
	s, b := w.shard, w.waiting[0]
	w.waiting = slices.Delete(w.waiting, 0, 1)
	if s.stuck >= maxStuck {
		w.settle(b, nil, errStuck, s.struck)
		return true
	}
	now := time.Now()
	w.batch, w.sent, w.due, w.struck = b, now, now.Add(s.link.timeout), s.struck
	w.calling = append(w.calling, w)
	if w.alarm.IsZero() {
		w.setAlarm(now)
	}

	s.mu.Unlock()
	answers, err := w.call(w.ctx, b.questions)
	if err == nil && len(answers) != len(b.questions) {
		err = fmt.Errorf("the store gave %d answers for %d keys", len(answers), len(b.questions))
	}
	s.mu.Lock()

	if w.batch == nil {
		s.stuck--
		return false
	}
	w.finish(answers, err)
	return true
}

func (w *worker[Q, A]) finish(answers []A, err error) {
	i := slices.Index(w.calling, w)
	w.calling = slices.Delete(w.calling, i, i+1)
	w.settle(w.batch, answers, err, w.struck)
	w.batch = nil
}

// watch abandons the call in progress if it is overdue. It looks a few times in each timeout, and does not count the
// time by which it was itself late: a herd can starve the process, and that must not pass for an outage of the store.
func (w *worker[Q, A]) watch() {
	runtime.Gosched() // timers jump the run queue, and the goroutine that the store's answer wakes does not
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	if w.batch == nil {
		w.alarm = time.Time{}
		return
	}
	now := time.Now()
	if w.due = w.due.Add(min(now.Sub(w.alarm), now.Sub(w.sent))); now.Before(w.due) {
		w.setAlarm(now)
	} else {
		w.abandon(errTimeout)
	}
}

func (w *worker[Q, A]) setAlarm(now time.Time) {
	wait := min(w.due.Sub(now), w.shard.link.timeout/8+1)
	w.alarm = now.Add(wait)
	w.watchdog.Reset(wait)
}

// abandon answers the call in progress with err, and leaves the worker to it.
func (w *worker[Q, A]) abandon(err error) {
	w.cancel()
	w.awake--
	w.shard.stuck++
	w.finish(nil, err)
	w.staff()
	w.shard.link.wg.Done()
}
