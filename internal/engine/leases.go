package engine

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
)

// A claimRequest asks for the claims of attempts that are about to be committed.
type claimRequest struct {
	attempts []attempt
	reply    chan []protocol.Claim
}

// keepLeases renews each of the batch's leases until take is called for its attempt. It has a goroutine of its own, so
// that neither the loader nor a call to some other, slow shard holds it up. That ends when no lease is left.
func (n *Node) keepLeases(batch *claimed) (take func([]attempt) []protocol.Claim) {
	if !slices.ContainsFunc(batch.all, attempt.hasLease) || mutant.Without(mutant.LeaseRenewal) {
		return claimsOf
	}
	requests := make(chan claimRequest)
	go n.renewLeases(batch, requests)
	return func(attempts []attempt) []protocol.Claim {
		if !slices.ContainsFunc(attempts, attempt.hasLease) {
			return claimsOf(attempts)
		}
		request := claimRequest{attempts: attempts, reply: make(chan []protocol.Claim, 1)}
		requests <- request
		return <-request.reply
	}
}

func (n *Node) renewLeases(batch *claimed, requests <-chan claimRequest) {
	claims := claimsOf(batch.all)
	left := countLeases(batch.all)
	handOver := func(request claimRequest) {
		taken := make([]protocol.Claim, len(request.attempts))
		for i, a := range request.attempts {
			taken[i] = claims[a.place]
			claims[a.place] = protocol.Claim{}
		}
		left -= countLeases(request.attempts)
		request.reply <- taken
	}
	ticker := time.NewTicker(n.cfg.LeaseTTL / 3)
	defer ticker.Stop()
	for left > 0 {
		select {
		case request := <-requests: // first, or a slow store could keep a commit behind one renewal after another
			handOver(request)
			continue
		default:
		}
		select {
		case request := <-requests:
			handOver(request)
		case <-ticker.C:
			claims = n.renew(batch, claims)
		}
	}
}

// renew returns the claims after one renewal. The flight of one that has lost its lease is no longer wanted.
func (n *Node) renew(batch *claimed, claims []protocol.Claim) []protocol.Claim {
	renewed := n.store.Renew(claims, batch.waitsFor.list())
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range claims {
		if claims[i].Held && !renewed[i].Held {
			batch.all[i].flight.unwantedAt = n.clock.Tick()
		}
	}
	return renewed
}

// hasLease reports whether the attempt began with a lease.
func (a attempt) hasLease() bool { return a.claim.HasLease() }

func countLeases(attempts []attempt) (leases int) {
	for _, a := range attempts {
		if a.hasLease() {
			leases++
		}
	}
	return leases
}

func claimsOf(attempts []attempt) []protocol.Claim {
	claims := make([]protocol.Claim, len(attempts))
	for i, a := range attempts {
		claims[i] = a.claim
	}
	return claims
}
