package changeset_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/changeset"
	"github.com/corral/corral/internal/record"
)

func TestEveryValueIsListedOrHasItsWildcardWithinTheLimit(t *testing.T) {
	const limit = 20
	columns := []*catalog.Column{{Name: "a"}, {Name: "b"}, {Name: "c"}}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		batch := changeset.New(limit)
		added := map[record.SourceName]*catalog.Column{}
		for range random.IntN(6) {
			transaction := changeset.New(limit / 2)
			for range random.IntN(15) {
				c := columns[random.IntN(len(columns))]
				value := strconv.AppendInt(nil, random.Int64N(30), 10)
				transaction.AddValue(c, value)
				added[c.Source(value)] = c
			}
			batch.Add(transaction)
		}

		sources := batch.Sources()
		for source, c := range added {
			if slices.Contains(sources, source) == slices.Contains(sources, c.Wildcard()) {
				t.Fatalf("seed %d: want one of %s and its wildcard in %v", seed, source, sources)
			}
		}
		if len(sources) > limit+len(columns) || batch.Overflows == 0 && len(sources) != len(added) {
			t.Fatalf("seed %d: %d values gave %v after %d overflows", seed, len(added), sources, batch.Overflows)
		}
	}
}
