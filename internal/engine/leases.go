package engine

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/protocol"
)

// A claimRequest asks for the claims of keys that are about to be committed.
type claimRequest struct {
	loads []keyLoad
	reply chan []protocol.Claim
}

// keepLeases renews each of the batch's leases until take is called for its key. It has a goroutine of its own, so
// that neither the loader nor a call to some other, slow shard holds it up. That ends when no lease is left.
func (n *Node) keepLeases(batch *batchLoad) (take func([]keyLoad) []protocol.Claim) {
	if !slices.ContainsFunc(batch.all, keyLoad.hasLease) || mutant.Without(mutant.LeaseRenewal) {
		return claimsOf
	}
	requests := make(chan claimRequest)
	go n.renewLeases(batch, requests)
	return func(loads []keyLoad) []protocol.Claim {
		if !slices.ContainsFunc(loads, keyLoad.hasLease) {
			return claimsOf(loads)
		}
		request := claimRequest{loads: loads, reply: make(chan []protocol.Claim, 1)}
		requests <- request
		return <-request.reply
	}
}

func (n *Node) renewLeases(batch *batchLoad, requests <-chan claimRequest) {
	claims := claimsOf(batch.all)
	left := countLeases(batch.all)
	handOver := func(request claimRequest) {
		taken := make([]protocol.Claim, len(request.loads))
		for i, kl := range request.loads {
			taken[i] = claims[kl.place]
			claims[kl.place] = protocol.Claim{}
		}
		left -= countLeases(request.loads)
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
func (n *Node) renew(batch *batchLoad, claims []protocol.Claim) []protocol.Claim {
	renewed := n.ns.Renew(claims, batch.waitsFor.list())
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range claims {
		if claims[i].Held && !renewed[i].Held {
			batch.all[i].flight.beaten = true
		}
	}
	return renewed
}

// hasLease reports whether the key's load began with a lease.
func (kl keyLoad) hasLease() bool { return kl.claim.HasLease() }

func countLeases(loads []keyLoad) (leases int) {
	for _, kl := range loads {
		if kl.hasLease() {
			leases++
		}
	}
	return leases
}

func claimsOf(loads []keyLoad) []protocol.Claim {
	claims := make([]protocol.Claim, len(loads))
	for i, kl := range loads {
		claims[i] = kl.claim
	}
	return claims
}
