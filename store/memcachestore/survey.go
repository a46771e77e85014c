package memcachestore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	maxRounds     = 8
	surveyTimeout = 3 * time.Second // of one round
	// lateBy is how long a round waits for the other servers once one has answered, so that a frozen one holds up no keys
	// but its own.
	lateBy = 100 * time.Millisecond
	// firstLateBy is the same before a namespace's first label is written, since a late server may have one.
	firstLateBy = time.Second

	// recordsLast outlasts the items, which a process that found no history would take for those of version 0.
	recordsLast = maxRelative
)

var errContended = errors.New("memcachestore: other processes kept changing the list of servers")

// A purpose is what a survey must do besides look.
type purpose struct {
	record bool    // put the store's own list in force if none is
	await  *server // wait for this one however late it is
}

// A survey reads the labels of a namespace's servers, and writes them until they agree.
type survey struct {
	purpose
	done chan struct{}
	err  error // set before done is closed

	// The rest belongs to the survey's goroutine.
	ns        *namespace
	last      *view
	began     time.Time
	alias     *server
	histories map[uint64]*history // by id
	asked     map[*server]bool
	answers   map[*server]answer // of those that are still answering
	noRoom    map[*server]bool
}

// An answer is what a server holds.
type answer struct {
	label   label
	item    item     // that has the label
	history *history // if the survey did not know it
	noRoom  bool     // for a label that was to be written
}

func newSurvey(ns *namespace, last *view, p purpose) *survey {
	first := ns.store.first
	return &survey{
		purpose: p, done: make(chan struct{}), ns: ns, last: last, began: ns.store.now(), alias: last.alias,
		histories: map[uint64]*history{first.id: first, last.history.id: last.history},
		asked:     map[*server]bool{}, answers: map[*server]answer{}, noRoom: map[*server]bool{},
	}
}

func (s *survey) run() (*view, error) {
	s.include(s.ns.store.first)
	s.include(s.last.history)
	for range maxRounds {
		if err := s.readLabels(); err != nil {
			return nil, err
		}
		latest := s.latest()
		wanted := s.decide(latest)
		if wanted == nil {
			return s.viewOf(s.ns.store.first, false), nil
		}
		if s.include(wanted) {
			continue
		}
		var behind []*server
		stored := false
		for server, a := range s.answers {
			if a.label.id == wanted.id {
				stored = true
			} else if !s.noRoom[server] {
				behind = append(behind, server)
			}
		}
		switch {
		case len(behind) > 0:
			s.writeLabels(behind, wanted, s.beat())
		case stored:
			return s.viewOf(wanted, true), nil
		default: // every server is full, so no other process could learn of a change
			return s.viewOf(cmp.Or(latest, wanted), true), nil
		}
	}
	return nil, errContended
}

// include adds the servers of a history's list, and of the one before, to the survey. It reports whether any is new.
func (s *survey) include(h *history) (added bool) {
	for _, list := range h.Lists[:min(len(h.Lists), 2)] {
		for _, listed := range s.ns.store.serversAt(list) {
			server := s.ns.store.route(listed, s.alias)
			if !s.asked[server] {
				s.asked[server] = true
				s.answers[server] = answer{}
				added = true
			}
		}
	}
	return added
}

// latest returns the latest history that a server has, or that this process remembers; or nil.
func (s *survey) latest() *history {
	var latest *history
	for _, a := range s.answers {
		h := s.histories[a.label.id]
		if h != nil && (latest == nil || cmp.Or(cmp.Compare(h.Version, latest.Version), cmp.Compare(h.id, latest.id)) > 0) {
			latest = h
		}
	}
	if s.last.recorded && (latest == nil || s.last.history.Version > latest.Version) {
		return s.last.history
	}
	return latest
}

// decide returns the history that the servers should be labelled with, or nil if they need no label.
func (s *survey) decide(latest *history) *history {
	if restart := s.restartAfterDoubt(latest); restart != nil {
		return restart
	}
	now := s.ns.store.now()
	switch {
	case latest == nil && s.record:
		return s.ns.store.first
	case latest == nil, !s.last.recorded, latest.id != s.last.history.id:
		return latest
	case latest.changing():
		if now.Sub(s.last.since) >= changeFor {
			return latest.then(latest.Lists[0], true)
		}
	case !s.given(latest) && s.beat() <= s.last.beat && now.Sub(s.last.quietSince) >= lapseAfter:
		// The head has the only record of a Clear. If it moves, the values that it has cleared must not count.
		head := s.ns.prefix + "head"
		headStays := place(s.last.lists[0], head) == place(s.ns.store.serversAt(s.ownList()), head)
		return latest.then(s.ownList(), headStays)
	}
	return latest
}

// restartAfterDoubt returns a history under which no item counts, if the labels show that some may have missed an
// invalidation. Otherwise it returns nil.
func (s *survey) restartAfterDoubt(latest *history) *history {
	for _, a := range s.answers {
		h := s.histories[a.label.id]
		switch {
		case a.label.id == 0:
		case h == nil && (latest == nil || a.label.version >= latest.Version): // every copy of it was evicted
			return newHistory(a.label.version+1, a.label.version+1, s.ownList())
		case h != nil && latest.contradicts(h):
			return newHistory(latest.Version+1, latest.Version+1, latest.Lists[0], h.Lists[0])
		}
	}
	return nil
}

// ownList returns the list that the store was given, as the other processes spell it.
func (s *survey) ownList() []string {
	if s.alias != nil {
		return []string{s.alias.addr}
	}
	return s.ns.store.first.Lists[0]
}

// given reports whether the history's list is the one that the store was given.
func (s *survey) given(h *history) bool { return slices.Equal(h.Lists[0], s.ownList()) }

func (s *survey) beat() (highest uint64) {
	for _, a := range s.answers {
		highest = max(highest, a.label.beat)
	}
	return highest
}

func (s *survey) viewOf(h *history, recorded bool) *view {
	now := s.ns.store.now()
	v := s.ns.newView(h, s.alias)
	v.recorded = recorded
	v.noRoom = s.noRoom
	v.labelled = map[*server]bool{}
	for server, a := range s.answers {
		v.labelled[server] = a.label.id == h.id
	}
	v.beat = s.beat()
	v.surveyed = s.began
	v.since = now
	v.quietSince = now
	if s.last.recorded && s.last.history.id == h.id {
		v.since = s.last.since
		if v.beat <= s.last.beat {
			v.quietSince = s.last.quietSince
		}
	}
	return v
}

// renew raises the beat, which keeps the list in force, unless another process has just done so.
func (s *survey) renew(v *view) {
	if !v.recorded || !s.given(v.history) || s.ns.store.now().Sub(v.quietSince) < surveyEvery {
		return
	}
	var labelled []*server
	for server := range s.answers {
		if v.labelled[server] {
			labelled = append(labelled, server)
		}
	}
	_, _ = s.ask(labelled, s.labelWriter(v.history, v.beat+1)) // the next survey tries again
}

// readLabels reads the label of each server that is still answering, and any history that is new.
func (s *survey) readLabels() error {
	var servers []*server
	for server := range s.answers {
		servers = append(servers, server)
	}
	answers, err := s.ask(servers, func(c *conn, _ *server) (answer, error) {
		found, err := c.gets(s.ns.labelName)
		a := answer{item: found[s.ns.labelName]}
		a.label = parseLabel(a.item.value)
		if err != nil || a.label.id == 0 || s.histories[a.label.id] != nil {
			return a, err
		}
		name := s.ns.historyName(a.label.id)
		found, err = c.gets(name)
		a.history = parseHistory(found[name].value, a.label.id)
		return a, err
	})
	if len(answers) == 0 {
		return cmp.Or(err, errContended)
	}
	s.answers = answers
	for _, a := range answers {
		if a.history != nil {
			s.histories[a.history.id] = a.history
		}
	}
	own := s.ns.store.own
	if l := answers[own[0]].label; len(own) == 1 && l.alone && s.histories[l.id] != nil {
		s.alias = s.ns.store.serversAt(s.histories[l.id].Lists[0])[0]
	}
	return nil
}

// writeLabels labels the servers whose labels have not changed since they were read. The next round shows which those
// were.
func (s *survey) writeLabels(servers []*server, h *history, beat uint64) {
	s.histories[h.id] = h
	answers, _ := s.ask(servers, s.labelWriter(h, beat))
	for server, a := range answers {
		s.noRoom[server] = a.noRoom
	}
}

func (s *survey) labelWriter(h *history, beat uint64) func(*conn, *server) (answer, error) {
	list := s.ns.store.serversAt(h.Lists[0])
	return func(c *conn, target *server) (answer, error) {
		// The history goes first, so that no label names one that is missing. On a full server, set would remove it.
		add := command{verb: "add", name: s.ns.historyName(h.id), value: h.body, expiration: recordsLast}
		replace := add
		replace.verb = "replace"
		replies, err := c.write(replace, add)
		if err != nil || !slices.Contains(replies, made) && replies[1] != lostRace {
			return answer{noRoom: true}, err
		}

		alone := len(list) == 1 && s.ns.store.route(list[0], s.alias) == target
		l := label{id: h.id, version: h.Version, beat: beat, alone: alone}
		cmd := command{verb: "add", name: s.ns.labelName, value: l.marshal(), expiration: recordsLast}
		if seen := s.answers[target].item; seen.found {
			cmd.verb = "cas"
			cmd.cas = seen.cas
		}
		replies, err = c.write(cmd)
		return answer{noRoom: slices.Contains(replies, full)}, err
	}
}

// ask calls the servers at once. It returns the answers that come in time, and the first error.
func (s *survey) ask(servers []*server, call func(*conn, *server) (answer, error)) (map[*server]answer, error) {
	ctx, cancel := context.WithTimeout(s.ns.store.ctx, surveyTimeout)
	defer cancel()
	othersCtx, cancelOthers := context.WithCancel(ctx)
	defer cancelOthers()
	type outcome struct {
		server *server
		answer answer
		err    error
	}
	outcomes := make(chan outcome)
	for _, server := range servers {
		callCtx := othersCtx
		if server == s.await {
			callCtx = ctx
		}
		go func() {
			o := outcome{server: server}
			o.err = server.do(callCtx, func(c *conn) (err error) {
				o.answer, err = call(c, server)
				return err
			})
			outcomes <- o
		}()
	}

	patience := s.ns.store.lateBy
	if s.record {
		patience = max(patience, firstLateBy)
	}
	answers := map[*server]answer{}
	var first error
	for range servers {
		o := <-outcomes
		if o.err != nil {
			first = cmp.Or(first, o.err)
			continue
		}
		if len(answers) == 0 {
			defer time.AfterFunc(patience, cancelOthers).Stop()
		}
		answers[o.server] = o.answer
	}
	return answers, first
}
