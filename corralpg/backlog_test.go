package corralpg

import (
	"testing"
	"testing/synctest"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/corralpg/internal/changeset"
	"github.com/corral/corral/corralpg/internal/stream"
	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
)

func beatAt(offset uint64) mark {
	return mark{position: record.Position{Offset: offset}, at: clock.Time(offset)}
}

func TestABeatCountsOnlyOnceTheSlotHasPassedIt(t *testing.T) {
	b := newBacklog(0)
	for offset := range uint64(2 * maxBeats) {
		b.addBeat(beatAt(10 + offset))
	}
	if len(b.beats) > maxBeats {
		t.Errorf("it holds %d beats", len(b.beats))
	}
	for _, c := range []struct {
		read pglogrepl.LSN
		asOf clock.Time
	}{{9, 0}, {12, 12}, {12, 0}, {500, 9 + 2*maxBeats}} {
		b.advance(c.read)
		got, ok := b.take(false)
		if got.asOf != c.asOf || ok != (c.asOf != 0) {
			t.Errorf("at %d: got %+v, %v; want it as of %d", c.read, got, ok, c.asOf)
		}
	}
}

func TestAFullBacklogStopsTheReaderUntilABatchIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBacklog(0)
		committed := &stream.Transaction{IsGap: true, Changes: changeset.New(1)}
		go func() {
			for range maxTransactions + 1 {
				if err := b.add(t.Context(), committed); err != nil {
					t.Error(err)
				}
			}
		}()
		for _, want := range []int{maxTransactions, 1} {
			synctest.Wait()
			if got, _ := b.take(false); len(got.xids) != want {
				t.Errorf("a batch has %d transactions, want %d", len(got.xids), want)
			}
		}
	})
}
