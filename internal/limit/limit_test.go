package limit_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/corral/corral/internal/limit"
)

type grant struct {
	slot *limit.Slot
	err  error
}

func ask(ctx context.Context, l *limit.Limiter, r *limit.Request) <-chan grant {
	granted := make(chan grant, 1)
	go func() {
		slot, _, err := l.Acquire(ctx, r)
		granted <- grant{slot, err}
	}()
	synctest.Wait()
	return granted
}

func urgent() *limit.Request {
	r := new(limit.Request)
	r.Urge()
	return r
}

func TestUrgentRequestPushesABackgroundOneOutOfAFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limit.New(1, 1)
		holder := <-ask(t.Context(), l, urgent())
		background := ask(t.Context(), l, new(limit.Request))
		waiting := ask(t.Context(), l, urgent())
		for _, refused := range []grant{<-background, <-ask(t.Context(), l, urgent())} {
			if !errors.Is(refused.err, limit.ErrFull) {
				t.Errorf("got %+v, want ErrFull", refused)
			}
		}
		holder.slot.Release()
		if got := <-waiting; got.err != nil {
			t.Error(got.err)
		}
	})
}

func TestRequestMovesUpWhenACallerComesToWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, later := limit.New(1, 9), new(limit.Request)
		holder := <-ask(t.Context(), l, urgent())
		first, second := ask(t.Context(), l, new(limit.Request)), ask(t.Context(), l, later)
		later.Urge()
		holder.slot.Release()
		if synctest.Wait(); len(first) != 0 || len(second) != 1 {
			t.Error("the background request went first")
		}
	})
}

func TestLentSlotIsFreeOnlyWhenAllHaveReleasedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, nested := limit.New(1, 9), urgent()
		holder := <-ask(t.Context(), l, urgent())
		ctx, cancel := context.WithCancel(t.Context())
		quitter, next := ask(ctx, l, urgent()), ask(t.Context(), l, urgent())
		cancel()
		<-quitter
		holder.slot.Lend(nested)
		borrower := <-ask(t.Context(), l, nested)
		holder.slot.Release()
		if synctest.Wait(); len(next) != 0 {
			t.Fatal("the slot was handed on while a nested load had it")
		}
		borrower.slot.Release()
		if got := <-next; got.err != nil {
			t.Error(got.err)
		}
	})
}
