package limit

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"
)

// BenchmarkRankingAgain shows that a caller who comes and goes costs the same however many keys its request has.
func BenchmarkRankingAgain(b *testing.B) {
	for _, keys := range []int{1, 2048} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			l := New(Config{Loads: 1})
			defer l.Close()
			class := l.NewClass("", time.Hour)
			if _, _, err := class.NewRequest().Acquire(b.Context()); err != nil {
				b.Fatal(err)
			}
			queued, demands, deadline := class.NewRequest(), make([]Demand, keys), time.Now().Add(time.Hour)
			for i := range demands {
				queued.Add(&demands[i])
				demands[i].Join(deadline, nil)
			}
			go queued.Acquire(context.Background())
			for l.Stats().Queued == 0 {
				runtime.Gosched()
			}
			for i := 0; b.Loop(); i++ {
				demands[i%keys].Join(deadline, nil).Leave()
			}
		})
	}
}

func TestTheQueueHasABound(t *testing.T) {
	l := New(Config{Loads: 1})
	defer l.Close()
	class := l.NewClass("", time.Hour)
	l.update(func(now time.Time) {
		for range 1 + maxQueued {
			class.pool.add(now, class.NewRequest())
		}
	})
	if _, _, err := class.NewRequest().Acquire(t.Context()); !errors.Is(err, ErrFull) {
		t.Errorf("one request too many gave error %v, want ErrFull", err)
	}
	if stats := l.Stats(); stats.Running != 1 || stats.Queued != maxQueued {
		t.Errorf("the limiter's state is %+v", stats)
	}
}
