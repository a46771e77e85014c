package storeclient

import (
	"context"
	"sync"
	"time"
)

const (
	maxCalls     = 2       // of one kind in flight to one shard; fewer calls make larger batches
	maxSlowCalls = 4       // the same, to a shard that is slow to answer
	maxWaiting   = 100_000 // callers in one queue
	maxScan      = 1024    // callers who are looked at for equal questions once a batch is full
)

// A queue gathers questions Q into batches, whose answers A its workers get from the store. It holds only the work of
// callers who are still waiting, and serves them in turn. The shard's mutex guards it.
type queue[Q, A any] struct {
	shard *shard
	call  func(context.Context, []Q) ([]A, error)
	// finished takes note of a call's end, and returns the error that its callers get.
	finished func(b *batch[Q, A], answers []A, err error) error
	// identify, if set, lets questions with the same identity share an answer.
	identify func(Q) read
	places   map[read]int // where each identity is in the batch that is being filled

	waiting  jobList[Q, A]
	limit    batchLimit
	failures failureCount

	spareJobs sync.Pool

	calling []*worker[Q, A] // workers in a call
	idle    []*worker[Q, A] // workers that wait to be woken
	waking  int             // workers that are about to take a batch
	stuck   int             // calls that were abandoned and have not returned
}

// A batch is the questions of one call, and who waits for each.
type batch[Q, A any] struct {
	questions []Q
	bytes     int
	full      bool // a question was left for lack of room
	waiters   []waiter[Q, A]

	sent time.Time
	timing
	failuresBefore uint64 // the queue's failures.total when the call was sent
}

type waiter[Q, A any] struct {
	job      *job[Q, A]
	request  int
	question int
}

// add queues a job, unless there is an error to fail it with.
func (q *queue[Q, A]) add(j *job[Q, A], err error) {
	j.unanswered = len(j.requests)
	switch {
	case err != nil:
	case q.shard.client.ctx.Err() != nil:
		err = ErrClosed
	case q.waiting.len >= maxWaiting:
		err = ErrBusy
		q.shard.client.events.StoreError(err)
	default:
		q.waiting.push(j)
		q.wakeWorker()
		return
	}
	j.failRest(err)
}

// mayCall reports whether another call may be sent now. A slow shard gets more of them, spaced apart, so that a caller
// need not wait for most of a round trip before its own begins.
func (q *queue[Q, A]) mayCall() bool {
	n := len(q.calling)
	return n < maxCalls || n < maxSlowCalls && q.limit.slow && time.Since(q.calling[n-1].batch.sent) >= slowCall
}

// wakeWorker sees to it that a worker comes for what is waiting, if another call may be sent.
func (q *queue[Q, A]) wakeWorker() {
	if q.waiting.len == 0 || q.waking > 0 || !q.mayCall() {
		return
	}
	if n := len(q.idle) - 1; n >= 0 {
		q.idle[n].wake <- struct{}{}
		q.idle = q.idle[:n]
	} else if !q.shard.client.spawn(q.work) {
		q.failWaiting(ErrClosed)
		return
	}
	q.waking++
}

// fill moves the oldest questions into b, which is about to be sent. A question never joins a batch that is on its
// way, whose answer may be older than the caller.
func (q *queue[Q, A]) fill(b *batch[Q, A]) {
	share := q.identify != nil && (q.waiting.len > 1 || len(q.waiting.first.requests) > 1)
	if share {
		defer clear(q.places)
	}
	b.questions = make([]Q, 0, min(q.waiting.len, q.limit.keys)) // most callers have one question
	var cut *job[Q, A]
	for j, scanned := q.waiting.first, 0; j != nil && scanned < maxScan; {
		next, before := j.next, j.taken
		for j.taken < len(j.requests) && q.take(b, j, share) {
			j.taken++
		}
		switch {
		case j.taken == len(j.requests):
			q.waiting.remove(j)
		case !b.full && j.taken > before:
			cut = j
			fallthrough
		default:
			b.full = true
			scanned++
		}
		if j = next; b.full && !share {
			break
		}
	}
	if cut != nil { // it has had its turn
		q.waiting.remove(cut)
		q.waiting.push(cut)
	}
}

// take puts the next request of j in b, if it fits or is there already.
func (q *queue[Q, A]) take(b *batch[Q, A], j *job[Q, A], share bool) bool {
	r := &j.requests[j.taken]
	var at int
	var shared bool
	if share {
		at, shared = q.places[q.identify(r.question)]
	}
	if !shared {
		if at = len(b.questions); b.full || at > 0 && (at >= q.limit.keys || b.bytes+r.size > q.limit.bytes) {
			return false
		}
		b.questions, b.bytes = append(b.questions, r.question), b.bytes+r.size
		if share {
			q.places[q.identify(r.question)] = at
		}
	}
	b.waiters = append(b.waiters, waiter[Q, A]{j, j.taken, at})
	return true
}

// deliver gives each waiter of the batch its answer, or err.
func (b *batch[Q, A]) deliver(answers []A, err error) {
	for _, w := range b.waiters {
		var answer A
		if err == nil {
			answer = answers[w.question]
		}
		w.job.answer(w.request, answer, err)
	}
	clear(b.waiters)
	if b.waiters = b.waiters[:0]; cap(b.waiters) > 4*maxBatchKeys {
		b.waiters = nil // a worker does not keep the room that a herd needed
	}
}

func (q *queue[Q, A]) failWaiting(err error) {
	for q.waiting.first != nil {
		j := q.waiting.first
		q.waiting.remove(j)
		j.failRest(err)
	}
}

// fail answers every question with err, sent or not.
func (q *queue[Q, A]) fail(err error) {
	q.failWaiting(err)
	for len(q.calling) > 0 {
		q.calling[0].abandon().deliver(nil, err)
	}
}

// close fails every question, and ends the idle workers.
func (q *queue[Q, A]) close() {
	q.fail(ErrClosed)
	for _, w := range q.idle {
		close(w.wake)
	}
	q.idle = nil
}
