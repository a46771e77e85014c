package engine

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestThoseWhoWaitForOneKeyShareATurnAndOneWhoLeavesTakesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ts, began := newTurns(1), make(chan func(), 4)
		wait := func(ctx context.Context, key string) {
			go func() { began <- ts.take(ctx, key) }()
			synctest.Wait()
		}
		wantBegun := func(want int) {
			t.Helper()
			synctest.Wait()
			if len(began) != want {
				t.Fatalf("%d have begun, want %d", len(began), want)
			}
		}
		endFirst := ts.take(t.Context(), "a")
		leaving, leave := context.WithCancel(t.Context())
		wait(leaving, "b")
		for _, key := range []string{"a", "c", "a"} {
			wait(t.Context(), key)
		}
		wantBegun(0)
		leave()
		(<-began)()

		endFirst()
		endFirst()
		wantBegun(2)
		(<-began)()
		wantBegun(1) // c waits for the other caller of a
		(<-began)()
		wantBegun(1)
	})
}
