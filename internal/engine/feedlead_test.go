package engine_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

func TestLeaderThatTakesOverInTimeDeletesNothingElse(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		db := &rig.Table{}
		a, b, first := r.FeedNodes(db, rig.Options{})
		r.FetchAll(a.Rows, []string{"k", "kept"})
		from := first.At // the database has not been told of what follows
		commit(r, first, []*rig.FeedNode{a, b}, "other")
		db.Change("k")

		second := r.Lead(b, from)
		rig.Equal(r, "a gap", second.OwesGap(), false)
		commit(r, second, []*rig.FeedNode{a, b})
		r.Want(r.Read(a.Rows, "k"), "1")
		r.Want(r.Read(a.Rows, "kept"), "0", corral.Hit)
		r.WantErr(first.Publish(r.Context()), protocol.ErrLeadLost)
	})
}

func TestEveryValueGoesAfterAGap(t *testing.T) {
	for name, leaders := range map[string]int{"the next leader": 1, "one that follows a leader who ended at once": 2} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				db := &rig.Table{}
				a, b, leader := r.FeedNodes(db, rig.Options{})
				r.Read(b.Pages, "k")
				db.Change("k")
				for range leaders {
					leader = r.Lead(a, db.End())
				}
				commit(r, leader, []*rig.FeedNode{a, b})
				r.Want(r.Read(b.Pages, "k"), "1")
				commit(r, leader, []*rig.FeedNode{a, b}, "other")
				r.Want(r.Read(b.Pages, "k"), "1", corral.Hit)
			})
		})
	}
}

func TestResignationIsHeard(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		_, b, leader := r.FeedNodes(&rig.Table{}, rig.Options{})
		progress, lag := b.Progress()
		rig.Equal(r, "the leader", progress.Leader, protocol.Process())
		rig.Equal(r, "the lag", lag.Round(ms), time.Second)
		r.OK(leader.Resign(r.Context()))
		rig.Pass(time.Second)
		progress, _ = b.Progress()
		rig.Equal(r, "the leader", progress.Leader, "")
	})
}

func TestFailedPublishMovesNothingOn(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db := &rig.Table{}
		b := r.FeedNode(db, rig.Options{})
		troubled, way := r.TroubledRig()
		leader := r.Lead(troubled.FeedNode(db, rig.Options{}), db.End())
		commit(r, leader, []*rig.FeedNode{b})
		r.Read(b.Rows, "k")

		db.Change("k")
		way.Inject(rig.Fault{ReadOnly: true, ReadOnlyFor: "row k"})
		rig.Equal(r, "an error", leader.Publish(r.Context()) != nil, true)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		r.WantErr(b.Sync(ctx), context.DeadlineExceeded)

		way.Inject(rig.Fault{})
		commit(r, leader, []*rig.FeedNode{b})
		r.Want(r.Read(b.Rows, "k"), "1")
	})
}

func TestStoreThatWentBackIsAGap(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		r, servers := r.Rewinding()
		db := &rig.Table{}
		a, b, leader := r.FeedNodes(db, rig.Options{})
		r.Read(a.Rows, "k")
		restore := r.Snapshot(servers, servers.On(""))
		commit(r, leader, []*rig.FeedNode{a, b}, "k")
		restore()

		db.Change("other")
		r.WantErr(leader.Publish(r.Context()), protocol.ErrLeadLost)
		leader = r.Lead(a, leader.At)
		rig.Equal(r, "a gap", leader.OwesGap(), true)
		commit(r, leader, []*rig.FeedNode{a, b})
		r.Want(r.Read(b.Rows, "k"), "1")
	})
}

func TestServerThatBringsBackAnEvictedRecordIsFoundOut(t *testing.T) {
	for _, after := range []time.Duration{0, time.Second} {
		testEvictedRecordComesBack(t, after)
	}
}

func testEvictedRecordComesBack(t *testing.T, after time.Duration) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, servers := r.OnServers(rig.Layout{Several: true})
		db := &rig.Table{}
		a, b, leader := r.FeedNodes(db, rig.Options{})
		r.Read(a.Rows, "k")
		rig.Pass(time.Second)
		restore := r.Snapshot(servers, func(key string) bool { // as if the progress were on another server
			return servers.Shard(key) == "tags" && !strings.HasSuffix(key, ":feed")
		})
		r.Evict(servers, rig.Containing("row k"))
		commit(r, leader, []*rig.FeedNode{a, b}, "a", "k")
		rig.Pass(after)
		restore()
		rig.Pass(time.Second)
		r.Want(r.Read(b.Rows, "k"), "1")
	})
}

func TestSkippedSourcesCauseNoClear(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		r, servers := r.Rewinding()
		a, b, leader := r.FeedNodes(&rig.Table{}, rig.Options{})
		held := rig.Numbers(0, 1100)
		for round := range 3 {
			r.FetchAll(a.Rows, held[:100+500*round])
			commit(r, leader, []*rig.FeedNode{a, b}, rig.Numbers(2000, 5000)...)
			commit(r, leader, []*rig.FeedNode{a, b}, held...)
			commit(r, leader, []*rig.FeedNode{a, b}, rig.Numbers(2000, 5000)...)
			rig.Pass(time.Second)
		}
		rig.Equal(r, "Clears", servers.ClearCount(), 0)
	})
}

func TestNoticesOfAnotherDatabasesFeedVouchForNothing(t *testing.T) {
	rig.OnMemstore(t, 0, func(staging rig.Rig) {
		production := staging
		production.Store = sharedTopics{memstore.New(), staging.Store}
		db := &rig.Table{}
		_, b, _ := production.FeedNodes(db, rig.Options{})
		_, _, stagingLeader := staging.FeedNodes(&rig.Table{}, rig.Options{})
		staging.KeepPublishing(stagingLeader, heartbeat)

		production.Read(b.Rows, "k")
		db.Change("k")
		rig.Pass(rig.MaxLag)
		production.Want(production.Read(b.Rows, "k"), "1")
	})
}

func TestGenerationChangesWithAGapAndNothingElse(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		a, b, leader := r.FeedNodes(&rig.Table{}, rig.Options{})
		generation := func() (g engine.Generation) {
			_, err := b.Rows.Refresh(r.Context(), "k", func(ctx context.Context, _ string) (string, error) {
				g = b.Depend(ctx, engine.FeedRead{})
				return "", nil
			})
			r.OK(err)
			return g
		}
		first := generation()
		commit(r, leader, []*rig.FeedNode{a, b}, rig.Numbers(0, 5000)...)
		rig.Equal(r, "the generation after changes to rows", generation(), first)
		r.OK(leader.Leader.Publish(r.Context(), protocol.Changes{Gap: true, End: leader.At}))
		rig.Equal(r, "it is the same after a gap", generation() == first, false)
	})
}

func TestValueGoesIfItsSourcesWereWorkedOutBeforeAGap(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		db := &rig.Table{}
		b := r.FeedNode(db, rig.Options{})
		interrupted, way := r.Interruptible()
		leader := r.Lead(interrupted.FeedNode(db, rig.Options{}), db.End())
		commit(r, leader, []*rig.FeedNode{b})
		r.Read(b.Rows, "other")

		var during rig.Reply
		way.BeforeWrite(string(record.WholeFeed), func() { during = r.Read(b.Rows, "k") }) // the head has the gap by then
		err := leader.Leader.Publish(r.Context(), protocol.Changes{Gap: true, End: leader.At})
		r.OK(errors.Join(err, during.Err))
		rig.Pass(time.Minute)
		commit(r, leader, []*rig.FeedNode{b})
		rig.Equal(r, "the outcome during the gap", during.Outcome, corral.Loaded)
		r.WantMiss(b.Rows, "k")
	})
}
