package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store/memstore"
)

var (
	errDriverNoRows = fmt.Errorf("driver: %w", sql.ErrNoRows) // as pgx.ErrNoRows is
	errNoRecord     = errors.New("record not found")          // as gorm.ErrRecordNotFound is
)

func failWith(err error) loadFunc {
	return func(context.Context, string) (string, error) { return "", err }
}

func answerWith(values map[string]string, err error) loadManyFunc {
	return func(context.Context, []string) (map[string]string, error) { return values, err }
}

// wantFailure checks that err is a failure that nobody can take for not found.
func (r rig) wantFailure(err error) {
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
		"by an Is method":  {nil, missingError{errors.Join(errOrigin, errOrigin)}, sql.ErrNoRows},
		"a library's join": {nil, aggregateError{sql.ErrNoRows, errDriverNoRows}, sql.ErrNoRows},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r rig) {
				o := &origin{}
				a, b := r.pair(options{NotFound: test.option, StaleIfError: time.Hour})
				r.get(a, o)
				pass(time.Minute)
				o.set(0, test.returned)
				for _, c := range []*cache{a, b, a} {
					_, fromGet := c.Get(r.Context(), "k", o.load)
					_, fromPeek := c.Peek(r.Context(), "k")
					_, fromRefresh := c.Refresh(r.Context(), "k", failWith(test.returned))
					for _, err := range []error{fromGet, fromPeek, fromRefresh, r.get(c, o).err} {
						r.wantErr(err, corral.ErrNotFound)
						r.wantErr(err, test.tested)
						equal(r, "is another error", errors.Is(err, errOrigin), false)
					}
				}
				r.wantLoads(o, 2)
				equal(r, "failed loads", a.Stats().LoadErrors, 0)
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
	everywhere(t, func(r rig) {
		c := r.node(options{NotFound: corral.ErrNotFound})
		equal(r, "the driver's error", fetch(r.Context(), c, "k", failWith(sql.ErrNoRows)).err, sql.ErrNoRows)
		equal(r, "failed loads", c.Stats().LoadErrors, 1)
		equal(r, "not found", fetch(r.Context(), c, "k", failWith(corral.ErrNotFound)).err, corral.ErrNotFound)
	})
}

func TestNotFoundCountsInKeyErrors(t *testing.T) {
	everywhere(t, func(r rig) {
		failed := corral.KeyErrors[string]{"gone": errDriverNoRows, "unsure": errors.Join(sql.ErrNoRows, errOrigin)}
		got := r.fetchAll(r.node(options{LoadMany: answerWith(nil, failed)}), []string{"gone", "unsure"})
		r.wantErr(got[0].err, corral.ErrNotFound)
		r.wantErr(got[0].err, errDriverNoRows)
		r.wantFailure(got[1].err)
		r.wantErr(got[1].err, errOrigin)
	})
}

type refusingCodec struct{ corral.Codec[string] }

func (refusingCodec) Marshal(string) ([]byte, error) { return nil, errDriverNoRows }

func TestFailedLoadNeverPassesForNotFound(t *testing.T) {
	for name, inner := range map[string]options{
		"a whole batch":    {LoadMany: answerWith(nil, fmt.Errorf("seller: %w", errDriverNoRows))},
		"a join":           {Load: failWith(errors.Join(errDriverNoRows, errOrigin))},
		"a deep join":      {Load: failWith(errors.Join(sql.ErrNoRows, fmt.Errorf("%w, %w", sql.ErrNoRows, errOrigin)))},
		"a library's join": {Load: failWith(aggregateError{corral.ErrNotFound, errOrigin})},
		"a panic":          {Load: func(context.Context, string) (string, error) { panic(errDriverNoRows) }},
		"an encoding":      {Load: failWith(nil), Codec: refusingCodec{}},
	} {
		t.Run(name, func(t *testing.T) {
			onFleets(t, func(r rig) {
				c := r.node(inner)
				outer := r.node(options{Name: "outer", Load: func(ctx context.Context, key string) (string, error) {
					return c.Get(ctx, key+" for outer", nil)
				}})
				for _, c := range []*cache{c, outer} {
					r.wantFailure(fetch(r.Context(), c, "k", nil).err)
					_, err := c.Refresh(r.Context(), "k", nil)
					r.wantFailure(err)
					_, err = c.GetMany(r.Context(), []string{"j", "k"}, nil)
					r.wantFailure(err)
					r.wantMiss(c, "k")
				}
			})
		})
	}
}

func TestFailureOfACacheWithAnotherNotFoundStaysOneWhenItIsHandedOn(t *testing.T) {
	everywhere(t, func(r rig) {
		inner := r.node(options{NotFound: errNoRecord})
		outer := r.node(options{Name: "outer"})
		handOn := func(err error) loadFunc {
			return func(ctx context.Context, key string) (string, error) { return inner.Get(ctx, key, failWith(err)) }
		}
		r.wantFailure(fetch(r.Context(), outer, "failed", handOn(sql.ErrNoRows)).err)
		r.wantErr(fetch(r.Context(), outer, "gone", handOn(errNoRecord)).err, sql.ErrNoRows)

		_, err := outer.GetMany(r.Context(), []string{"a"}, func(ctx context.Context, _ []string) (map[string]string, error) {
			_, err := inner.Get(ctx, "gone", nil)
			return nil, err
		})
		r.wantFailure(err)
		equal(r, "is the inner cache's NotFound", errors.Is(err, errNoRecord), false)
	})
}

type refusingKey struct{ id int }

func (refusingKey) MarshalText() ([]byte, error) { return nil, sql.ErrNoRows }
func (*refusingKey) UnmarshalText([]byte) error  { return nil }

func TestKeyWithoutATextIsNotNotFound(t *testing.T) {
	c := open(t, corral.Options[refusingKey, string]{Store: memstore.New()})
	_, err := c.Get(t.Context(), refusingKey{id: 1}, nil)
	rig{T: t}.wantFailure(err)
}

func TestOriginsNotFoundCostsAHitNoAllocation(t *testing.T) {
	allocations := func(notFound error) float64 {
		c := open(t, options{NotFound: notFound, NotFoundTTL: time.Hour, Load: failWith(corral.ErrNotFound)})
		return testing.AllocsPerRun(100, func() { _, _ = c.Get(context.Background(), "k", nil) })
	}
	equal(t, "allocations", allocations(nil), allocations(corral.ErrNotFound))
}
