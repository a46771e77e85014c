package corralpg

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/memo"
	"github.com/corral/corral/corralpg/internal/plan"
	"github.com/corral/corral/corralpg/internal/session"
)

// servers finds out whether a traced connection reads the database that the leader follows. Another one, such as a
// shard, may have tables of the same names.
type servers struct {
	feed    *Feed
	epochs  memo.Map[serverKey, uint64]
	origins memo.Map[serverKey, string]
	primary memo.Map[struct{}, database.Primary]

	mu       sync.Mutex
	failure  error // the last in asking the primary
	failedAt time.Time
}

type serverKey struct{ server, database string }

// A server is what is known of a connection's.
type server struct {
	isFollowed bool
	whyNot     string // "" if that should pass by itself, as while the feed starts
	isBehind   bool   // it is a standby, and may lack DDL from before the generation
}

const otherDatabase = "its connection is not to the database that the feed follows, unless that has just restarted"

// of returns an error only if the connection has one.
func (s *servers) of(
	ctx context.Context, conn session.Conn, state *session.State, since memo.Moment,
) (server, error) {
	key := serverKey{state.Server, state.Database}
	if !state.Standby {
		epoch, err := s.epochs.Get(ctx, key, since, func() (uint64, error) { return s.feed.db.EpochOf(ctx, conn) })
		if err != nil {
			return server{}, err
		}
		return s.inEpoch(epoch), nil
	}

	origin, err := s.origins.Get(ctx, key, since, func() (string, error) { return database.OriginOf(ctx, conn) })
	if err != nil {
		return server{isBehind: true, whyNot: "the origin of its standby cannot be read: " + plan.Describe(err)}, nil
	}
	primary, err := s.primary.Get(ctx, struct{}{}, since, s.askPrimary)
	switch {
	case err != nil:
		return server{isBehind: true, whyNot: "it reads a standby, and the feed cannot reach the primary"}, nil
	case origin != primary.Origin:
		return server{whyNot: otherDatabase}, nil
	case state.Replayed < primary.Flushed:
		return server{isBehind: true}, nil
	}
	found := s.inEpoch(primary.Epoch)
	if found.isFollowed && s.isLagging(ctx, state) {
		return server{whyNot: "its standby is further behind than OriginLag"}, nil
	}
	return found, nil
}

// isLagging reports whether a standby may lack a change that the feed has brought, and that OriginLag no longer covers.
func (s *servers) isLagging(ctx context.Context, standby *session.State) bool {
	progress, _ := s.feed.core.Progress()
	return uint64(standby.Replayed) < progress.Position.Offset && standby.LastCommit > s.feed.core.OriginLagOf(ctx)
}

func (s *servers) inEpoch(epoch uint64) server {
	progress, lag := s.feed.core.Progress()
	switch {
	case progress.Position.Epoch == epoch:
		return server{isFollowed: true}
	case progress.Leader == "" || progress.Position.Epoch == 0 || lag >= s.feed.silence():
		return server{}
	}
	return server{whyNot: otherDatabase}
}

// askPrimary does not hold one loader after another up for a primary that does not answer.
func (s *servers) askPrimary() (database.Primary, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil && time.Since(s.failedAt) < failureLife {
		return database.Primary{}, s.failure
	}
	ctx, cancel := context.WithTimeout(s.feed.ctx, lookupWait)
	defer cancel()
	primary, err := s.feed.db.Primary(ctx)
	s.failure = err
	s.failedAt = time.Now()
	return primary, err
}
