// Package mutant names the safeguards that the simulation takes out, one at a time, to show that it can fail.
//
// Code asks [Without] just where the safeguard acts. In an ordinary build the answer is the constant false, and the
// compiler drops the branch. Under the build tag "mutants", the environment says which safeguard is out.
package mutant

// A Safeguard is something that a promise depends on.
type Safeguard string

// Env is the environment variable that names the safeguard to take out.
const Env = "CORRAL_MUTANT"

// The safeguards. test/simtest says which promise each one keeps.
const (
	LeaseRenewal     Safeguard = "lease-renewal"       // a holder renews its lease while it loads
	NewLoadOnRefresh Safeguard = "new-load-on-refresh" // a Refresh does not take the result of an earlier load
	Fence            Safeguard = "fence"               // a load commits only in the era that it claimed
	LateJoinerRule   Safeguard = "late-joiner-rule"    // a caller takes only an answer confirmed after it arrived
	SlotLending      Safeguard = "slot-lending"        // a loader lends its slot to the loads that it waits for
	EndOfKeepWarm    Safeguard = "end-of-keep-warm"    // a key that nobody reads is no longer refreshed
	OneHolderPerSlot Safeguard = "one-holder-per-slot" // a process does not take a slot that another holds
	OpenLimit        Safeguard = "open-limit"          // a found limit is no cap until the origin shows distress
	Sources          Safeguard = "sources"             // what a loader reads is a source of its value
	InheritedSources Safeguard = "inherited-sources"   // so are the sources of what it reads
	ConfirmedSources Safeguard = "confirmed-sources"   // a loader's read asks the store, even with a near copy
	EvictedIsChanged Safeguard = "evicted-is-changed"  // a missing tag or source record counts as an invalidation
	LateCount        Safeguard = "late-count"          // a source record's count is from after its key's tombstone
	RefreshOfSource  Safeguard = "refresh-of-source"   // a Refresh takes the values that were built from the key
	RollbackGuard    Safeguard = "rollback-guard"      // a node puts right what a server has forgotten
	OutageTrust      Safeguard = "outage-trust"        // a copy that cannot be confirmed is soon loaded again
	OriginLag        Safeguard = "origin-lag"          // a load that begins just after a change is cut short
	PreviousSources  Safeguard = "previous-sources"    // a value that Previous gave keeps its tags and sources
	ResendAtEnd      Safeguard = "resend-at-end"       // a transaction's invalidations are sent again at its end
	BypassedSources  Safeguard = "bypassed-sources"    // a bypassed read in a loader names its source
	OwnLoadWhileOff  Safeguard = "own-load-while-off"  // while a cache is off, a read takes no load that began before it
	DisabledSources  Safeguard = "disabled-sources"    // what is built from a cache that is off is not kept
	SwitchMarks      Safeguard = "switch-marks"        // what was stored before a cache came on again is dead
	SwitchWriteBack  Safeguard = "switch-write-back"   // a node writes the switch that the store lacks
)

// The safeguards of a feed. internal/engine's tests must fail without each.
const (
	FeedBuckets       Safeguard = "feed-buckets"        // a source that has no record is deleted in its bucket
	FeedGap           Safeguard = "feed-gap"            // a leader that may have missed changes deletes every value
	MissedFeedNotices Safeguard = "missed-feed-notices" // progress without its notices sends near copies to the store
	HitReadsProgress  Safeguard = "hit-reads-progress"  // a hit goes by notices only if the store has no later batch
	PreparedSources   Safeguard = "prepared-sources"    // a source's record is made before its query
	GenerationCount   Safeguard = "generation-count"    // a value goes if its sources were worked out before a gap
	MaxLag            Safeguard = "max-lag"             // a value is not served once the feed is too far behind
)

// The safeguards of corralpg. test/pgtest must fail without each.
const (
	VisibleFirst     Safeguard = "visible-first"      // a commit is published only once readers can see it
	StandbysAtGap    Safeguard = "standbys-at-gap"    // so is a gap, for the commits that it stands for
	OpenAtGap        Safeguard = "open-at-gap"        // a transaction that was open at a gap may be one of those
	UnknownOldValues Safeguard = "unknown-old-values" // a column whose old value is not logged gets its wildcard
	Truncation       Safeguard = "truncation"         // TRUNCATE changes every row
	SchemaChanges    Safeguard = "schema-changes"     // DDL is a gap
	HeldProgress     Safeguard = "held-progress"      // progress waits for the DDL that the leader's catalog shows
	Epochs           Safeguard = "epochs"             // a crash, and DDL that no trigger reports, are gaps
	LockToPublish    Safeguard = "lock-to-publish"    // setup waits for the transactions that are writing to a table

	OwnParameters  Safeguard = "own-parameters"   // a subquery's result is not taken for a parameter
	HiddenCalls    Safeguard = "hidden-calls"     // a function counts, though the plan does not show it
	JoinedRows     Safeguard = "joined-rows"      // a value depends on the rows that its first ones are joined to
	OuterJoins     Safeguard = "outer-joins"      // an outer join's condition does not bound the side that it keeps
	UnionBranches  Safeguard = "union-branches"   // a union's column is not taken for that of its first branch
	DependThenRead Safeguard = "depend-then-read" // a value depends on rows before the tracer reads their keys
	SessionScope   Safeguard = "session-scope"    // sessions with another role or search_path do not share a plan
	PerSession     Safeguard = "per-session"      // what another session could get otherwise is not shared
	OwnTransaction Safeguard = "own-transaction"  // nor is what was read in the caller's transaction
	NewPlans       Safeguard = "new-plans"        // plans are made again after a gap
)
