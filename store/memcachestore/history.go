package memcachestore

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// maxLists is how far back a history goes. An item that was written under an earlier list counts as absent.
const maxLists = 8

// A history is the list of servers that a namespace uses, and the lists before it. It is stored as JSON under its id,
// and never changed.
type history struct {
	// Version counts the changes. An item's flags are the version that it was written under. Release d7a5376 writes 0.
	Version uint32 `json:"version"`
	// Oldest is the first version whose items count.
	Oldest uint32 `json:"oldest"`
	// Lists has the sorted addresses of this version, and then of each earlier one.
	Lists [][]string `json:"lists"`

	id   uint64 // the hash of body
	body []byte
}

func newHistory(version, oldest uint32, lists ...[]string) *history {
	h := &history{Version: version, Oldest: oldest, Lists: lists[:min(len(lists), maxLists)]}
	h.body, _ = json.Marshal(h) // numbers and strings cannot fail
	h.id = xxhash.Sum64(h.body)
	return h
}

// parseHistory returns nil unless body is the history with that id.
func parseHistory(body []byte, id uint64) *history {
	h := &history{id: id, body: body}
	if xxhash.Sum64(body) != id || json.Unmarshal(body, h) != nil {
		return nil
	}
	if len(h.Lists) == 0 || slices.ContainsFunc(h.Lists, func(list []string) bool { return len(list) == 0 }) {
		return nil
	}
	return h
}

// then returns the history in which list comes next.
func (h *history) then(list []string, keepItems bool) *history {
	oldest := h.Oldest
	if !keepItems {
		oldest = h.Version + 1
	}
	return newHistory(h.Version+1, oldest, append([][]string{list}, h.Lists...)...)
}

// changing reports whether some process may still use the list before. A change ends with a version that repeats the
// new list.
func (h *history) changing() bool {
	return len(h.Lists) > 1 && !slices.Equal(h.Lists[0], h.Lists[1])
}

// contradicts reports whether other, which is no later, is not a part of h's past. Two sets of processes have then
// placed keys without knowing of each other.
func (h *history) contradicts(other *history) bool {
	if other.Version == h.Version {
		return other.id != h.id
	}
	age := h.Version - other.Version
	return other.Version >= h.Oldest && age < uint32(len(h.Lists)) && !slices.Equal(h.Lists[age], other.Lists[0])
}

// A label is the small record on each server that names the history in force. Every call reads it.
type label struct {
	id      uint64 // of the history, or 0 for no label
	version uint32
	beat    uint64 // raised by the processes that were given the list in force
	alone   bool   // this server is the only one on that list
}

func labelStart(id uint64) []byte { return fmt.Appendf(nil, "%016x ", id) }

func (l label) marshal() []byte {
	return fmt.Appendf(labelStart(l.id), "%d %d %t", l.version, l.beat, l.alone)
}

// parseLabel gives the zero label for a damaged one.
func parseLabel(value []byte) label {
	var l label
	_, err := fmt.Sscanf(string(value), "%x %d %d %t", &l.id, &l.version, &l.beat, &l.alone)
	if err != nil {
		return label{}
	}
	return l
}
