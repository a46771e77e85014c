package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/corral/corral/store"
)

// ErrRefused is wrapped by the error of a write that a working store would not make.
var ErrRefused = errors.New("write refused")

var errContended = errors.New("other writers kept getting there first")

const maxRounds = 32

// A Change says how to update some cells.
type Change struct {
	// Swap returns the write for cell i, given what it holds, or false to leave it. Update fills in Key and Old.
	//
	// It is asked again after a conflict, and after a failed call too: a write that timed out may yet land, so the
	// same bytes are never sent twice.
	Swap func(i int, current []byte) (store.Swap, bool)

	// Plant, if set, returns a placeholder that is written to an absent key before Swap is asked about it. "Absent" can
	// come round again, by expiry or eviction, and would then let in a write that was delayed. A revision cannot.
	Plant func() store.Swap

	// Before, if set, runs each time that Swap is about to be asked, after the cells were last seen.
	Before func() error
}

// Update compare-and-swaps each cell, starting from its Value, until the change is made or declined. Each cell is left
// with what its key then held, or with an error. Cells that come with an error are skipped.
func (l *Link) Update(ctx context.Context, cells []*Cell, change Change) {
	var todo []int
	for i, cell := range cells {
		if cell.Err == nil {
			todo = append(todo, i)
		}
	}
	spent := 0
	for round := 0; len(todo) > 0; round++ {
		writes, err := change.writes(cells, todo)
		if err == nil && round == maxRounds && len(writes) > 0 {
			err = errContended
		}
		if err != nil {
			for _, i := range todo {
				cells[i].Err = err
			}
			return
		}
		var cost int
		todo, cost = l.write(ctx, cells, writes, spent)
		spent += cost
	}
}

type write struct {
	store.Swap
	cell        int
	placeholder bool
}

func (c Change) writes(cells []*Cell, todo []int) ([]write, error) {
	writes := make([]write, 0, len(todo))
	before := c.Before
	for _, i := range todo {
		cell := cells[i]
		w := write{cell: i, placeholder: c.Plant != nil && len(cell.Value) == 0}
		if w.placeholder {
			w.Swap = c.Plant()
		} else {
			if before != nil {
				if err := before(); err != nil {
					return nil, err
				}
				before = nil
			}
			var ok bool
			if w.Swap, ok = c.Swap(i, cell.Value); !ok {
				continue
			}
		}
		w.Key, w.Old = cell.Key, store.Revision(cell.Value)
		writes = append(writes, w)
	}
	return writes, nil
}

// write makes one round of swaps. It returns the cells that need another, and the patience that it cost.
func (l *Link) write(ctx context.Context, cells []*Cell, writes []write, spent int) (again []int, cost int) {
	exchange(ctx, len(writes),
		func(i int) (*queue[store.Swap, store.Result], store.Swap) {
			return &l.shard(writes[i].Key).swaps, writes[i].Swap
		},
		func(i int, result store.Result, err error) {
			w := &writes[i]
			cell := cells[w.cell]
			switch {
			case worthRetrying(ctx, err) && spent+weigh(err) < patience:
				again, cost = append(again, w.cell), max(cost, weigh(err))
			case err != nil:
				cell.Err = err
			case result.Refused != nil:
				cell.Err = fmt.Errorf("%w: %w", ErrRefused, result.Refused)
				l.events.StoreError(cell.Err)
			case !result.Done:
				cell.Value, again = result.Current, append(again, w.cell)
			case w.placeholder:
				cell.Value, again = w.Value, append(again, w.cell)
			default:
				cell.Value = w.Value
			}
		})
	return again, cost
}
