package upgradetest

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"log/slog"
	"math/big"
	"net/netip"
	"os"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
	"gorm.io/gorm"

	"github.com/corral/corral"
	"github.com/corral/corral/codec/protocodec"
	"github.com/corral/corral/codec/zstdcodec"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

// The golden file is what this file stores when it runs in a checkout of d7a5376, with -golden.
const goldenFile = "testdata/d7a5376.json"

var writeGolden = flag.Bool("golden", false, "write the golden file")

type (
	product struct {
		gorm.Model
		SKU      uuid.UUID       `json:"sku"`
		Title    string          `json:"title"`
		Price    decimal.Decimal `json:"price"`
		Note     sql.NullString
		Weight   pgtype.Float8
		Level    slog.Level
		Supplier netip.Addr
		Stock    map[string]int `json:"stock,omitempty"`
		Serial   *big.Int
		Related  []*product
		OnChange func() `json:"-"`
	}
	tenantKey struct{ Tenant, User int }

	account struct {
		Name   string
		Banned bool `json:"-"`
	}
	masked string
)

func (masked) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

func newProduct() product {
	at := time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)
	related := &product{Title: "<cup>", Price: decimal.New(5, 0)}
	return product{
		Model: gorm.Model{ID: 1, CreatedAt: at}, SKU: uuid.UUID{1}, Title: "pot", Price: decimal.New(1999, -2),
		Note: sql.NullString{String: "é", Valid: true}, Weight: pgtype.Float8{Float64: 0.5, Valid: true},
		Level: slog.LevelWarn, Supplier: netip.IPv6Loopback(), Stock: map[string]int{"north": 3}, Serial: big.NewInt(9),
		Related: []*product{related, related, related},
	}
}

// A read gets one value through a cache of its own, and checks it. It reports whether that took a load.
type read func(t *testing.T, s store.Store, name string) (loaded bool)

func readOf[K comparable, V any](key K, value V, opts corral.Options[K, V]) read {
	return func(t *testing.T, s store.Store, name string) bool {
		opts.Name = name
		opts.Store = s
		opts.TTL = time.Hour
		opts.Logger = slog.New(slog.DiscardHandler)
		c, err := corral.New(opts)
		testserver.Must(t, err)
		defer c.Close()
		got, err := c.Fetch(t.Context(), key, func(context.Context, K) (V, error) { return value, nil })
		testserver.Must(t, err)
		if !*writeGolden && (!equal(got.Value, value) || c.Stats().Undecodable > 0) {
			t.Errorf("%s: got %+v, want %+v, with %d undecodable", name, got.Value, value, c.Stats().Undecodable)
		}
		return got.Outcome == corral.Loaded
	}
}

func readByDefault[K comparable, V any](key K, value V) read {
	return readOf(key, value, corral.Options[K, V]{})
}

func readWith[V any](value V, codec corral.Codec[V]) read {
	return readOf("k", value, corral.Options[string, V]{Codec: codec})
}

func equal(got, want any) bool {
	if message, ok := got.(proto.Message); ok {
		return proto.Equal(message, want.(proto.Message))
	}
	return reflect.DeepEqual(got, want)
}

// whole has values that d7a5376 stored with all their fields.
var whole = map[string]read{
	"string":       readByDefault("k", "\xff is no UTF-8"),
	"bytes":        readByDefault("k", []byte(`{"not": "decoded"}`)),
	"number":       readByDefault(7, int64(1<<60)),
	"list":         readByDefault(uuid.UUID{2}, []int64{1, 2}),
	"struct":       readByDefault(int64(1), newProduct()),
	"pointer":      readByDefault("k", new(newProduct())),
	"nil":          readByDefault("k", (*product)(nil)),
	"struct key":   readByDefault(tenantKey{1, 2}, newProduct()),
	"string by it": readByDefault(tenantKey{1, 2}, "name"),
	"message":      readByDefault("k", &apipb.Api{Name: "shop", Methods: []*apipb.Method{{Name: "Get"}}}),
	"structpb":     readByDefault("k", structpb.NewStringValue("a")),
	"version":      readOf("k", newProduct(), corral.Options[string, product]{Version: "v2"}),
	"JSON":         readWith(map[string]any{"n": 1.0}, corral.JSON[map[string]any]()),
	"JSON struct":  readWith(newProduct(), corral.JSON[product]()),
	"zstd":         readWith(newProduct(), zstdcodec.Wrap(corral.JSON[product]())),
	"zstd default": readWith(newProduct(), zstdcodec.Wrap[product](nil)),
	"protocodec":   readWith(&apipb.Api{Name: "shop"}, protocodec.New[*apipb.Api]()),
}

// changed has values that d7a5376 stored with something lost.
var changed = map[string]read{
	"hidden field":     readByDefault("k", account{Name: "guest", Banned: true}),
	"hidden, versions": readOf("k", account{Banned: true}, corral.Options[string, account]{Version: "v2"}),
	"unexported field": readByDefault("k", struct{ total int }{5}),
	"any":              readByDefault("k", map[string]any{"id": int64(1<<60 + 1)}),
	"masked":           readByDefault("k", []masked{"secret"}),
}

// keeping is a store that keeps a copy of what was last written to each key.
type keeping struct {
	store.Store
	records chan map[string][]byte // which has the one map while nobody is writing to it
}

func (k keeping) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	records := <-k.records
	defer func() { k.records <- records }()
	for _, swap := range swaps {
		records[swap.Key] = swap.Value
	}
	return k.Store.Swap(ctx, swaps)
}

func fillGolden(t *testing.T) {
	s := keeping{memstore.New(), make(chan map[string][]byte, 1)}
	s.records <- map[string][]byte{}
	for _, reads := range []map[string]read{whole, changed} {
		for name, read := range reads {
			read(t, s, name)
		}
	}
	data, err := json.MarshalIndent(<-s.records, "", "\t")
	testserver.Must(t, errors.Join(err, os.WriteFile(goldenFile, append(data, '\n'), 0o600)))
}

func openGolden(t *testing.T) store.Store {
	var records map[string][]byte
	data, err := os.ReadFile(goldenFile)
	testserver.Must(t, errors.Join(err, json.Unmarshal(data, &records)))
	s := memstore.New()
	for key, value := range records {
		_, err := s.Swap(t.Context(), []store.Swap{{Key: key, Force: true, Value: value, TTL: time.Hour}})
		testserver.Must(t, err)
	}
	return s
}

func TestWhatTheLastReleaseStoredIsServedIfItIsWhole(t *testing.T) {
	if *writeGolden {
		synctest.Test(t, fillGolden)
		return
	}
	synctest.Test(t, func(t *testing.T) { // whose clock starts at the time that the file was made at
		s := openGolden(t)
		for name, read := range whole {
			if read(t, s, name) {
				t.Errorf("%s was loaded again", name)
			}
		}
		for name, read := range changed {
			if !read(t, s, name) || read(t, s, name) {
				t.Errorf("%s was not loaded exactly once", name)
			}
		}
	})
}
