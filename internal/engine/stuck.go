package engine

import "errors"

// A loader that ignores its context keeps its slot of a fixed limit until it returns. If each retry of its keys took
// another slot, one such key would in time have them all. So the keys' next loads wait for it, in batches of their own.
//
// A found limit needs none of this, since there a load stops counting at its LoadTimeout.

var errStuck = errors.New("the key's last loader has outlasted LoadTimeout, and has not returned")

// noteStuck is for a loader that has outlasted its LoadTimeout.
func (n *Node) noteStuck(l *runningLoader) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.class == nil || !n.class.HardCap() || l.returned {
		return
	}
	if n.batches.stuck == nil {
		n.batches.stuck = map[any]chan struct{}{}
	}
	l.stuck = make(chan struct{})
	for _, key := range l.keys {
		n.batches.stuck[key] = l.stuck
	}
}

// noteReturn is for every loader.
func (n *Node) noteReturn(l *runningLoader) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l.returned = true
	if l.stuck == nil {
		return
	}
	close(l.stuck)
	for _, key := range l.keys {
		if n.batches.stuck[key] == l.stuck {
			delete(n.batches.stuck, key)
		}
	}
}
