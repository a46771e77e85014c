package corral_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

type member struct {
	Roles  []string
	Limits map[string][]int
	Boss   *member
}

func newMember() *member {
	return &member{Roles: []string{"reader"}, Limits: map[string][]int{"day": {1}}, Boss: &member{Roles: []string{"boss"}}}
}

func (m *member) spoil() {
	m.Roles[0] = "admin"
	m.Limits["day"][0]++
	m.Limits["week"] = nil
	m.Boss.Roles[0] = "fired"
	m.Boss = nil
}

// gobCodec is a user's own.
type gobCodec[V any] struct{}

func (gobCodec[V]) Marshal(value V) ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(value)
	return data.Bytes(), err
}

func (gobCodec[V]) Unmarshal(data []byte) (value V, err error) {
	err = gob.NewDecoder(bytes.NewReader(data)).Decode(&value)
	return value, err
}

type memberOptions = corral.Options[string, *member]

func underEachCodec(t *testing.T, test func(rig.Rig, memberOptions)) {
	for name, codec := range map[string]corral.Codec[*member]{
		"default": nil, "JSON": corral.JSON[*member](), "gob": gobCodec[*member]{},
	} {
		t.Run(name, func(t *testing.T) {
			rig.OnFleets(t, func(r rig.Rig) { test(r, memberOptions{Store: r.Store, NearTTL: r.Near, Codec: codec}) })
		})
	}
}

// spoilEach has eight goroutines read a value, check that it is as it was loaded, and change it.
func spoilEach(r rig.Rig, what string, read func() (*member, error)) {
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() {
			m, err := read()
			if err != nil || !reflect.DeepEqual(m, newMember()) {
				r.Errorf("%s: got %+v, %v", what, m, err)
				return
			}
			m.spoil()
		})
	}
	readers.Wait()
}

func TestNoCallerSeesAnothersChange(t *testing.T) {
	underEachCodec(t, func(r rig.Rig, o memberOptions) {
		c, ctx := rig.Open(r, o), r.Context()
		loaders := newMember()
		load := func(context.Context, string) (*member, error) {
			time.Sleep(rig.LoadTime)
			return loaders, nil
		}
		spoilEach(r, "a shared flight", func() (*member, error) { return c.Get(ctx, "k", load) })
		rig.Equal(r, "loads", c.Stats().Loads, 1)
		loaders.spoil()

		spoilEach(r, "Get", func() (*member, error) { return c.Get(ctx, "k", nil) })
		spoilEach(r, "GetMany", func() (*member, error) {
			found, err := c.GetMany(ctx, []string{"k"}, nil)
			return found["k"], err
		})
		spoilEach(r, "Fetch", func() (*member, error) {
			got, err := c.Fetch(ctx, "k", nil)
			return got.Value, err
		})
		spoilEach(r, "Peek", func() (*member, error) {
			got, err := c.Peek(ctx, "k")
			return got.Value, err
		})
		spoilEach(r, "Refresh", func() (*member, error) {
			return c.Refresh(ctx, "k", func(ctx context.Context, _ string) (*member, error) {
				spoilEach(r, "Previous", func() (*member, error) {
					previous, _ := corral.Previous[*member](ctx)
					return previous, nil
				})
				return newMember(), nil
			})
		})
	})
}

func TestValueThatWasSetMayBeChanged(t *testing.T) {
	underEachCodec(t, func(r rig.Rig, o memberOptions) {
		o.Size = func(_ string, m *member) int {
			m.spoil()
			return 1
		}
		c, mine := rig.Open(r, o), newMember()
		r.OK(c.Set(r.Context(), "k", mine))
		mine.spoil()
		spoilEach(r, "Get", func() (*member, error) { return c.Get(r.Context(), "k", nil) })
	})
}

// inPlace is a codec whose values and bytes share their memory.
type inPlace struct{}

func (inPlace) Marshal(value *[]byte) ([]byte, error)  { return *value, nil }
func (inPlace) Unmarshal(data []byte) (*[]byte, error) { return &data, nil }

type inPlaceBytes struct{}

func (inPlaceBytes) Marshal(value []byte) ([]byte, error)  { return value, nil }
func (inPlaceBytes) Unmarshal(data []byte) ([]byte, error) { return data, nil }

func wantOwnBytes[V any](r rig.Rig, codec corral.Codec[V], value V, bytesOf func(V) []byte) {
	c := rig.Open(r, corral.Options[string, V]{Store: r.Store, NearTTL: r.Near, Codec: codec})
	r.OK(c.Set(r.Context(), "k", value))
	for range 3 {
		clear(bytesOf(value))
		got, err := c.Get(r.Context(), "k", nil)
		r.OK(err)
		rig.Equal(r, "bytes", string(bytesOf(got)), "abc")
		value = got
	}
}

func TestCodecThatCopiesNothingStillGivesEachCallerItsOwn(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		wantOwnBytes(r, inPlace{}, new([]byte("abc")), func(v *[]byte) []byte { return *v })
		for _, codec := range []corral.Codec[[]byte]{inPlaceBytes{}, corral.JSON[[]byte](), nil} {
			wantOwnBytes(r, codec, []byte("abc"), func(v []byte) []byte { return v })
		}
	})
}

// A plan is known by the address of its terms.
type plan struct{ terms *[]string }

var freePlan = plan{&[]string{"free"}}

func (plan) MarshalText() ([]byte, error) { return []byte("free"), nil }

func (p *plan) UnmarshalText([]byte) error {
	*p = freePlan
	return nil
}

func TestCopyKeepsThePointersThatATypeMakesForItself(t *testing.T) {
	type account struct {
		Plan  plan
		Addr  netip.Addr
		Roles []string
	}
	for _, codec := range []corral.Codec[account]{nil, corral.JSON[account]()} {
		c := rig.Open(t, corral.Options[string, account]{Store: memstore.New(), Codec: codec})
		check(c.Set(t.Context(), "k", account{freePlan, netip.IPv6Loopback(), []string{"reader"}}))
		for range 2 {
			got := must(c.Get(t.Context(), "k", nil))
			rig.Equal(t, "plan", got.Plan, freePlan)
			rig.Equal(t, "address", got.Addr, netip.IPv6Loopback())
			rig.Equal(t, "role", got.Roles[0], "reader")
			got.Roles[0] = "admin"
		}
	}
}

func TestCallersShareOneValueIfSharedOrWithoutAStore(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		c := rig.Open(r, memberOptions{Store: r.Store, NearTTL: r.Near, Shared: r.Store != nil})
		given := newMember()
		r.OK(c.Set(r.Context(), "k", given))
		first := must(c.Get(r.Context(), "k", nil))
		rig.Pass(ms)
		rig.Equal(r, "a later read", must(c.Get(r.Context(), "k", nil)), first)
		rig.Equal(r, "it is the one that was given", first == given, r.Store == nil)
	})
}

func wantNoAllocations[V any](t *testing.T, value V) {
	t.Helper()
	rig.OnMemstore(t, time.Minute, func(r rig.Rig) {
		c := rig.Open(r, corral.Options[string, V]{Store: r.Store, NearTTL: r.Near})
		r.OK(c.Set(r.Context(), "k", value))
		rig.Pass(time.Second)
		allocations := testing.AllocsPerRun(100, func() { must(c.Get(r.Context(), "k", nil)) })
		rig.Equal(r, fmt.Sprintf("allocations in a near hit on %T", value), allocations, 0)
	})
}

func TestValueWithNothingMutableIsNotCopied(t *testing.T) {
	type flat struct {
		ID      [16]byte
		Name    string
		At      time.Time
		Addr    netip.Addr
		balance float64
	}
	wantNoAllocations(t, "text")
	wantNoAllocations(t, flat{Name: "name", At: time.Now(), Addr: netip.IPv6Loopback(), balance: 1})
}

type redactedName string

func (redactedName) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

func TestEveryNodeServesWhatTheLoaderReturned(t *testing.T) {
	type user struct {
		TenantID int  `json:"-"`
		Banned   bool `json:"-"`
		Name     redactedName
		Extra    any
		Score    float64
		Avatar   []byte
		notes    string
	}
	rig.Everywhere(t, func(r rig.Rig) {
		want := user{7, true, "guest", int64(1<<60 + 1), math.NaN(), []byte{}, "\xff"}
		for range 2 {
			c := rig.Open(r, corral.Options[string, user]{Store: r.Store, NearTTL: r.Near})
			got, err := c.Get(r.Context(), "k", func(context.Context, string) (user, error) { return want, nil })
			r.OK(err)
			rig.Equal(r, "value", fmt.Sprintf("%#v %T", got, got.Extra), fmt.Sprintf("%#v int64", want))
		}
	})
}

func TestNilAndEmptyBytesStayApart(t *testing.T) {
	o := corral.Options[string, []byte]{Store: memstore.New()}
	here, there := rig.Open(t, o), rig.Open(t, o)
	for _, want := range [][]byte{nil, {}} {
		check(here.Set(t.Context(), "k", want))
		rig.Equal(t, "it is nil", must(there.Get(t.Context(), "k", nil)) == nil, want == nil)
	}
}

func TestTypeThatCannotBeStoredIsRefusedOnlyWithAStore(t *testing.T) {
	type job struct{ Run func() }
	_, err := corral.New(corral.Options[string, job]{Name: "jobs", TTL: time.Minute, Store: memstore.New()})
	wantErrorWith(t, err, "corral_test.job.Run cannot be stored")
	rig.Open(t, corral.Options[string, job]{})
}

func TestValueThatCannotBeStoredFailsAloneAndLeavesNoOldOne(t *testing.T) {
	type event struct{ Payload any }
	bad := event{rig.ErrOrigin}
	rig.OnFleets(t, func(r rig.Rig) {
		c := rig.Open(r, corral.Options[string, event]{Store: r.Store, NearTTL: r.Near})
		found, err := c.GetMany(r.Context(), []string{"bad", "good"},
			func(context.Context, []string) (map[string]event, error) {
				return map[string]event{"bad": bad, "good": {1}}, nil
			})
		wantErrorWith(r.T, err, "corral_test.event.Payload cannot be stored")
		rig.Equal(r, "keys", fmt.Sprint(slices.Collect(maps.Keys(found))), "[good]")

		wantErrorWith(r.T, c.Set(r.Context(), "good", bad), "corral_test.event.Payload cannot be stored")
		_, err = c.Peek(r.Context(), "good")
		r.WantErr(err, corral.ErrMiss)
	})
}

// decodesOnce is a codec that stops working.
type decodesOnce struct {
	gobCodec[*member]
	used *bool
}

func (c decodesOnce) Unmarshal(data []byte) (*member, error) {
	if *c.used {
		return nil, rig.ErrOrigin
	}
	*c.used = true
	return c.gobCodec.Unmarshal(data)
}

func TestCodecThatFailsForACallerGivesItAnError(t *testing.T) {
	rig.OnMemstore(t, time.Minute, func(r rig.Rig) {
		c := rig.Open(r, memberOptions{Store: r.Store, NearTTL: r.Near, Codec: decodesOnce{used: new(false)}})
		r.OK(c.Set(r.Context(), "k", newMember()))
		_, getErr := c.Get(r.Context(), "k", nil)
		found, manyErr := c.GetMany(r.Context(), []string{"k"}, nil)
		_, peekErr := c.Peek(r.Context(), "k")
		for _, err := range []error{getErr, manyErr, peekErr} {
			rig.Equal(r, "it is the codec's error", errors.Is(err, rig.ErrOrigin), true)
		}
		rig.Equal(r, "values", len(found), 0)
	})
}
