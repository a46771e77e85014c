package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/corral/corral"
)

type keyErrors = corral.KeyErrors[string] //nolint:errname // as KeyErrors

var errLocked = errors.New("the row is locked")

func TestErrorBesideKeyErrorsFailsTheKeysWithoutAValue(t *testing.T) {
	failed := keyErrors{"locked": errLocked, "gone": corral.ErrNotFound}
	for name, err := range map[string]error{
		"joined":           errors.Join(failed, errOrigin),
		"wrapped twice":    fmt.Errorf("shard 1: %w; shard 2: %w", errOrigin, failed),
		"deep":             fmt.Errorf("x: %w", errors.Join(errors.Join(failed), fmt.Errorf("y: %w", errOrigin))),
		"beside not found": errors.Join(failed, sql.ErrNoRows, errOrigin),
		"another key type": errors.Join(failed, corral.KeyErrors[int]{1: errLocked}, errOrigin),
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				c := r.node(options{LoadMany: answerWith(map[string]string{"good": "g"}, err)})
				got := r.fetchAll(c, []string{"good", "locked", "gone", "left out"})
				r.want(got[0], "g")
				r.wantErr(got[1].err, errLocked)
				for _, got := range got[1:] {
					r.wantFailure(got.err)
					r.wantErr(got.err, errOrigin)
				}
				equal(r, "has another key's error", errors.Is(got[3].err, errLocked), false)
				r.wantMiss(c, "left out")
			})
		})
	}
}

func TestErrorBesideKeyErrorsLeavesTheOldValue(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{StaleIfError: time.Hour})
		r.ok(c.Set(r.Context(), "k", "old"))
		pass(time.Minute)
		for _, failed := range []keyErrors{{"j": errLocked}, {}} {
			values, _ := c.GetMany(r.Context(), []string{"j", "k"}, answerWith(nil, errors.Join(failed, errOrigin)))
			equal(r, "the value", values["k"], "old")
		}
	})
}

func TestEveryKeyErrorsOfAJoinCounts(t *testing.T) {
	everywhere(t, func(r rig) {
		err := errors.Join(
			keyErrors{"a": errOrigin, "both": sql.ErrNoRows, "gone": sql.ErrNoRows},
			keyErrors{"b": errLocked, "both": errLocked, "gone": corral.ErrNotFound, "a": nil},
		)
		got := r.fetchAll(r.node(options{LoadMany: answerWith(nil, err)}), []string{"a", "b", "both", "gone", "left out"})
		equal(r, "the error of a", got[0].err, errOrigin)
		equal(r, "the error of b", got[1].err, errLocked)
		r.wantFailure(got[2].err)
		r.wantErr(got[3].err, corral.ErrNotFound)
		r.wantErr(got[4].err, corral.ErrNotFound)
	})
}

func TestKeyErrorsOfAnotherLoadSayNothingOfABatch(t *testing.T) {
	everywhere(t, func(r rig) {
		inner := r.node(options{Load: failWith(keyErrors{"seller": errOrigin})})
		handOn := func(ctx context.Context, _ []string) (map[string]string, error) {
			_, err := inner.Get(ctx, "seller", nil)
			return nil, err
		}
		outer := r.node(options{Name: "outer"})
		for _, load := range []loadManyFunc{handOn, answerWith(nil, corral.KeyErrors[int]{})} {
			_, err := outer.GetMany(r.Context(), []string{"k"}, load)
			r.wantFailure(err)
			r.wantMiss(outer, "k")
		}
	})
}

func TestBackoffFollowsEveryPartOfAnError(t *testing.T) {
	minute, hour := corral.RetryAfter(errOrigin, time.Minute), corral.RetryAfter(errOrigin, time.Hour)
	for name, test := range map[string]struct {
		err         error
		least, most time.Duration // 0 for no back-off
	}{
		"the longest wait":         {errors.Join(minute, hour), time.Hour, time.Hour},
		"the outer wait":           {corral.RetryAfter(hour, time.Minute), time.Minute, time.Minute},
		"a wait around KeyErrors":  {corral.RetryAfter(keyErrors{"k": errOrigin}, time.Hour), time.Hour, time.Hour},
		"a wait beside KeyErrors":  {errors.Join(keyErrors{"k": errOrigin}, hour), time.Hour, time.Hour},
		"a wait beside not found":  {errors.Join(sql.ErrNoRows, minute, hour), time.Hour, time.Hour},
		"overloaded and a failure": {errors.Join(corral.ErrOverloaded, errOrigin), 75 * ms, 100 * ms},
		"closed and a failure":     {errors.Join(corral.ErrClosed, errOrigin), 75 * ms, 100 * ms},
		"overloaded and closed":    {errors.Join(corral.ErrOverloaded, corral.ErrClosed), 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				c := r.node(options{LoadMany: answerWith(nil, test.err), BatchWindow: -1})
				var err error
				for range 3 {
					err = fetch(r.Context(), c, "k", nil).err
				}
				wait, _ := corral.RetryIn(err)
				if errors.Is(err, corral.ErrBackoff) != (test.most > 0) || wait < test.least || wait > test.most {
					r.Fatalf("got %q with a wait of %v", err, wait)
				}
			})
		})
	}
}

func TestFailureThatIsJoinedWithErrClosedIsCounted(t *testing.T) {
	everywhere(t, func(r rig) {
		c := r.node(options{})
		fetch(r.Context(), c, "a", failWith(corral.ErrClosed))
		fetch(r.Context(), c, "b", failWith(errors.Join(corral.ErrClosed, errOrigin)))
		equal(r, "failed loads", c.Stats().LoadErrors, 1)
	})
}

func TestAnswerUnderAKeyThatWasNotAskedForIsLogged(t *testing.T) {
	for name, test := range map[string]struct {
		load loadManyFunc
		want int
	}{
		"a value":  {answerWith(map[string]string{"LAMP": "l"}, nil), 1},
		"an error": {answerWith(nil, keyErrors{"LAMP": errOrigin}), 1},
		"neither":  {answerWith(map[string]string{"lamp": "l"}, keyErrors{"LAMP": nil}), 0},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				var log logBook
				c := r.node(options{LoadMany: test.load, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				for range 3 {
					_, _ = c.Refresh(r.Context(), "lamp", nil)
					pass(time.Second)
				}
				equal(r, "warnings", log.count("not asked for"), test.want)
				equal(r, "mentions of the key", log.count("key=LAMP"), test.want)
			})
		})
	}
}
