package protocol

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// A failover or a restart from a snapshot takes a server back in time, and deleted values return. A node finds that out
// by a marker: a record on that server with a number that only this node raises. It then clears the cache.
//
// Shortly after it has made or seen some invalidations, its witnesses, the node raises the marker and then reads their
// records to see that they are still there. From then on the marker alone is enough: a server loses its writes from the
// newest back, so while it has that number it has those invalidations too.
//
// A marker that has gone back or is missing calls for no Clear in these cases:
//
//   - It was evicted. So there are two, and both must have.
//   - The server lost only loads. The witnesses of the last number are then still there.
//   - The server is empty. So whoever writes values to a server keeps an anchor there, which has the time that it was
//     made. Old values can only have returned along with an old anchor, or with a marker that has an old number.

const (
	maxWitnesses    = 1024      // for each server, between two checks
	longestRollback = time.Hour // the longest that Redis goes between snapshots by default
	anchorEvery     = 10 * time.Second

	lostInvalidations = "corral: the store has lost invalidations, by a failover or a restore; clearing the cache"
)

type rollbackGuard struct {
	wake Signal
	now  Signal // asks for a check without the usual pause

	mu      sync.Mutex
	servers map[string]*server
}

// A server is what the guard knows of one server of the store.
type server struct {
	markerKeys []string
	anchorKey  string

	// Guarded by the guard's mutex.
	recent  []witness  // that no marker vouches for yet, oldest first
	dropped bool       // there was no room for some that came before those
	latest  clock.Unix // the time of the latest witness

	written, everWritten bool // the node has written values here: since the last check, and at any time

	// Owned by checkServer.
	sent     uint64     // the last number that was sent to the markers
	number   uint64     // the last that both are known to have had
	vouched  []witness  // those that the number was last raised for
	cleared  uint64     // the mark of the last Clear, as it was after them
	until    clock.Unix // when the values that they removed have all expired
	wentBack bool       // the markers did, and the check has not been able to finish
	restored bool       // and one of them had an old number, so the server was not merely emptied

	// Owned by keepAnchor: when it last looked, and the head as it was then.
	anchoredAt    clock.Time
	anchoredGen   uint64
	anchoredUntil clock.Unix
}

// withServer calls change with the server of a key, and the guard's mutex held.
func (ns *Namespace) withServer(key string, change func(*server)) {
	name := ns.cfg.Store.Shard(key)
	ns.rollback.mu.Lock()
	defer ns.rollback.mu.Unlock()
	s := ns.rollback.servers[name]
	if s == nil {
		s = &server{
			markerKeys: []string{ns.markerKeyOn(name, record.NewID()), ns.markerKeyOn(name, record.NewID())},
			anchorKey:  ns.markerKeyOn(name, 0),
		}
		ns.rollback.servers[name] = s
	}
	change(s)
}

// markerKeyOn tries keys until the store places one on the server.
func (ns *Namespace) markerKeyOn(server string, node uint64) string {
	const maxTries = 1 << 14
	try := 0
	for try < maxTries && ns.cfg.Store.Shard(ns.Marker(node, try)) != server {
		try++
	}
	return ns.Marker(node, try)
}

// noteWrites has an anchor kept on the servers of records that values rely on. The first is made at once.
func (ns *Namespace) noteWrites(items []*storeclient.Item) {
	for _, item := range items {
		ns.withServer(item.Key, func(s *server) {
			if !s.everWritten {
				ns.rollback.now.Send()
			}
			s.everWritten = true
			s.written = true
			ns.rollback.wake.Send()
		})
	}
}

// rollbackLoop checks each server for as long as it has invalidations that matter.
func (ns *Namespace) rollbackLoop() {
	for ns.wait(ns.rollback.wake, nil) {
		for busy := true; busy && ns.wait(ns.rollback.now, time.After(pollEvery)); {
			busy = ns.checkServers()
		}
	}
}

// checkServers reports whether there was anything to check.
func (ns *Namespace) checkServers() (busy bool) {
	var checks sync.WaitGroup
	defer checks.Wait()
	ns.rollback.mu.Lock()
	defer ns.rollback.mu.Unlock()
	for _, s := range ns.rollback.servers {
		if s.written {
			s.written = false
			checks.Go(func() { ns.keepAnchor(s) })
		}
		if len(s.recent) > 0 || s.until > clock.Wall() {
			busy = true
			checks.Go(func() { ns.checkServer(s) })
		}
	}
	return busy
}

// keepAnchor sees that the server has an anchor which lasts as long as the head, and so as any value.
func (ns *Namespace) keepAnchor(s *server) {
	head := ns.rememberedHead()
	now := ns.Clock.Now()
	if head.Gen == s.anchoredGen && head.Until <= s.anchoredUntil && now.Sub(s.anchoredAt) < anchorEvery {
		return
	}
	anchor := itemsOf([]string{s.anchorKey})
	ns.client.Get(ns.ctx, anchor...)
	ns.client.Update(ns.ctx, anchor, storeclient.Change{Swap: func(_ int, current []byte) (store.Swap, bool) {
		was := record.ParseAnchor(current)
		wall := clock.Wall()
		next := record.Anchor{Made: cmp.Or(was.Made, wall), Until: max(extend(was.Until, wall, 0), head.Until)}
		return store.Swap{Value: next.Marshal(), TTL: next.Until.Sub(wall)}, next != was
	}})
	if anchor[0].Err == nil {
		s.anchoredAt = now
		s.anchoredGen = head.Gen
		s.anchoredUntil = head.Until
	}
}

// checkServer raises the server's markers for its recent witnesses, and puts right what the server has lost.
func (ns *Namespace) checkServer(s *server) {
	ns.rollback.mu.Lock()
	recent := s.recent
	dropped := s.dropped
	s.recent = nil
	s.dropped = false
	ns.rollback.mu.Unlock()

	if ns.raiseMarkers(s, len(recent) > 0) && ns.examine(s, recent, dropped) {
		return
	}
	ns.rollback.mu.Lock()
	defer ns.rollback.mu.Unlock()
	s.recent = append(recent, s.recent...)
	s.dropped = s.dropped || dropped
}

// raiseMarkers notes whether the markers went back, and writes them if they did or there are new witnesses. It reports
// false if the store failed.
func (ns *Namespace) raiseMarkers(s *server, anyNew bool) bool {
	if s.until <= clock.Wall() {
		s.number = 0 // the markers have a right to be gone
	}
	markers := itemsOf(s.markerKeys)
	until := s.until
	if anyNew {
		s.sent++
		ns.readHead(ns.ctx, markers...)
		now := clock.Wall()
		until = min(max(ns.rememberedHead().Until, now.Add(record.MaxSkew)), now.Add(longestRollback))
	} else {
		ns.client.Get(ns.ctx, markers...)
	}
	var behind [2]bool
	sawOldNumber := false
	ns.client.Update(ns.ctx, markers, storeclient.Change{Swap: func(i int, current []byte) (store.Swap, bool) {
		number := record.ParseMarker(current)
		behind[i] = behind[i] || number < s.number
		sawOldNumber = sawOldNumber || number > 0 && number < s.number
		ttl := max(until.Sub(clock.Wall()), 0) + record.MaxSkew
		return store.Swap{Value: record.Marker(s.sent), TTL: ttl, Urgent: true}, number < s.sent
	}})
	s.wentBack = s.wentBack || behind[0] && behind[1]
	s.restored = s.restored || s.wentBack && sawOldNumber
	if markers[0].Err != nil || markers[1].Err != nil {
		return false
	}
	s.number = s.sent
	s.until = until
	return true
}

// examine reads the witnesses that are in doubt, and acts on what has become of them. It reports false if the store
// failed.
func (ns *Namespace) examine(s *server, recent []witness, dropped bool) bool {
	var vouched []witness
	if s.wentBack {
		vouched = s.vouched
	}
	all := slices.Concat(vouched, recent)
	if len(all) == 0 || mutant.Without(mutant.RollbackGuard) {
		return true
	}
	items := []*storeclient.Item{{Key: s.anchorKey}}
	for _, w := range all {
		items = append(items, w.item())
	}
	head := ns.readHead(ns.ctx, items...)
	if slices.ContainsFunc(items, func(item *storeclient.Item) bool { return item.Err != nil }) {
		return false
	}

	lostVouched := false
	lostDropped := dropped
	afterDropped := 0
	for i, w := range all {
		now, exists := witnessOf(w.op, items[1+i])
		undone := exists && now.precedes(w)
		if w.inferred {
			undone = w.missedBy(items[1+i])
			all[i].left = now.left
			all[i].inferred = false
		}
		if undone {
			ns.sendAgain(w.invalidation)
		}
		if i < len(vouched) {
			lostVouched = lostVouched || !exists || now.left != w.left
		} else if !w.absent && afterDropped < maxWitnesses/4 { // had the dropped ones been lost, so had those that came next
			afterDropped++
			lostDropped = lostDropped && (!exists || undone)
		}
	}
	anchor := record.ParseAnchor(items[0].Value)
	emptiedSince := func(w witness) bool { return !s.restored && (anchor.Made == 0 || anchor.Made > w.at) }
	clearedSince := ns.knownMarks()[""] > s.cleared // by another node that found the same, or for any other reason
	switch {
	case lostDropped && !emptiedSince(recent[0]):
		ns.cfg.Listener.Warn(lostInvalidations)
		ns.sendAgain(invalidation{Clear, ns.Head})
	case lostVouched && !clearedSince && !emptiedSince(vouched[len(vouched)-1]):
		ns.cfg.Listener.Warn(lostInvalidations)
		ns.clearOnce(head, s.cleared)
	}

	s.wentBack = false
	s.restored = false
	if len(recent) > 0 {
		s.vouched = all[len(vouched):]
		s.cleared = ns.knownMarks()[""]
		if head.Err != nil {
			s.cleared = math.MaxUint64
		}
	}
	return true
}

// clearOnce clears everything, unless another node has done so since the Clear with that mark. Nodes that find the
// same loss at the same moment have all read the head before any of them has written it, so the swap decides.
func (ns *Namespace) clearOnce(head *headRead, since uint64) {
	edit := clearOf([]string{""})
	edit.done = func(_, now *record.Head, _ bool) bool { return now.Marks()[""] > since }
	_, err := ns.updateHead(ns.ctx, head, 0, edit)
	if err != nil {
		ns.sendAgain(invalidation{Clear, ns.Head})
	}
}
