package cbor

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata" // for machines that have no time zone database
	"unique"
)

type secret string

func (secret) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

// pin is an integer whose marshaler does not tell the truth.
type pin int

func (pin) MarshalText() ([]byte, error) { return []byte("****"), nil }
func (*pin) UnmarshalText([]byte) error  { return nil }

func TestFieldsThatJSONLosesComeBack(t *testing.T) {
	type base struct{ ID, version int }
	type user struct {
		base
		*sql.NullString
		time.Time
		ID       string `json:"Name"`
		Name     string
		TenantID int  `json:"-"`
		Banned   bool `json:"-"`
		roles    []string
		Password secret
		PIN      pin
	}
	wantBack(t, user{
		base: base{1, 2}, NullString: &sql.NullString{}, Time: time.Unix(5, 0).UTC(), ID: "id", Name: "name",
		TenantID: 7, Banned: true, roles: []string{"admin"}, Password: "hunter2", PIN: 1234,
	})
}

func TestNumbersAndStringsComeBackBitForBit(t *testing.T) {
	negativeZero := math.Copysign(0, -1)
	wantBack(t, []float64{math.NaN(), math.Float64frombits(0x7ff0000000000001), math.Inf(-1), negativeZero})
	wantBack(t, []float32{math.Float32frombits(0x7f800001), 0.1})
	wantBack(t, struct{ F float64 }{negativeZero})
	wantBack(t, struct{ C complex64 }{complex(1, -2)})
	wantBack(t, []int64{math.MinInt64, -25, -24, -1, 0, 23, 24, 255, 256, 65535, 65536, 1 << 32, math.MaxInt64})
	wantBack(t, uint64(math.MaxUint64))
	wantBack(t, map[string]string{"\xff": "a\xc3", "": "\x00"})
}

func TestNilAndEmptyStayApart(t *testing.T) {
	wantBack(t, [][]byte{nil, {}})
	wantBack(t, []struct{ S []int }{{nil}, {[]int{}}})
	wantBack(t, []map[int]int{nil, {}})
	wantBack(t, []*[]int{nil, new([]int), new([]int{})})
	wantBack(t, []**int{nil, new(*int), new(new(0))})
	wantBack(t, []*any{nil, new(any)})
	wantBack(t, struct{ P, Q *int }{P: new(0)})
	wantBack(t, []*struct{}{nil, {}})
}

func TestBuiltInTypesInsideAnyKeepTheirType(t *testing.T) {
	wantBack(t, []any{
		nil, true, "", "\xff", 1, -1, int8(1), int16(1), int32(1), int64(math.MaxInt64), uint(1), uint8(1), uint16(1),
		uint32(1), uint64(1), float32(1), 1.0, 1i, struct{}{},
		time.Second, time.Unix(1, 0).In(zone(t, "Asia/Tokyo")), json.Number("1"), json.RawMessage(`{ }`),
		[]byte{1}, [16]byte{1}, []any{}, []any(nil), []int32{1}, [][]string{{"a"}}, new("a"), (*int)(nil),
		map[string]any{"a": []any{int64(1)}}, map[string]any(nil), map[any]any{1: 2, int64(1): 3, [1]bool{}: 4},
		map[string][]string{"a": nil}, map[[2]int]map[int]struct{}{{1, 2}: {3: {}}},
	})
	wantBack(t, struct{ S fmt.Stringer }{time.Second})
}

func TestTimesKeepTheirZone(t *testing.T) {
	type date time.Time
	newYork := zone(t, "America/New_York")
	winter := time.Date(2026, 1, 15, 12, 0, 0, 1, time.UTC)
	wantBack(t, []time.Time{
		{}, winter, time.Now(), winter.In(newYork), winter.In(zone(t, "Etc/GMT+5")), time.Time{}.In(newYork),
		winter.In(time.FixedZone("", 1)), winter.In(time.FixedZone("CET", 3600)), winter.In(zone(t, "CET")),
		winter.In(time.FixedZone("UTC", 0)), winter.In(time.FixedZone("Local", 60)),
		winter.AddDate(-5000, 0, 0), winter.AddDate(300_000, 0, 0).In(newYork), time.Unix(math.MaxInt64, 0).UTC(),
	})
	wantBack(t, date(winter.In(newYork)))
	wantBack(t, []*time.Location{nil, time.UTC, time.Local, newYork, time.FixedZone("X", 5)})
	wantBack(t, map[time.Time]int{winter: 1, winter.Local(): 2})
	if back := roundTrip(t, []time.Time{{}, winter}); !slices.Equal(back, []time.Time{{}, winter}) {
		t.Errorf("times in UTC came back as %v, which are not ==", back)
	}
}

func TestLocalTimeOfAnotherZoneKeepsItsClockReading(t *testing.T) {
	data := appendInstant(appendLength([]byte(Prefix), majorArray, localZoneLen), time.Unix(0, 0))
	data = appendString(appendInt(appendString(data, "FAR"), -3601), "Local")
	var back time.Time
	err := codecFor[time.Time]().Unmarshal(data, &back)
	if got := back.Format(time.DateTime + " MST"); err != nil || got != "1969-12-31 22:59:59 FAR" {
		t.Errorf("got %s, %v", got, err)
	}
}

// A currency is a handle: only its address tells it from another.
type currency struct{ info *struct{ code string } }

var euro = currency{&struct{ code string }{"EUR"}}

func (c currency) MarshalText() ([]byte, error) { return []byte(c.info.code), nil }

func (c *currency) UnmarshalText(text []byte) error {
	if string(text) != "EUR" {
		return errors.New("unknown currency")
	}
	*c = euro
	return nil
}

func TestHandlesComeBackEqual(t *testing.T) {
	type row struct {
		Addrs      [4]netip.Addr
		Prefix     netip.Prefix
		Paid, Zero currency
	}
	value := row{
		Addrs:  [4]netip.Addr{{}, netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fe80::1%eth0"), netip.IPv6Loopback()},
		Prefix: netip.MustParsePrefix("10.0.0.1/8"),
		Paid:   euro,
	}
	if back := roundTrip(t, value); back != value {
		t.Errorf("got %v, want %v", back, value)
	}
}

// roleNames numbers the constants of role, which a deploy may change.
var roleNames = []string{"guest", "admin"}

type role uint8

func (r role) MarshalText() ([]byte, error) { return []byte(roleNames[r]), nil }

func (r *role) UnmarshalText(text []byte) error {
	*r = role(slices.Index(roleNames, string(text)))
	return nil
}

func TestEnumKeepsItsNameWhenItsNumberChanges(t *testing.T) {
	type user struct {
		Role   role
		Others []role
	}
	data := marshal(t, user{Role: 0, Others: []role{1}})
	slices.Reverse(roleNames)
	defer slices.Reverse(roleNames)
	var back user
	if err := codecFor[user]().Unmarshal(data, &back); err != nil || back.Role != 1 || back.Others[0] != 0 {
		t.Errorf("got %v, %v, want a guest and an admin", back, err)
	}
}

type pool struct {
	mu    sync.Mutex
	conns map[int]int
}

// login has a marshaler that would give away a field that is to be left out.
type login struct {
	password string `corral:"-"`
}

func (l login) MarshalText() ([]byte, error) { return []byte(l.password), nil }

func (l *login) UnmarshalText(text []byte) error {
	l.password = string(text)
	return nil
}

func TestWhatIsLeftOutComesBackZero(t *testing.T) {
	type config struct {
		debug bool
		log   func(...any)
	}
	type entity struct {
		config   `json:"-"`
		ID       int
		Password string        `corral:"-"`
		Done     chan int      `corral:"-"`
		Driver   driver.Driver `json:"-"`
		DB       *sql.DB       `json:"-"`
		Logger   *slog.Logger  `json:"-"`
		Pool     *pool         `json:"-"`
		Hook     any           `json:"-"`
		Login    login
		mu       sync.RWMutex
		once     sync.Once
	}
	value := &entity{
		config: config{true, t.Log}, ID: 7, Password: "hunter2", Done: make(chan int), DB: &sql.DB{},
		Logger: slog.Default(), Pool: &pool{conns: map[int]int{}}, Hook: t.Log, Login: login{"hunter2"},
	}
	value.once.Do(value.mu.Lock)
	value.Pool.mu.Lock()
	if back := roundTrip(t, value); !reflect.DeepEqual(back, &entity{ID: 7}) {
		t.Errorf("got %+v, want only the ID", back)
	}
	if bytes.Contains(marshal(t, value), []byte("hunter2")) {
		t.Error("a field that is left out was encoded")
	}
}

type category struct {
	Name     string
	Parent   *category      `json:"-"`
	Settings map[string]any `json:"-"`
	Children []*category
}

func TestFieldThatJSONSkipsIsKeptUnlessItsValueCannotBeStored(t *testing.T) {
	wantBack(t, category{Parent: &category{Name: "up", Settings: map[string]any{"tenant": int64(7)}}})

	own := &category{Name: "its own parent"}
	own.Parent = own
	if back := roundTrip(t, []*category{own, {Parent: &category{Name: "up"}}}); back[1].Parent == nil {
		t.Error("one value's cycle cost another its parent")
	}

	type audit struct {
		By  string
		Err error
	}
	wantBack(t, struct {
		Audit audit `json:"-"`
	}{audit{By: "guest"}})

	root := category{Name: strings.Repeat("long", 1000)}
	want := root
	for range 1000 {
		root.Children = append(root.Children, &category{Name: "child", Parent: &root})
		want.Children = append(want.Children, &category{Name: "child"})
	}
	if back := roundTrip(t, root); !reflect.DeepEqual(back, want) {
		t.Error("the children did not come back whole and without their parent")
	}
}

func TestObjectThatHiddenFieldsShareIsNotRepeatedWithoutEnd(t *testing.T) {
	rows := func(count, sharedLen int) (all []category) {
		shared := &category{Name: strings.Repeat("x", sharedLen)}
		for range count {
			all = append(all, category{Name: "row", Parent: shared})
		}
		return all
	}
	wantBack(t, rows(100, 1000))
	wantError(t, marshalError(t, rows(1000, 36_000)), "[].Parent cannot be stored: it refers to what many others do")
}

type cart struct {
	Prices []int
	once   sync.Once
	total  int
}

func (c *cart) sum() int {
	c.once.Do(func() {
		for _, price := range c.Prices {
			c.total += price
		}
	})
	return c.total
}

func TestOnceThatIsDoneStaysDone(t *testing.T) {
	value := &cart{Prices: []int{10, 20}}
	for range 2 {
		if got := roundTrip(t, value).sum(); got != 30 {
			t.Errorf("got a total of %d", got)
		}
		value.sum()
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 400 {
		t.Errorf("got %v, want a short error with %q", err, want)
	}
}

func TestTypeThatCannotBeStoredIsRefusedByItsField(t *testing.T) {
	type item struct{ Done chan int }
	type order struct{ Items map[string][]*item }
	for want, codec := range map[string]*Codec{
		"cbor.order.Items[][].Done cannot be stored: it is a chan": codecFor[*order](),

		`.F cannot be stored: it is a func; tag the field corral:"-"`: codecFor[struct{ F func() }](),

		".U cannot be stored: it is a uintptr":         codecFor[struct{ U uintptr }](),
		".P.v cannot be stored: it is a unsafe":        codecFor[struct{ P atomic.Pointer[int] }](),
		".H cannot be stored: it is a unique.Handle":   codecFor[struct{ H unique.Handle[string] }](),
		".M cannot be stored: its keys are pointers":   codecFor[struct{ M map[*int]int }](),
		".pool cannot be stored: it points to a cbor":  codecFor[struct{ pool *pool }](),
		".db cannot be stored: it points to a sql.DB":  codecFor[struct{ db *sql.DB }](),
		".Pool.conns cannot be stored: it is behind a": codecFor[struct{ Pool *pool }](),
		"io.Reader cannot be stored: it is an interf":  codecFor[io.Reader](),
	} {
		wantError(t, codec.Check(), want)
	}
}

func TestValueWithAMutexOfItsOwnIsStored(t *testing.T) {
	wantBack(t, []*pool{{conns: map[int]int{1: 2}}})
}

func marshalError[V any](t *testing.T, value V) error {
	t.Helper()
	codec := codecFor[V]()
	if err := codec.Check(); err != nil {
		t.Fatal(err)
	}
	_, err := codec.Marshal(&value)
	return err
}

type node struct{ Next *node }

func chain(length int) (first *node) {
	for range length {
		first = &node{first}
	}
	return first
}

func TestValueThatCannotBeStoredIsRefusedByItsField(t *testing.T) {
	type holder struct{ Held any }
	ring := &node{&node{}}
	ring.Next.Next = ring
	loop := map[string]any{}
	loop["hunter2"] = loop
	unnamed, err := time.LoadLocationFromTZData("Mars/Olympus", fixedTZData)
	if err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"holder.Held cannot be stored: it holds a cbor.node":  marshalError(t, holder{node{}}),
		"Held[] cannot be stored: it holds a []cbor.secret":   marshalError(t, holder{[]any{[]secret{"hunter2"}}}),
		".Err cannot be stored: it holds a *errors.errorStri": marshalError(t, struct{ Err error }{io.EOF}),
		".Ctx cannot be stored: it holds a":                   marshalError(t, struct{ Ctx context.Context }{t.Context()}),
		"node.Next.Next cannot be stored: it leads back":      marshalError(t, ring),
		"holder.Held[] cannot be stored: it leads back":       marshalError(t, holder{loop}),
		".Next cannot be stored: it is nested more than 1000": marshalError(t, chain(MaxDepth+1)),
		"Held[key] cannot be stored: it would not come back":  marshalError(t, holder{map[float64]int{math.NaN(): 1}}),
		"int[key] cannot be stored: it would not come back":   marshalError(t, map[time.Time]int{time.Now(): 1}),
		"holder.Held cannot be stored: its time zone":         marshalError(t, holder{time.Now().In(unnamed)}),
	} {
		wantError(t, err, want)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v has the value's data", err)
		}
	}
}

// fixedTZData is a zone file of version 1, with no transitions and one zone, "MTC".
var fixedTZData = slices.Concat([]byte("TZif"), make([]byte, 16+4*4), []byte{0, 0, 0, 1, 0, 0, 0, 4},
	[]byte{0, 0, 0, 60, 0, 0}, []byte("MTC\x00"))

func TestDeepestValueThatIsEncodedIsDecoded(t *testing.T) {
	length := 0
	for n := roundTrip(t, chain(MaxDepth)); n != nil; n = n.Next {
		length++
	}
	if length != MaxDepth {
		t.Errorf("%d nodes came back, want %d", length, MaxDepth)
	}
}

func TestValueThatSharesItsPartsOverAndOverEndsAtTheLimit(t *testing.T) {
	type fork struct {
		Left, Right *fork
	}
	var value *fork
	for range 64 {
		value = &fork{value, value}
	}
	codec := codecFor[*fork]()
	codec.maxBytes = 64 << 10
	_, err := codec.Marshal(&value)
	wantError(t, err, "the value takes more than")
}

type sample struct {
	Name   string
	count  int64
	Zero   int
	Price  float64
	Tags   []string
	Raw    []byte
	At     time.Time
	Addr   netip.Addr
	Extra  map[string]any
	Nested *sample `json:"nested"`
}

func newSample(t testing.TB) sample {
	return sample{
		Name: "é", count: -300, Price: 1.5, Tags: []string{}, Raw: []byte{1}, At: time.Unix(0, 0).UTC(),
		Addr: netip.IPv6Loopback(), Extra: map[string]any{"n": []any{1, int64(1)}},
		Nested: &sample{At: time.Unix(0, 0).In(zone(t, "CET"))},
	}
}

// Stores hold values in this form, under this fingerprint.
func TestStoredForm(t *testing.T) {
	const want = "d9d9f7" + "a9" +
		"6441646472" + "633a3a31" + // Addr
		"624174" + "74313937302d30312d30315430303a30303a30305a" + // At
		"654578747261" + "a1616e8201d81b8265696e74363401" + // Extra
		"644e616d65" + "62c3a9" + // Name
		"664e6573746564" + "a2644164647260624174" + "8274313937302d30312d30315430303a30303a30305a63434554" + // Nested
		"655072696365" + "fb3ff8000000000000" + // Price
		"63526177" + "4101" + // Raw
		"6454616773" + "80" + // Tags
		"65636f756e74" + "39012b" // count
	if got := hex.EncodeToString(marshal(t, newSample(t))); got != want {
		t.Errorf("got %s", got)
	}
	if got := codecFor[struct {
		ID    int64 `json:"id"`
		At    time.Time
		Roles map[string][]role
		next  *node
	}]().Fingerprint(); got != "ad63725efb52" {
		t.Errorf("got the fingerprint %s", got)
	}
}
