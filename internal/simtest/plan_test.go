package simtest

import (
	"math/rand/v2"
	"time"

	"github.com/corral/corral"
)

const (
	ms = time.Millisecond

	// The two keep the ratio of their defaults.
	storeTimeout = 25 * ms
	leaseTTL     = 300 * ms

	loadTimeout = time.Second
	slowLoad    = 900 * ms // the longest load that ends in time
	quickLoad   = 60 * ms
	noticeDelay = 20 * ms // the longest
	maxEntries  = 64
)

var allTags = []string{"red", "blue"}

// A plan is all that a seed decides about a run. Each trouble is off in most plans, so that most runs have no excuse
// for most promises.
type plan struct {
	Nodes, Keys, Calls, Shards int
	Span                       time.Duration // over which the calls start

	Strategy                                          corral.Strategy
	TTL, StaleFor, StaleIfError, SoftTimeout, NearTTL time.Duration
	Versions, Limiter                                 int
	RequireStore, Tags, KeyTags                       bool

	// What callers and loaders do, each as a share of their calls.
	Invalidations                               []verb
	Invalidate, Cancel                          float64
	Slow, Hang, Fail, NotFound, Unkept, Panicky float64

	// What the store does. Shares are of its calls, and counts are for the run.
	Latency                   time.Duration // the longest, each way
	Lag, Drop, Resend         float64
	Pushes                    pushes
	Evictions, Outages, Fulls int
	Deaths, Restarts          int
	Storm                     bool // one key is invalidated without pause
	Linger                    bool // the run goes on until tombstones have expired
}

type pushes string

const (
	noPushes    pushes = "none"
	allPushes   pushes = "all"
	lossyPushes pushes = "lossy"
)

// dice draws from a seed. It is not safe for concurrent use.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) chance(p float64) bool { return p > 0 && d.Float64() < p }

// upTo returns whole milliseconds, so that events often fall on one instant and race.
func (d dice) upTo(most time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(most/ms)+1)) * ms
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// maybe returns one of the choices with probability p, and otherwise zero.
func maybe[T any](d dice, p float64, choices ...T) (zero T) {
	if d.chance(p) {
		return pick(d, choices...)
	}
	return zero
}

func newPlan(d dice) plan {
	p := plan{
		Nodes: pick(d, 2, 2, 3, 4), Keys: pick(d, 1, 2, 4), Calls: 30, Shards: pick(d, 1, 1, 2),
		Span: pick(d, 50*ms, 300*ms, 1200*ms),

		Strategy: pick(d, corral.Auto, corral.Auto, corral.Lock, corral.SWR),
		TTL:      pick(d, 10*ms, 150*ms, time.Second, time.Minute),
		NearTTL:  maybe(d, 0.3, 50*ms, 3*time.Second),
		Versions: 1 + maybe(d, 0.15, 1), Limiter: maybe(d, 0.2, 1, 2),
		RequireStore: d.chance(0.1), Tags: d.chance(0.5),

		Invalidate: maybe(d, 0.75, 0.05, 0.2, 0.4), Cancel: maybe(d, 0.4, 0.2),
		Slow: maybe(d, 0.4, 0.1, 0.5), Hang: maybe(d, 0.1, 0.1), Fail: maybe(d, 0.25, 0.1, 0.6),
		NotFound: maybe(d, 0.15, 0.2), Unkept: maybe(d, 0.1, 0.3), Panicky: maybe(d, 0.05, 0.1),

		Latency: pick(d, 0, ms, 5*ms), Pushes: pick(d, noPushes, allPushes, allPushes, lossyPushes),
		Deaths: maybe(d, 0.2, 1, 2), Restarts: maybe(d, 0.15, 1, 2), Linger: d.chance(0.05),
	}
	if p.Strategy != corral.Lock {
		p.StaleFor, p.StaleIfError = maybe(d, 0.5, 100*ms, time.Minute), maybe(d, 0.4, 300*ms, time.Minute)
	}
	if p.Strategy == corral.SWR && p.StaleFor == 0 {
		p.StaleFor = p.TTL
	}
	if p.StaleIfError > 0 {
		p.SoftTimeout = maybe(d, 0.3, 30*ms)
	}
	verbs := []verb{del, set, expire, clearAll}
	if p.Tags {
		verbs = append(verbs, delTags, delTags, expireTags)
	}
	for range 1 + d.IntN(4) {
		p.Invalidations = append(p.Invalidations, pick(d, verbs...))
	}
	if d.chance(0.5) {
		p.Lag, p.Drop, p.Resend = maybe(d, 0.4, 0.1), maybe(d, 0.5, 0.01, 0.05, 0.2), maybe(d, 0.4, 0.1, 0.4)
		p.Evictions, p.Outages, p.Fulls = maybe(d, 0.4, 2, 15), maybe(d, 0.3, 1, 3), maybe(d, 0.15, 1)
	} else if d.chance(0.06) {
		p.Storm, p.Keys, p.Span, p.Calls = true, 1, 100*ms, 20
		p.Slow, p.Hang, p.Fail, p.Panicky, p.Deaths, p.Restarts, p.Versions, p.Limiter = 0, 0, 0, 0, 0, 0, 1, 0
	}
	p.KeyTags = p.Tags && d.chance(0.3)
	return p
}

// soundStore reports whether the store makes each call once, answers it, and keeps what it is given.
func (p *plan) soundStore() bool {
	return p.Drop+p.Resend == 0 && p.Evictions+p.Outages+p.Fulls+p.Deaths == 0
}
