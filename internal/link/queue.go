package link

import (
	"context"
	"slices"
)

const (
	maxCalls      = 2       // of one kind in flight to one shard; fewer calls make larger batches
	maxBatch      = 256     // keys in a call
	maxBatchBytes = 1 << 20 // sent in a call, unless it has one key
	window        = 4096    // keys that one caller has queued at a time, so that others get their turn
)

// A queue gathers questions Q into batches, whose answers A its workers get from the store. The shard's mutex guards
// it.
type queue[Q, A any] struct {
	shard    *shard
	call     func(context.Context, []Q) ([]A, error)
	describe func(Q) (key string, bytes int)

	waiting []*batch[Q, A] // not sent yet; only the last takes more
	places  map[string]int // where each key is in the last batch, if equal keys may share an answer

	awake   int             // workers that are in a call or about to take a batch
	calling []*worker[Q, A] // of those, the ones in a call
	asleep  int             // workers that wait on wake
	wake    chan struct{}
}

type batch[Q, A any] struct {
	questions []Q
	bytes     int

	done    chan struct{} // closed once these are set
	answers []A
	err     error
}

// A place is where the answer to one question will be.
type place[Q, A any] struct {
	queue *queue[Q, A]
	batch *batch[Q, A] // nil if the shard is down
	index int
	down  error
}

// exchange asks n questions, each of its own queue, and hands over each answer or error on the calling goroutine.
func exchange[Q, A any](ctx context.Context, n int, ask func(int) (*queue[Q, A], Q), got func(int, A, error)) {
	var room [4]place[Q, A]
	for from := 0; from < n; from += window {
		count := min(window, n-from)
		places := slices.Grow(room[:0], count)[:count]
		for i := range places {
			q, question := ask(from + i)
			places[i] = q.ask(ctx, question, i == count-1)
		}
		// Workers are woken only now, so that the keys of one shard make one call.
		for i, p := range places[:count-1] {
			if p.queue != places[i+1].queue {
				p.queue.shard.mu.Lock()
				p.queue.staff()
				p.queue.shard.mu.Unlock()
			}
		}
		for i, p := range places {
			answer, err := p.await(ctx)
			got(from+i, answer, err)
		}
	}
}

func (q *queue[Q, A]) ask(ctx context.Context, question Q, last bool) place[Q, A] {
	err := ctx.Err()
	q.shard.mu.Lock()
	defer q.shard.mu.Unlock()
	if last {
		defer q.staff()
	}
	if err == nil {
		err = q.shard.down
	}
	if err != nil {
		return place[Q, A]{queue: q, down: err}
	}
	return q.add(question)
}

func (p place[Q, A]) await(ctx context.Context) (answer A, err error) {
	if p.batch == nil {
		return answer, p.down
	}
	if cancelled := ctx.Done(); cancelled == nil {
		<-p.batch.done
	} else {
		select {
		case <-p.batch.done:
		case <-cancelled:
			return answer, ctx.Err()
		}
	}
	if p.batch.err != nil {
		return answer, p.batch.err
	}
	return p.batch.answers[p.index], nil
}

// add puts a question in the next batch to be sent: never in one that is on its way, whose answer may be older than
// the caller.
func (q *queue[Q, A]) add(question Q) place[Q, A] {
	key, bytes := q.describe(question)
	var b *batch[Q, A]
	if n := len(q.waiting); n > 0 {
		b = q.waiting[n-1]
		if i, ok := q.places[key]; ok {
			return place[Q, A]{queue: q, batch: b, index: i}
		}
	}
	if b == nil || len(b.questions) == maxBatch || b.bytes+bytes > maxBatchBytes {
		b = &batch[Q, A]{done: make(chan struct{})}
		q.waiting = append(q.waiting, b)
		clear(q.places)
	}
	if q.places != nil {
		q.places[key] = len(b.questions)
	}
	b.questions, b.bytes = append(b.questions, question), b.bytes+bytes
	return place[Q, A]{queue: q, batch: b, index: len(b.questions) - 1}
}

// staff sees to it that each waiting batch has a worker, as far as maxCalls allows.
func (q *queue[Q, A]) staff() {
	for q.awake < min(maxCalls, len(q.calling)+len(q.waiting)) {
		select {
		case <-q.shard.link.ctx.Done():
			q.fail(ErrClosed)
			return
		default:
		}
		if q.asleep > 0 {
			q.asleep--
			q.awake++
			q.wake <- struct{}{}
		} else if q.shard.link.spawn(q.work) {
			q.awake++
		}
	}
}

// fail answers every batch, sent or not.
func (q *queue[Q, A]) fail(err error) {
	for _, b := range q.waiting {
		b.err = err
		close(b.done)
	}
	q.waiting = nil
	for len(q.calling) > 0 {
		q.calling[0].abandon(err)
	}
}

func (q *queue[Q, A]) settle(b *batch[Q, A], answers []A, err error, struck uint64) {
	key, _ := q.describe(b.questions[0])
	b.answers, b.err = answers, q.shard.judge(err, key, struck)
	close(b.done)
}
