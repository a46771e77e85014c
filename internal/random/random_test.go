package random_test

import (
	"testing"

	"github.com/corral/corral/internal/random"
)

type draws struct {
	bits     uint64
	fraction float64
	below    int
}

func draw() draws { return draws{random.Uint64(), random.Float64(), random.N(1 << 30)} }

// drawAround returns what is drawn under a seed, and what is drawn next once the seed is gone.
func drawAround(seed uint64) (seeded, afterwards draws) {
	restore := random.Seed(seed)
	seeded = draw()
	restore()
	return seeded, draw()
}

func TestASeedFixesTheNumbersUntilItIsRestored(t *testing.T) {
	first, afterFirst := drawAround(1)
	again, afterAgain := drawAround(1)
	other, _ := drawAround(2)
	if first != again {
		t.Errorf("one seed gave %v, and then %v", first, again)
	}
	if first == other {
		t.Errorf("two seeds both gave %v", first)
	}
	if afterFirst == afterAgain {
		t.Errorf("without a seed, %v came twice", afterFirst)
	}
}

func TestDrawingAllocatesNothing(t *testing.T) {
	if allocs := testing.AllocsPerRun(100, func() { draw() }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
