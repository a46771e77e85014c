package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

var (
	errDriverNoRows = fmt.Errorf("driver: %w", sql.ErrNoRows) // as pgx.ErrNoRows is
	errNoRecord     = errors.New("record not found")          // as gorm.ErrRecordNotFound is
)

func failWith(err error) rig.LoadFunc {
	return func(context.Context, string) (string, error) { return "", err }
}

func answerWith(values map[string]string, err error) rig.LoadManyFunc {
	return func(context.Context, []string) (map[string]string, error) { return values, err }
}

// wantFailure checks that err is a failure that nobody can take for not found.
func wantFailure(r rig.Rig, err error) {
	r.Helper()
	if err == nil {
		r.Fatal("got no error")
	}
	for _, notFound := range []error{corral.ErrNotFound, sql.ErrNoRows, errDriverNoRows} {
		if errors.Is(err, notFound) {
			r.Fatalf("the failure %q is %q", err, notFound)
		}
	}
}

func TestOriginsNotFoundIsBothErrorsOnEveryNodeAndPath(t *testing.T) {
	for name, test := range map[string]struct{ option, returned, tested error }{
		"database/sql":     {nil, sql.ErrNoRows, sql.ErrNoRows},
		"a driver":         {nil, fmt.Errorf("user 7: %w", errDriverNoRows), errDriverNoRows},
		"ErrNotFound":      {nil, corral.ErrNotFound, sql.ErrNoRows},
		"an ORM":           {errNoRecord, errNoRecord, errNoRecord},
		"a driver's own":   {errDriverNoRows, errDriverNoRows, sql.ErrNoRows},
		"all of a join":    {nil, fmt.Errorf("x: %w", errors.Join(sql.ErrNoRows, corral.ErrNotFound)), sql.ErrNoRows},
		"by an Is method":  {nil, missingError{errors.Join(rig.ErrOrigin, rig.ErrOrigin)}, sql.ErrNoRows},
		"a library's join": {nil, aggregateError{sql.ErrNoRows, errDriverNoRows}, sql.ErrNoRows},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Everywhere(t, func(r rig.Rig) {
				o := &rig.Origin{}
				a, b := r.Pair(rig.Options{NotFound: test.option, StaleIfError: time.Hour})
				r.Get(a, o)
				rig.Pass(time.Minute)
				o.Set(0, test.returned)
				for _, c := range []*rig.Cache{a, b, a} {
					_, fromGet := c.Get(r.Context(), "k", o.Load)
					_, fromPeek := c.Peek(r.Context(), "k")
					_, fromRefresh := c.Refresh(r.Context(), "k", failWith(test.returned))
					for _, err := range []error{fromGet, fromPeek, fromRefresh, r.Get(c, o).Err} {
						r.WantErr(err, corral.ErrNotFound)
						r.WantErr(err, test.tested)
						rig.Equal(r, "is another error", errors.Is(err, rig.ErrOrigin), false)
					}
				}
				r.WantLoads(o, 2)
				rig.Equal(r, "failed loads", a.Stats().LoadErrors, 0)
			})
		})
	}
}

// A missingError says that it is not found, whatever it wraps.
type missingError struct{ cause error }

func (missingError) Error() string        { return "missing" }
func (missingError) Is(target error) bool { return target == corral.ErrNotFound }
func (e missingError) Unwrap() error      { return e.cause }

// An aggregateError joins errors in the way of libraries that are older than errors.Join.
type aggregateError []error

func (aggregateError) Error() string          { return "several errors" }
func (e aggregateError) Errors() []error      { return e }
func (e aggregateError) Is(target error) bool { return errors.Is(errors.Join(e...), target) }

func TestNotFoundCanBeTurnedOff(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := r.Node(rig.Options{NotFound: corral.ErrNotFound})
		rig.Equal(r, "the driver's error", rig.Fetch(r.Context(), c, "k", failWith(sql.ErrNoRows)).Err, sql.ErrNoRows)
		rig.Equal(r, "failed loads", c.Stats().LoadErrors, 1)
		rig.Equal(r, "not found", rig.Fetch(r.Context(), c, "k", failWith(corral.ErrNotFound)).Err, corral.ErrNotFound)
	})
}

func TestNotFoundCountsInKeyErrors(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		failed := corral.KeyErrors[string]{"gone": errDriverNoRows, "unsure": errors.Join(sql.ErrNoRows, rig.ErrOrigin)}
		got := r.FetchAll(r.Node(rig.Options{LoadMany: answerWith(nil, failed)}), []string{"gone", "unsure"})
		r.WantErr(got[0].Err, corral.ErrNotFound)
		r.WantErr(got[0].Err, errDriverNoRows)
		wantFailure(r, got[1].Err)
		r.WantErr(got[1].Err, rig.ErrOrigin)
	})
}

type refusingCodec struct{ corral.Codec[string] }

func (refusingCodec) Marshal(string) ([]byte, error) { return nil, errDriverNoRows }

func TestFailedLoadNeverPassesForNotFound(t *testing.T) {
	for name, inner := range map[string]rig.Options{
		"a whole batch":    {LoadMany: answerWith(nil, fmt.Errorf("seller: %w", errDriverNoRows))},
		"a join":           {Load: failWith(errors.Join(errDriverNoRows, rig.ErrOrigin))},
		"a deep join":      {Load: failWith(errors.Join(sql.ErrNoRows, fmt.Errorf("%w, %w", sql.ErrNoRows, rig.ErrOrigin)))},
		"a library's join": {Load: failWith(aggregateError{corral.ErrNotFound, rig.ErrOrigin})},
		"a panic":          {Load: func(context.Context, string) (string, error) { panic(errDriverNoRows) }},
		"an encoding":      {Load: failWith(nil), Codec: refusingCodec{}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) {
				c := r.Node(inner)
				outer := r.Node(rig.Options{Name: "outer", Load: func(ctx context.Context, key string) (string, error) {
					return c.Get(ctx, key+" for outer", nil)
				}})
				for _, c := range []*rig.Cache{c, outer} {
					wantFailure(r, rig.Fetch(r.Context(), c, "k", nil).Err)
					_, err := c.Refresh(r.Context(), "k", nil)
					wantFailure(r, err)
					_, err = c.GetMany(r.Context(), []string{"j", "k"}, nil)
					wantFailure(r, err)
					r.WantMiss(c, "k")
				}
			})
		})
	}
}

func TestFailureOfACacheWithAnotherNotFoundStaysOneWhenItIsHandedOn(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		inner := r.Node(rig.Options{NotFound: errNoRecord})
		outer := r.Node(rig.Options{Name: "outer"})
		handOn := func(err error) rig.LoadFunc {
			return func(ctx context.Context, key string) (string, error) { return inner.Get(ctx, key, failWith(err)) }
		}
		wantFailure(r, rig.Fetch(r.Context(), outer, "failed", handOn(sql.ErrNoRows)).Err)
		r.WantErr(rig.Fetch(r.Context(), outer, "gone", handOn(errNoRecord)).Err, sql.ErrNoRows)

		_, err := outer.GetMany(r.Context(), []string{"a"}, func(ctx context.Context, _ []string) (map[string]string, error) {
			_, err := inner.Get(ctx, "gone", nil)
			return nil, err
		})
		wantFailure(r, err)
		rig.Equal(r, "is the inner cache's NotFound", errors.Is(err, errNoRecord), false)
	})
}

type refusingKey struct{ id int }

func (refusingKey) MarshalText() ([]byte, error) { return nil, sql.ErrNoRows }
func (*refusingKey) UnmarshalText([]byte) error  { return nil }

func TestKeyWithoutATextIsNotNotFound(t *testing.T) {
	c := rig.Open(t, corral.Options[refusingKey, string]{Store: memstore.New()})
	_, err := c.Get(t.Context(), refusingKey{id: 1}, nil)
	wantFailure(rig.Rig{T: t}, err)
}

func TestOriginsNotFoundCostsAHitNoAllocation(t *testing.T) {
	allocations := func(notFound error) float64 {
		c := rig.Open(t, rig.Options{NotFound: notFound, NotFoundTTL: time.Hour, Load: failWith(corral.ErrNotFound)})
		return testing.AllocsPerRun(100, func() { _, _ = c.Get(context.Background(), "k", nil) })
	}
	rig.Equal(t, "allocations", allocations(nil), allocations(corral.ErrNotFound))
}
