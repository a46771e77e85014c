package codectest

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata" // for machines that have no time zone database

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"gorm.io/gorm"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

func open[V any](t *testing.T, s store.Store, codec corral.Codec[V]) *corral.Cache[string, V] {
	t.Helper()
	c, err := corral.New(corral.Options[string, V]{
		Name: "test", TTL: time.Hour, Store: s, Codec: codec, Logger: slog.New(slog.DiscardHandler),
	})
	testserver.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func giving[V any](value V) func(context.Context, string) (V, error) {
	return func(context.Context, string) (V, error) { return value, nil }
}

// served returns what callers get of a value under the default codec: the one that loads it, a later one on that node,
// and one on another.
func served[V any](t *testing.T, value V) []V {
	t.Helper()
	s := memstore.New()
	here, there := open[V](t, s, nil), open[V](t, s, nil)
	loaded, err := here.Get(t.Context(), "k", giving(value))
	testserver.Must(t, err)
	again, err := here.Get(t.Context(), "k", nil)
	testserver.Must(t, err)
	elsewhere, err := there.Get(t.Context(), "k", nil)
	testserver.Must(t, err)
	return []V{loaded, again, elsewhere}
}

func comesBackAs[V any](value, want V) func(*testing.T) {
	return func(t *testing.T) {
		for _, got := range served(t, value) {
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %#v, want %#v", got, want)
			}
		}
	}
}

func comesBack[V any](value V) func(*testing.T) { return comesBackAs(value, value) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type (
	gormUser struct {
		gorm.Model
		Email     string
		TenantID  uint         `json:"-"`
		Company   *gormCompany `json:"-"`
		Orders    []gormOrder
		Balance   decimal.Decimal
		LastLogin sql.NullTime
	}
	gormCompany struct {
		ID       uuid.UUID
		Settings map[string]any
	}
	gormOrder struct {
		gorm.Model
		User *gormUser `json:"-"`
	}
)

// These have the shape of the code that ent generates. It gives config no tag in an entity that has only edges.
type (
	entUser struct {
		config       `json:"-"`
		ID           int      `json:"id,omitempty"`
		Password     string   `json:"-"`
		Edges        entEdges `json:"edges"`
		groupUsers   *int
		selectValues map[string]any
	}
	entCard struct {
		config
		ID int `json:"id,omitempty"`
	}
	entEdges struct {
		Friends     []*entUser `json:"friends,omitempty"`
		Card        *entCard   `json:"card,omitempty"`
		loadedTypes [2]bool
	}
	config struct {
		driver interface{ Close() error }
		debug  bool
		log    func(...any)
		hooks  *struct{ User []func() }
	}
)

func newEntUser(c config) *entUser {
	edges := entEdges{Friends: []*entUser{{config: c, ID: 2}}, Card: &entCard{c, 3}, loadedTypes: [2]bool{true, true}}
	return &entUser{
		config: c, ID: 1, Password: "hash", Edges: edges, groupUsers: new(4), selectValues: map[string]any{"n": int64(2)},
	}
}

func TestTypesThatServicesHaveComeBackEqual(t *testing.T) {
	id := uuid.MustParse("0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b")
	noon := time.Date(2026, 1, 15, 12, 0, 0, 5, must(time.LoadLocation("America/New_York")))
	endpoint := netip.MustParseAddrPort("10.0.0.1:80")
	huge := new(big.Int).Lsh(big.NewInt(-3), 200)
	model := gorm.Model{ID: 1, CreatedAt: noon, UpdatedAt: noon.UTC(), DeletedAt: gorm.DeletedAt{Time: noon, Valid: true}}
	for name, test := range map[string]func(*testing.T){
		"decimal":      comesBack([]decimal.Decimal{{}, decimal.RequireFromString("19.90"), decimal.New(-1, 40)}),
		"null decimal": comesBack([]decimal.NullDecimal{{}, decimal.NewNullDecimal(decimal.New(150, -2))}),
		"big.Int":      comesBack(huge),
		"big.Rat":      comesBack(big.NewRat(1, 3)),
		"big.Float":    comesBack(new(big.Float).SetPrec(100).SetFloat64(0.1)),
		"uuid":         comesBack(map[uuid.UUID]uuid.NullUUID{id: {UUID: id, Valid: true}, {}: {}}),
		"netip":        comesBack(map[netip.Addr]netip.AddrPort{netip.IPv6Loopback(): endpoint}),
		"net":          comesBack(net.IPNet{IP: net.IP{10, 0, 0, 1}, Mask: net.CIDRMask(8, 32)}),
		"url.URL":      comesBack(*must(url.Parse("https://user:pass@example.com/a%2Fb?q=1#top"))),
		"http.Header":  comesBack(http.Header{"Vary": {"Cookie"}, "Empty": {}, "Nil": nil}),
		"regexp":       comesBack(regexp.MustCompile(`^a+(b|c)$`)),
		"raw JSON":     comesBack([]json.RawMessage{nil, json.RawMessage(`{ "a": "<" }`)}),
		"sql.Null": comesBack(struct {
			S sql.NullString
			I sql.NullInt64
			T sql.NullTime
			G sql.Null[[]byte]
		}{sql.NullString{Valid: true}, sql.NullInt64{Int64: 7}, sql.NullTime{Time: noon}, sql.Null[[]byte]{V: []byte{}}}),
		"pgtype": comesBack(struct {
			Text      pgtype.Text
			Numerics  []pgtype.Numeric
			Times     []pgtype.Timestamptz
			Date      pgtype.Date
			UUID      pgtype.UUID
			Interval  pgtype.Interval
			Float     pgtype.Float8
			Hstore    pgtype.Hstore
			Range     pgtype.Range[pgtype.Int4]
			TwoByOne  pgtype.Array[string]
			NotStored pgtype.Int8
		}{
			Text:      pgtype.Text{String: "\xff", Valid: true},
			Numerics:  []pgtype.Numeric{{}, {Int: huge, Exp: -2, Valid: true}, {NaN: true, Valid: true}},
			Times:     []pgtype.Timestamptz{{Time: noon, Valid: true}, {InfinityModifier: pgtype.Infinity, Valid: true}},
			Date:      pgtype.Date{Time: time.Date(-44, 3, 15, 0, 0, 0, 0, time.UTC), Valid: true},
			UUID:      pgtype.UUID{Bytes: id, Valid: true},
			Interval:  pgtype.Interval{Months: 1, Valid: true},
			Float:     pgtype.Float8{Float64: math.Inf(1), Valid: true},
			Hstore:    pgtype.Hstore{"null": nil, "empty": new("")},
			Range:     pgtype.Range[pgtype.Int4]{Lower: pgtype.Int4{Valid: true}, LowerType: pgtype.Inclusive, Valid: true},
			TwoByOne:  pgtype.Array[string]{Elements: []string{"a", "b"}, Dims: []pgtype.ArrayDimension{{Length: 2}}},
			NotStored: pgtype.Int8{Int64: 5},
		}),
		"a row as a map": comesBack(map[string]any{"id": [16]byte(id), "n": int32(1), "at": noon, "tags": []any{"a", nil}}),
		"GORM": comesBack(&gormUser{
			Model: model, TenantID: 7, Company: &gormCompany{id, map[string]any{"seats": 5.0}},
			Orders: []gormOrder{{Model: model, User: &gormUser{Email: "preloaded"}}}, Balance: decimal.New(100, -2),
		}),
		"ent": comesBackAs(newEntUser(config{&sql.DB{}, true, t.Log, &struct{ User []func() }{}}), newEntUser(config{})),
	} {
		t.Run(name, test)
	}
}

func TestNewYorkTimeStaysInNewYork(t *testing.T) {
	noon := time.Date(2026, 1, 15, 12, 0, 0, 0, must(time.LoadLocation("America/New_York")))
	for _, got := range served(t, noon) {
		if later := got.AddDate(0, 6, 0); !later.Equal(noon.AddDate(0, 6, 0)) {
			t.Errorf("six months later it is %v", later)
		}
	}
}

func refusedByNew[V any](codec corral.Codec[V]) error {
	c, err := corral.New(corral.Options[string, V]{Name: "test", TTL: time.Hour, Store: memstore.New(), Codec: codec})
	if err == nil {
		return errors.Join(errors.New("New took the type"), c.Close())
	}
	return err
}

func refusedBySet[V any](t *testing.T, value V) error {
	return open[V](t, memstore.New(), nil).Set(t.Context(), "k", value)
}

func wantErrors(t *testing.T, errs map[string]error) {
	t.Helper()
	for want, err := range errs {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestTypesThatCannotBeStoredAreRefusedByTheirField(t *testing.T) {
	type withDB struct{ DB *gorm.DB }
	type withMap struct{ Seen sync.Map }
	friendly := newEntUser(config{})
	friendly.Edges.Friends[0].Edges.Friends = []*entUser{friendly}
	wantErrors(t, map[string]error{
		"withDB.DB.":      refusedByNew[withDB](nil),
		"withMap.Seen.":   refusedByNew[*withMap](nil),
		"holds a uuid.UU": refusedBySet(t, map[string]any{"id": uuid.UUID{}}),
		"entUser.Edges.Friends[].Edges.Friends[] cannot be stored: it leads back": refusedBySet(t, friendly),
	})
}

// Each entity refers to all the others, so the paths through their types are too many to follow.
type entity[ID any] struct {
	ID ID
	A  *entity[int8]
	B  *entity[int16]
	C  *entity[int32]
	D  *entity[int64]
	E  *entity[uint8]
	F  *entity[uint16]
	G  *entity[uint32]
	H  *entity[uint64]
	I  *entity[int]
	J  *entity[uint]
	K  *entity[bool]
	L  *entity[string]
}

func TestSchemaWhoseEntitiesAllReferToEachOtherOpens(t *testing.T) {
	comesBack(entity[int]{ID: 1, L: &entity[string]{ID: "two"}})(t)
}
