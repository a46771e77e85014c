package link

import (
	"context"
	"errors"
	"fmt"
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
	batch  *batch[Q, A]
	due    time.Time
	struck uint64

	// The watchdog is not set for each call. When it fires, it sets itself for the call that is then in progress.
	watchdog *time.Timer
	watching bool
}

// work sends batches until the link closes or a call is abandoned.
func (q *queue[Q, A]) work() {
	s, w := q.shard, &worker[Q, A]{queue: q, watching: true}
	w.ctx, w.cancel = context.WithCancel(s.link.ctx)
	defer w.cancel()
	s.mu.Lock()
	w.watchdog = time.AfterFunc(s.link.timeout, w.watch)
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
	w.batch, w.due, w.struck = b, time.Now().Add(s.link.timeout), s.struck
	w.calling = append(w.calling, w)
	if !w.watching {
		w.watching = true
		w.watchdog.Reset(s.link.timeout)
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

func (w *worker[Q, A]) watch() {
	w.shard.mu.Lock()
	defer w.shard.mu.Unlock()
	switch left := time.Until(w.due); {
	case w.batch == nil:
		w.watching = false
	case left > 0:
		w.watchdog.Reset(left)
	default:
		w.abandon(errTimeout)
	}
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
