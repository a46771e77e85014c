package limit

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// slotRecords is what the two records of a slot hold. A process must write both to take the slot.
//
// The slot's own expires by the store's clock, which frees the slots of a process that has died. That short TTL also
// makes it the first record that a full store evicts. The guard is lasting, and keeps the slot taken then. It goes by
// the processes' clocks, so it is ignored if they disagree.
type slotRecords struct{ slot, guard []byte }

// holders returns the process that each record names, or 0.
func (r slotRecords) holders() (slot, guard uint64) {
	if g := record.ParseGuard(r.guard); time.Since(time.Unix(0, g.Renewed)).Abs() < slotTTL {
		guard = g.Node
	}
	return record.ParseSlot(r.slot).Node, guard
}

// holder returns the process that has the slot, or 0. If the records differ, one that names self counts.
func (r slotRecords) holder(self uint64) uint64 {
	slot, guard := r.holders()
	if slot == 0 || guard == self {
		return guard
	}
	return slot
}

// writeSlot puts this process in each of a slot's records, unless another is there. It has the slot if it
// is now in both, or has stayed in the slot's own.
func (f *fleetSlots) writeSlot(number int, known slotRecords) (_ slotRecords, won bool, err error) {
	var wrote, kept [2]bool
	current, err := f.updateSlot(number, known, func(i int, holder uint64) (store.Swap, bool) {
		kept[i] = holder == f.node
		wrote[i] = kept[i] || holder == 0 || mutant.Without(mutant.OneHolderPerSlot)
		if i == 0 {
			return store.Swap{Value: f.self.Marshal(), TTL: slotTTL, Urgent: kept[i]}, wrote[i]
		}
		guard := record.Guard{Node: f.node, Renewed: time.Now().UnixNano()}
		return store.Swap{Value: guard.Marshal(), TTL: lasting, Urgent: kept[i]}, wrote[i]
	})
	return current, err == nil && wrote[0] && (wrote[1] || kept[0]), err
}

// giveBack removes those of a slot's records that are this process's. If that fails, they are soon out of date.
func (f *fleetSlots) giveBack(number int, known slotRecords) {
	_, _ = f.updateSlot(number, known, func(i int, holder uint64) (store.Swap, bool) {
		swap := store.Swap{Urgent: true}
		if i == 0 {
			swap.Topic, swap.Message = f.names.Topic, strconv.Itoa(number)
		}
		return swap, holder == f.node
	})
}

// updateSlot changes a slot's records in one round trip. next gets 0 for the slot's own, and 1 for the guard.
func (f *fleetSlots) updateSlot(
	number int, known slotRecords, next func(i int, holder uint64) (store.Swap, bool),
) (slotRecords, error) {
	slot := &storeclient.Item{Key: f.names.Slot(number), Value: known.slot}
	guard := &storeclient.Item{Key: f.names.Guard(number), Value: known.guard}
	f.client.Update(context.Background(), []*storeclient.Item{slot, guard}, storeclient.Change{
		Swap: func(i int, current []byte) (store.Swap, bool) {
			// Each parses as none for the reader of the other.
			inSlot, inGuard := slotRecords{current, current}.holders()
			return next(i, max(inSlot, inGuard))
		},
	})
	return slotRecords{slot.Value, guard.Value}, cmp.Or(slot.Err, guard.Err)
}
