package ledger

import (
	"strconv"

	"github.com/corral/corral/store"
)

// An Op is a kind of change. Its value is the first byte of the notice that announces it.
type Op byte

// The invalidations, and the end of a load. A Set is announced as a Delete.
const (
	Delete     Op = 'd'
	Expire     Op = 'e'
	DeleteTags Op = 'D'
	ExpireTags Op = 'E'
	Clear      Op = 'c'
	Landed     Op = 'l'
)

// Soft reports whether the op leaves a value to be served as stale.
func (op Op) Soft() bool { return op == Expire || op == ExpireTags }

// A notice is the op, the sender's id in so many digits, and the key, or for a Clear its mark.
const idLen = 16

func (l *Ledger) announce(swap store.Swap, op Op, subject string) store.Swap {
	swap.Topic, swap.Message = l.Topic, string(op)+l.id+subject
	return swap
}

func (l *Ledger) hear(n store.Notice) {
	if n.Kind != store.Changed {
		l.listening.Store(n.Kind == store.Listening)
		l.cfg.Node.Gap()
		return
	}
	if len(n.Message) <= 1+idLen {
		return
	}
	op, sender, subject := Op(n.Message[0]), n.Message[1:1+idLen], n.Message[1+idLen:]
	if op != Clear {
		l.cfg.Node.Hear(op, subject, sender == l.id)
	} else if mark, err := strconv.ParseUint(subject, 10, 64); err == nil {
		l.learnClear(mark, true)
	}
}
