package memcachestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"
)

var (
	errOtherList = errors.New("the server is labelled for another list of servers")
	errChanging  = errors.New("the list of servers is changing, and this one has not been told")
)

// A view is what one survey found. It is never changed afterwards.
type view struct {
	ns         *namespace
	history    *history
	lists      [][]*server // those of the history
	changing   bool
	labelStart []byte

	// alias is the name that other processes have for this one's only server, or nil. They may reach it by a tunnel or a
	// proxy.
	alias *server

	recorded bool             // if not, no server had a label, and the history is only the store's own list
	labelled map[*server]bool // the servers that were seen to have the history's label
	noRoom   map[*server]bool // those that were too full for it
	beat     uint64           // the highest seen

	// These are on the process's own clock, so skew does not matter.
	surveyed   time.Time // when the survey began
	since      time.Time // when the history was first seen on the servers
	quietSince time.Time // when the beat was last seen to rise
}

func (ns *namespace) newView(h *history, alias *server) *view {
	v := &view{ns: ns, history: h, changing: h.changing(), labelStart: labelStart(h.id), alias: alias}
	for _, list := range h.Lists {
		v.lists = append(v.lists, ns.store.serversAt(list))
	}
	return v
}

// place is rendezvous hashing: the server that scores highest with the key holds it. Nodes of different releases must
// agree on the outcome, so it cannot change.
func place(list []*server, key string) *server {
	best := list[0]
	if len(list) == 1 {
		return best
	}
	var pair [16]byte
	binary.LittleEndian.PutUint64(pair[:8], xxhash.Sum64String(key))
	var highest uint64
	for _, server := range list {
		binary.LittleEndian.PutUint64(pair[8:], server.hash)
		if score := xxhash.Sum64(pair[:]); score > highest {
			best = server
			highest = score
		}
	}
	return best
}

// route returns the server by which this process reaches one of a list.
func (s *Store) route(listed, alias *server) *server {
	if listed == alias {
		return s.own[0]
	}
	return listed
}

// single reports whether the store has one server, and uses no other. A survey then learns nothing that a call does
// not.
func (v *view) single() bool {
	s := v.ns.store
	return len(s.own) == 1 && len(v.lists[0]) == 1 && s.route(v.lists[0][0], v.alias) == s.own[0]
}

// serverOf returns where a key is. During a change, the keys of a server that has not been told stay there, and fail.
func (v *view) serverOf(key string) *server {
	s := v.ns.store
	if v.changing {
		before := s.route(place(v.lists[1], key), v.alias)
		if !v.labelled[before] {
			return before
		}
	}
	return s.route(place(v.lists[0], key), v.alias)
}

// counts reports whether the key has stayed on one server since that version, so that no write has passed its item by.
func (v *view) counts(key string, version uint32) bool {
	h := v.history
	if version == h.Version {
		return true
	}
	if version < h.Oldest || version > h.Version || h.Version-version >= uint32(len(v.lists)) {
		return false
	}
	home := place(v.lists[0], key)
	for _, list := range v.lists[1 : h.Version-version+1] {
		if place(list, key) != home {
			return false
		}
	}
	return true
}

// A viewConn is a connection that reads and writes by a view. A call that finds the server on another gives
// errOtherList.
type viewConn struct {
	conn   *conn
	view   *view
	server *server
}

// read returns the item of each key. One that no longer counts has no value, but can be replaced by its CAS id.
func (c viewConn) read(keys []string) ([]item, error) {
	names := make([]string, len(keys), len(keys)+1)
	for i, key := range keys {
		names[i] = itemKey(key)
	}
	found, err := c.conn.gets(append(names, c.view.ns.labelName)...)
	if err != nil {
		return nil, err
	}
	items := make([]item, len(keys))
	for i, key := range keys {
		items[i] = found[names[i]]
		if items[i].found && !c.view.counts(key, items[i].flags) {
			items[i].value = nil
		}
	}
	return items, c.check(found)
}

func (c viewConn) write(commands []command) ([]reply, error) {
	for i := range commands {
		commands[i].flags = c.view.history.Version
	}
	c.conn.sendWrites(commands)
	c.conn.sendGets(c.view.ns.labelName)
	replies, err := c.conn.readReplies(commands)
	if err != nil {
		return nil, err
	}
	found, err := c.conn.readItems(1)
	if err != nil {
		return nil, err
	}
	return replies, c.check(found)
}

func (c viewConn) check(found map[string]item) error {
	v := c.view
	value := found[v.ns.labelName].value
	if v.recorded && bytes.HasPrefix(value, v.labelStart) {
		return nil
	}
	if (!v.recorded || v.noRoom[c.server]) && (len(value) == 0 || parseLabel(value).id == 0) {
		return nil
	}
	return errOtherList
}
