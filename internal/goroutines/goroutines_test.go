package goroutines_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/goroutines"
)

func TestAGoroutineIsReportedUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := goroutines.Running()
		go time.Sleep(time.Second)
		if err := before.AwaitOnly(10 * time.Millisecond); !strings.Contains(fmt.Sprint(err), "time.Sleep") {
			t.Errorf("while it sleeps: got %v, want its stack", err)
		}
		if err := before.AwaitOnly(time.Minute); err != nil {
			t.Error(err)
		}
	})
}
