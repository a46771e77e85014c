package memcachestore

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// During a deploy, old and new processes can be given different lists of servers. If each placed keys by its own:
//
//  1. An old process stores a value on server A.
//  2. A new process deletes the key on server C, and returns nil.
//  3. The old process goes on serving the value, and so does every process if the deploy is rolled back.
//
// So all the processes of a namespace use one list, whichever they were given. It stays in force until no process that
// was given it is at work, and then another process puts its own in force. Three rules make that safe:
//
//   - A process uses a list only after it has labelled the servers of that list, and of the one before.
//   - Each call reads its server's label after its own keys, in the same round trip. If that is not the label it
//     expects, the call is made again by the list in force.
//   - An item counts only if its key has stayed on that server under every list since the item was written.
//
// A server that cannot be labelled does not stop a process which reaches it from using the old list. So a process also
// surveys all the servers every surveyEvery, and trusts no survey after viewFor. The keys of such a server do not move
// until changeFor has passed.
const (
	surveyEvery = time.Second
	viewFor     = 2 * time.Second
	changeFor   = 3 * time.Second
	// lapseAfter is how long a label's beat must stand still before a process puts its own list in force.
	lapseAfter = 5 * time.Second
)

// A namespace is the keys of one cache or group. Each has its own list, so services that share some servers need not
// agree.
type namespace struct {
	store     *Store
	prefix    string
	labelName string

	view atomic.Pointer[view] // only a survey replaces it

	mu      sync.Mutex
	running *survey // or nil
}

// prefixOf returns the start of a key that names its cache or group.
func prefixOf(key string) string {
	rest, ours := strings.CutPrefix(key, "corral:")
	_, rest, named := strings.Cut(strings.TrimPrefix(rest, "@group:"), ":")
	if !ours || !named {
		return "corral:@other:"
	}
	return key[:len(key)-len(rest)]
}

func newNamespace(s *Store, prefix string) *namespace {
	ns := &namespace{store: s, prefix: prefix, labelName: itemKey(prefix + "servers")}
	ns.view.Store(ns.newView(s.first, nil))
	return ns
}

func (ns *namespace) historyName(id uint64) string {
	return itemKey(fmt.Sprintf("%sservers:%016x", ns.prefix, id))
}

// currentView returns a view that a call may use. It waits for a survey only if the namespace has been idle, or if it
// is written to for the first time.
func (ns *namespace) currentView(ctx context.Context, writing bool) (*view, error) {
	now := ns.store.now()
	for {
		v := ns.view.Load()
		age := now.Sub(v.surveyed)
		var next purpose
		switch {
		case v.surveyed.IsZero(), age > viewFor && !v.single():
		case writing && !v.recorded:
			next.record = true
		case age > surveyEvery:
			ns.startSurvey(v, purpose{})
			return v, nil
		default:
			return v, nil
		}
		if err := ns.replaceView(ctx, v, next); err != nil {
			return nil, err
		}
	}
}

// replaceView returns when a survey has replaced the view. That may be one which was running for another purpose.
func (ns *namespace) replaceView(ctx context.Context, old *view, p purpose) error {
	s := ns.startSurvey(old, p)
	if s == nil {
		return nil
	}
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startSurvey returns the survey that is to replace the view, or nil if one has.
func (ns *namespace) startSurvey(old *view, p purpose) *survey {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.view.Load() != old {
		return nil
	}
	if ns.running == nil {
		ns.running = newSurvey(ns, old, p)
		go ns.runSurvey(ns.running)
	}
	return ns.running
}

func (ns *namespace) runSurvey(s *survey) {
	v, err := s.run()
	ns.mu.Lock()
	if err == nil {
		ns.view.Store(v)
	}
	ns.running = nil
	ns.mu.Unlock()
	s.err = err
	close(s.done)
	if err == nil {
		s.renew(v)
	}
}
