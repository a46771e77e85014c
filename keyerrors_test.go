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
	"github.com/corral/corral/internal/rig"
)

type keyErrors = corral.KeyErrors[string] //nolint:errname // as KeyErrors

var errLocked = errors.New("the row is locked")

func TestErrorBesideKeyErrorsFailsTheKeysWithoutAValue(t *testing.T) {
	failed := keyErrors{"locked": errLocked, "gone": corral.ErrNotFound}
	for name, err := range map[string]error{
		"joined":           errors.Join(failed, rig.ErrOrigin),
		"wrapped twice":    fmt.Errorf("shard 1: %w; shard 2: %w", rig.ErrOrigin, failed),
		"deep":             fmt.Errorf("x: %w", errors.Join(errors.Join(failed), fmt.Errorf("y: %w", rig.ErrOrigin))),
		"beside not found": errors.Join(failed, sql.ErrNoRows, rig.ErrOrigin),
		"another key type": errors.Join(failed, corral.KeyErrors[int]{1: errLocked}, rig.ErrOrigin),
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				c := r.Node(rig.Options{LoadMany: answerWith(map[string]string{"good": "g"}, err)})
				got := r.FetchAll(c, []string{"good", "locked", "gone", "left out"})
				r.Want(got[0], "g")
				r.WantErr(got[1].Err, errLocked)
				for _, got := range got[1:] {
					wantFailure(r, got.Err)
					r.WantErr(got.Err, rig.ErrOrigin)
				}
				rig.Equal(r, "has another key's error", errors.Is(got[3].Err, errLocked), false)
				r.WantMiss(c, "left out")
			})
		})
	}
}

func TestErrorBesideKeyErrorsLeavesTheOldValue(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{StaleIfError: time.Hour})
		r.OK(c.Set(r.Context(), "k", "old"))
		rig.Pass(time.Minute)
		for _, failed := range []keyErrors{{"j": errLocked}, {}} {
			values, _ := c.GetMany(r.Context(), []string{"j", "k"}, answerWith(nil, errors.Join(failed, rig.ErrOrigin)))
			rig.Equal(r, "the value", values["k"], "old")
		}
	})
}

func TestEveryKeyErrorsOfAJoinCounts(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		err := errors.Join(
			keyErrors{"a": rig.ErrOrigin, "both": sql.ErrNoRows, "gone": sql.ErrNoRows},
			keyErrors{"b": errLocked, "both": errLocked, "gone": corral.ErrNotFound, "a": nil},
		)
		got := r.FetchAll(r.Node(rig.Options{LoadMany: answerWith(nil, err)}), []string{"a", "b", "both", "gone", "left out"})
		rig.Equal(r, "the error of a", got[0].Err, rig.ErrOrigin)
		rig.Equal(r, "the error of b", got[1].Err, errLocked)
		wantFailure(r, got[2].Err)
		r.WantErr(got[3].Err, corral.ErrNotFound)
		r.WantErr(got[4].Err, corral.ErrNotFound)
	})
}

func TestKeyErrorsOfAnotherLoadSayNothingOfABatch(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		inner := r.Node(rig.Options{Load: failWith(keyErrors{"seller": rig.ErrOrigin})})
		handOn := func(ctx context.Context, _ []string) (map[string]string, error) {
			_, err := inner.Get(ctx, "seller", nil)
			return nil, err
		}
		outer := r.Node(rig.Options{Name: "outer"})
		for _, load := range []rig.LoadManyFunc{handOn, answerWith(nil, corral.KeyErrors[int]{})} {
			_, err := outer.GetMany(r.Context(), []string{"k"}, load)
			wantFailure(r, err)
			r.WantMiss(outer, "k")
		}
	})
}

func TestBackoffFollowsEveryPartOfAnError(t *testing.T) {
	minute, hour := corral.RetryAfter(rig.ErrOrigin, time.Minute), corral.RetryAfter(rig.ErrOrigin, time.Hour)
	for name, test := range map[string]struct {
		err         error
		least, most time.Duration // 0 for no back-off
	}{
		"the longest wait":         {errors.Join(minute, hour), time.Hour, time.Hour},
		"the outer wait":           {corral.RetryAfter(hour, time.Minute), time.Minute, time.Minute},
		"a wait around KeyErrors":  {corral.RetryAfter(keyErrors{"k": rig.ErrOrigin}, time.Hour), time.Hour, time.Hour},
		"a wait beside KeyErrors":  {errors.Join(keyErrors{"k": rig.ErrOrigin}, hour), time.Hour, time.Hour},
		"a wait beside not found":  {errors.Join(sql.ErrNoRows, minute, hour), time.Hour, time.Hour},
		"overloaded and a failure": {errors.Join(corral.ErrOverloaded, rig.ErrOrigin), 75 * ms, 100 * ms},
		"closed and a failure":     {errors.Join(corral.ErrClosed, rig.ErrOrigin), 75 * ms, 100 * ms},
		"overloaded and closed":    {errors.Join(corral.ErrOverloaded, corral.ErrClosed), 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				c := r.Node(rig.Options{LoadMany: answerWith(nil, test.err), BatchWindow: -1})
				var err error
				for range 3 {
					err = rig.Fetch(r.Context(), c, "k", nil).Err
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
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{})
		rig.Fetch(r.Context(), c, "a", failWith(corral.ErrClosed))
		rig.Fetch(r.Context(), c, "b", failWith(errors.Join(corral.ErrClosed, rig.ErrOrigin)))
		rig.Equal(r, "failed loads", c.Stats().LoadErrors, 1)
	})
}

func TestAnswerUnderAKeyThatWasNotAskedForIsLogged(t *testing.T) {
	for name, test := range map[string]struct {
		load rig.LoadManyFunc
		want int
	}{
		"a value":  {answerWith(map[string]string{"LAMP": "l"}, nil), 1},
		"an error": {answerWith(nil, keyErrors{"LAMP": rig.ErrOrigin}), 1},
		"neither":  {answerWith(map[string]string{"lamp": "l"}, keyErrors{"LAMP": nil}), 0},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				var log rig.LogBook
				c := r.Node(rig.Options{LoadMany: test.load, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				for range 3 {
					_, _ = c.Refresh(r.Context(), "lamp", nil)
					rig.Pass(time.Second)
				}
				rig.Equal(r, "warnings", log.Count("not asked for"), test.want)
				rig.Equal(r, "mentions of the key", log.Count("key=LAMP"), test.want)
			})
		})
	}
}
