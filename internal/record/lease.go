package record

import (
	"time"

	"github.com/corral/corral/internal/clock"
)

// MaxSkew is how far apart the clocks of nodes are taken to be at most.
const MaxSkew = time.Minute

// renewalBits is how many of a Beat's low bits count renewals.
const renewalBits = 20

// A Lease is a node's right to load a key. It has no deadline: waiters time the holder's silence on their own clocks.
type Lease struct {
	Token uint64 // 0 when nobody holds it

	// Beat changes with each renewal. Its low bits count them. The others have the holder's time in milliseconds, which
	// release d7a5376 leaves at 0.
	Beat uint64

	TTL    time.Duration
	Holder string // host and process, for operators
}

// NewLease returns a lease that is taken now.
func NewLease(token uint64, ttl time.Duration, holder string, now clock.Unix) Lease {
	return Lease{Token: token, Beat: beat(0, now), TTL: ttl, Holder: holder}
}

// Renew shows that the holder is alive.
func (l *Lease) Renew(now clock.Unix) { l.Beat = beat(l.Renewals()+1, now) }

func beat(renewals uint64, now clock.Unix) uint64 {
	return uint64(time.Duration(now).Milliseconds())<<renewalBits | renewals%(1<<renewalBits)
}

// Renewals returns how often the lease has been renewed.
func (l *Lease) Renewals() uint64 { return l.Beat % (1 << renewalBits) }

// RenewedAt returns when the lease was taken or last renewed, by its holder's clock; or 0 if it does not say.
func (l *Lease) RenewedAt() clock.Unix {
	return clock.Unix(time.Duration(l.Beat>>renewalBits) * time.Millisecond)
}

// WatchFor returns how long a node that has just come upon the lease must see it unchanged, to know that the holder is
// dead. Were that always the TTL, a process that lives less long could never take over.
//
// So the silence before now counts, by the holder's clock. That clock may be behind, so the node still watches for long
// enough to see a renewal, unless the silence is more than skew can explain.
func (l *Lease) WatchFor(now clock.Unix) time.Duration {
	renewedAt := l.RenewedAt()
	silence := max(now.Sub(renewedAt)-time.Millisecond, 0)
	switch {
	case renewedAt == 0:
		return l.TTL
	case silence > l.TTL+MaxSkew:
		return 0
	}
	return max(l.TTL-silence, l.TTL/2)
}
