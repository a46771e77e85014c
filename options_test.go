package corral_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

func wantErrorWith(t testing.TB, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want one with %q", err, phrase)
	}
}

func TestNewNamesTheOptionThatIsBad(t *testing.T) {
	const s = time.Second
	o := rig.SlowOrigin()
	for _, test := range []struct {
		field string
		rig.Options
	}{
		{"TTL", rig.Options{}},
		{"Name", rig.Options{TTL: s, Store: memstore.New()}},
		{"Strategy", rig.Options{TTL: s, Strategy: 99}},
		{"StaleFor", rig.Options{TTL: s, StaleFor: -s}},
		{"StaleFor", rig.Options{TTL: s, Strategy: corral.Lock, StaleFor: s}},
		{"StaleIfError", rig.Options{TTL: s, Strategy: corral.Lock, StaleIfError: s}},
		{"SoftTimeout", rig.Options{TTL: s, SoftTimeout: s}},
		{"Beta", rig.Options{TTL: s, Beta: -1}},
		{"Beta", rig.Options{TTL: s, Beta: math.NaN()}},
		{"Jitter", rig.Options{TTL: s, Jitter: 1}},
		{"OriginLag", rig.Options{TTL: s, OriginLag: 31 * s}},
		{"NearTTL", rig.Options{TTL: s, NearTTL: s}},
		{"MaxEntries", rig.Options{TTL: s, MaxEntries: -1}},
		{"MaxBytes", rig.Options{TTL: s, MaxBytes: 1}},
		{"Limiter", rig.Options{TTL: s, Limiter: corral.NewLimiter(0)}},
		{"LeaseTTL", rig.Options{TTL: s, LeaseTTL: 3}},
		{"StoreTimeout", rig.Options{TTL: s, StoreTimeout: -s}},
		{"RequireStore", rig.Options{TTL: s, RequireStore: true}},
		{"Load and LoadMany", rig.Options{TTL: s, Load: o.Load, LoadMany: o.LoadMany}},
		{"MaxBatch", rig.Options{TTL: s, LoadMany: o.LoadMany, MaxBatch: -1}},
		{"KeepWarm", rig.Options{TTL: s, KeepWarm: s}},
		{"KeepWarm", rig.Options{TTL: s, Load: o.Load, KeepWarm: -s}},
		{"KeepWarm", rig.Options{TTL: s, Load: o.Load, KeepWarm: s, Strategy: corral.Lock}},
	} {
		_, err := corral.New(test.Options)
		wantErrorWith(t, err, "Options."+test.field)
	}
}

func TestNewDoesNoIO(t *testing.T) {
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		_, way := r.Troubled(rig.Options{})
		way.Inject(rig.Fault{FailNext: 1})
		rig.Pass(time.Minute)
		rig.Equal(r, "untouched", way.Fault.FailNext == 1 && way.Hear == nil, true)
	})
}

func TestLongestDurationsDoNotOverflow(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		const ever = math.MaxInt64
		o := &rig.Origin{}
		c := r.Node(rig.Options{TTL: ever, StaleFor: ever, StaleIfError: ever, LoadTimeout: ever, Adapt: rig.Tagged("t")})
		r.Get(c, o)
		rig.Pass(time.Hour)
		r.Want(r.Get(c, o), "k1", corral.Hit)
	})
}

func TestJitterOnlyShortensTheTTL(t *testing.T) {
	rig.Everywhere(t, func(r rig.Rig) {
		o := &rig.Origin{}
		c := r.Node(rig.Options{Strategy: corral.Lock, TTL: 100 * time.Second, Jitter: 0.2})
		keys := rig.Numbers(0, 400)
		r.GetMany(c, keys, o)
		left := func(after time.Duration) (n int) {
			rig.Pass(after)
			for _, key := range keys {
				if _, err := c.Peek(r.Context(), key); err == nil {
					n++
				}
			}
			return n
		}
		if all, half, none := left(80*time.Second), left(10*time.Second), left(10*time.Second); all != 400 ||
			half < 130 || half > 270 || none != 0 {
			r.Fatalf("%d, %d and %d of 400 are left at 80, 90 and 100 s", all, half, none)
		}
	})
}

func TestStructKeysAreStoredUnderTheirText(t *testing.T) {
	type key struct {
		tenant string
		addr   netip.Addr
	}
	rig.OnMemstore(t, 0, func(r rig.Rig) {
		c, k := rig.Open(r, corral.Options[key, int]{Store: r.Store}), key{"a,b", netip.IPv6Loopback()}
		r.OK(c.Set(r.Context(), k, 1))
		r.Overwrite(`corral:test:k:"a,b",::1`, nil)
		_, err := c.Peek(r.Context(), k)
		r.WantErr(err, corral.ErrMiss)
	})
}

func TestBadKeysValuesAndLoadersGetClearErrors(t *testing.T) {
	_, err := corral.New(corral.Options[struct{ Lat float64 }, int]{Name: "n", TTL: time.Second, Store: memstore.New()})
	wantErrorWith(t, err, ".Lat (float64) has no text")

	nan := func(context.Context, float64) (float64, error) { return math.NaN(), nil }
	floats := rig.Open(t, corral.Options[float64, float64]{})
	_, err = floats.Get(t.Context(), math.NaN(), nan)
	wantErrorWith(t, err, "not equal to itself")
	_, err = floats.Get(t.Context(), 1, nil)
	wantErrorWith(t, err, "loader is nil")

	inJSON := rig.Open(t, corral.Options[int, float64]{Store: memstore.New(), Codec: corral.JSON[float64]()})
	_, err = inJSON.Get(t.Context(), 1, func(ctx context.Context, _ int) (float64, error) { return nan(ctx, 0) })
	wantErrorWith(t, err, "encoding a value: json")
}

func comesBack[V comparable](t *testing.T, want V) {
	t.Helper()
	c := rig.Open(t, corral.Options[any, V]{StaleFor: time.Hour})
	if err := errors.Join(c.Set(t.Context(), nil, want), c.Expire(t.Context(), nil)); err != nil {
		t.Fatal(err)
	}
	runtime.GC()
	if got, err := c.Peek(t.Context(), nil); err != nil || got.Value != want {
		t.Errorf("got %v, %v, want %v", got.Value, err, want)
	}
}

func TestValuesOfEverySizeComeBack(t *testing.T) {
	comesBack(t, struct{}{})
	comesBack(t, byte(7))
	comesBack(t, new(int))
	comesBack(t, rig.ErrOrigin)
	comesBack(t, [300]string{299: strings.Repeat("x", 9)})
}

func TestStrategyNamesGoBothWays(t *testing.T) {
	for want, name := range []string{"auto", "lock", "swr", "xfetch", "xfetch-singleflight", "naive"} {
		var s corral.Strategy
		if err := s.UnmarshalText([]byte(name)); err != nil || int(s) != want || s.String() != name {
			t.Errorf("%s: got %v, %v", name, s, err)
		}
	}
	wantErrorWith(t, new(corral.Strategy).UnmarshalText([]byte("fast")), "use one of auto, lock")
}

func TestGroupOptionsAndMembersAreChecked(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		for field, o := range map[string]corral.GroupOptions{
			"Name": {Store: r.Store}, "StoreTimeout": {StoreTimeout: -1}, "Limiter": {Limiter: corral.NewLimiter(0)},
		} {
			_, err := corral.NewGroup(o)
			wantErrorWith(r, err, "GroupOptions."+field)
		}
		g := r.Group(corral.GroupOptions{})
		first := r.Member(g, "taken", rig.Options{})
		for field, o := range map[string]rig.Options{
			"Name is required": {Group: g}, `Name "taken"`: {Group: g, Name: "taken"},
			"Store": {Group: g, Name: "a", Store: r.Store}, "Group": {Group: &corral.Group{}, Name: "a"},
		} {
			o.TTL = time.Minute
			_, err := corral.New(o)
			wantErrorWith(r, err, "Options."+field)
		}
		r.OK(first.Set(r.Context(), "k", "v"))
		r.OK(first.Close())
		r.Want(rig.Fetch(r.Context(), r.Member(g, "taken", rig.Options{StoreTimeout: time.Second}), "k", nil), "v")
		r.WantMiss(r.Node(rig.Options{Name: "taken"}), "k")
		r.WantMiss(r.Node(rig.Options{Name: "shop"}), "k")
	})
}

func TestBadLimiterOptionsAreRefusedByName(t *testing.T) {
	for _, c := range []struct {
		field string
		o     corral.LimiterOptions
	}{
		{"Name", corral.LimiterOptions{Store: memstore.New()}},
		{"Loads", corral.LimiterOptions{Loads: -1}},
		{"PerSecond", corral.LimiterOptions{PerSecond: -1}},
		{"PerSecond", corral.LimiterOptions{PerSecond: math.NaN()}},
		{"PerSecond", corral.LimiterOptions{PerSecond: math.Inf(1)}},
		{"StoreTimeout", corral.LimiterOptions{StoreTimeout: -1}},
	} {
		if l, err := corral.NewFleetLimiter(c.o); l != nil || !strings.Contains(fmt.Sprint(err), "LimiterOptions."+c.field) {
			t.Errorf("%+v: got error %v, want one about %s", c.o, err, c.field)
		}
	}
	if err := corral.NewLimiter(1).Pause(t.Context(), -time.Second); !strings.Contains(fmt.Sprint(err), "negative") {
		t.Errorf("a negative pause: got error %v", err)
	}
}
