package corral_test

import (
	"context"
	"errors"
	"log"
	"math"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/goroutines"
	"github.com/corral/corral/store/memstore"
)

func TestMain(m *testing.M) {
	before := goroutines.Running()
	m.Run()
	if err := before.AwaitOnly(30 * time.Second); err != nil {
		log.Fatal(err)
	}
}

func wantErrorWith(t testing.TB, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want one with %q", err, phrase)
	}
}

func TestNewNamesTheOptionThatIsBad(t *testing.T) {
	const s = time.Second
	o := slowOrigin()
	for _, test := range []struct {
		field string
		options
	}{
		{"TTL", options{}},
		{"Name", options{TTL: s, Store: memstore.New()}},
		{"Strategy", options{TTL: s, Strategy: 99}},
		{"StaleFor", options{TTL: s, StaleFor: -s}},
		{"StaleFor", options{TTL: s, Strategy: corral.Lock, StaleFor: s}},
		{"StaleIfError", options{TTL: s, Strategy: corral.Lock, StaleIfError: s}},
		{"SoftTimeout", options{TTL: s, SoftTimeout: s}},
		{"Beta", options{TTL: s, Beta: -1}},
		{"Beta", options{TTL: s, Beta: math.NaN()}},
		{"Jitter", options{TTL: s, Jitter: 1}},
		{"OriginLag", options{TTL: s, OriginLag: 31 * s}},
		{"NearTTL", options{TTL: s, NearTTL: s}},
		{"MaxEntries", options{TTL: s, MaxEntries: -1}},
		{"MaxBytes", options{TTL: s, MaxBytes: 1}},
		{"Limiter", options{TTL: s, Limiter: corral.NewLimiter(0)}},
		{"LeaseTTL", options{TTL: s, LeaseTTL: 3}},
		{"StoreTimeout", options{TTL: s, StoreTimeout: -s}},
		{"RequireStore", options{TTL: s, RequireStore: true}},
		{"Load and LoadMany", options{TTL: s, Load: o.load, LoadMany: o.loadMany}},
		{"MaxBatch", options{TTL: s, LoadMany: o.loadMany, MaxBatch: -1}},
		{"KeepWarm", options{TTL: s, KeepWarm: s}},
		{"KeepWarm", options{TTL: s, Load: o.load, KeepWarm: -s}},
		{"KeepWarm", options{TTL: s, Load: o.load, KeepWarm: s, Strategy: corral.Lock}},
	} {
		_, err := corral.New(test.options)
		wantErrorWith(t, err, "Options."+test.field)
	}
}

func TestNewDoesNoIO(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		_, way := r.troubled(options{})
		way.inject(fault{failNext: 1})
		pass(time.Minute)
		equal(r, "untouched", way.fault.failNext == 1 && way.hear == nil, true)
	})
}

func TestLongestDurationsDoNotOverflow(t *testing.T) {
	everywhere(t, func(r rig) {
		const ever = math.MaxInt64
		o := &origin{}
		c := r.node(options{TTL: ever, StaleFor: ever, StaleIfError: ever, LoadTimeout: ever, Adapt: tagged("t")})
		r.get(c, o)
		pass(time.Hour)
		r.want(r.get(c, o), "k1", corral.Hit)
	})
}

func TestJitterOnlyShortensTheTTL(t *testing.T) {
	everywhere(t, func(r rig) {
		o, c, keys := &origin{}, r.node(options{Strategy: corral.Lock, TTL: 100 * time.Second, Jitter: 0.2}), numbers(0, 400)
		r.getMany(c, keys, o)
		left := func(after time.Duration) (n int) {
			pass(after)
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
	onMemstore(t, 0, func(r rig) {
		c, k := open(r, corral.Options[key, int]{Store: r.store}), key{"a,b", netip.IPv6Loopback()}
		r.ok(c.Set(r.Context(), k, 1))
		r.overwrite(`corral:test:k:"a,b",::1`, nil)
		_, err := c.Peek(r.Context(), k)
		r.wantErr(err, corral.ErrMiss)
	})
}

func TestBadKeysValuesAndLoadersGetClearErrors(t *testing.T) {
	_, err := corral.New(corral.Options[struct{ Lat float64 }, int]{Name: "n", TTL: time.Second, Store: memstore.New()})
	wantErrorWith(t, err, ".Lat (float64) has no text")

	nan := func(context.Context, float64) (float64, error) { return math.NaN(), nil }
	floats := open(t, corral.Options[float64, float64]{})
	_, err = floats.Get(t.Context(), math.NaN(), nan)
	wantErrorWith(t, err, "not equal to itself")
	_, err = floats.Get(t.Context(), 1, nil)
	wantErrorWith(t, err, "loader is nil")

	inJSON := open(t, corral.Options[int, float64]{Store: memstore.New(), Codec: corral.JSON[float64]()})
	_, err = inJSON.Get(t.Context(), 1, func(ctx context.Context, _ int) (float64, error) { return nan(ctx, 0) })
	wantErrorWith(t, err, "encoding a value: json")
}

func comesBack[V comparable](t *testing.T, want V) {
	t.Helper()
	c := open(t, corral.Options[any, V]{StaleFor: time.Hour})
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
	comesBack(t, errOrigin)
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
