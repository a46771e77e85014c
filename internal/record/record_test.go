package record_test

import (
	"errors"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

var sample = record.Entry{
	Era: 1, Expires: 2, InvalidatedAt: 3, HeldUntil: 4,
	Lease:   record.Lease{Token: 5, Beat: 6, TTL: 7, Holder: "host/8"},
	Failure: record.Failure{Count: 9, At: -10, Wait: 11, Text: "boom"},
	Values: []record.Value{{
		Version: "v", ID: 1<<64 - 1, At: 13, Delta: 14, TTL: 15, StaleFor: 16, StaleIfError: 17, KeepFor: 18, Hold: 19,
		ExpiredAt: 20, NotFound: true, Provisional: true, Stamp: record.Stamp{Cleared: 21, Gen: 22, Count: 23},
		Tags: []string{"", "t"}, Data: []byte("data"),
		Lineage: record.Lineage{Sources: []record.Source{{Name: "s:m:k", Count: 24}}, FreshBy: 25, EndsBy: 26},
	}, {}},
	Refreshed: 27, WaitsFor: []uint64{28, 29},
}

func TestRecordsComeBackWhole(t *testing.T) {
	if got, err := record.ParseEntry(sample.Marshal()); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("entry: got %+v, %v", got, err)
	}
	head := record.Head{Stamp: sample.Values[0].Stamp, ClearedAt: 1, AdvancedAt: 2, Until: 3}
	if got := record.ParseHead(head.Marshal()); !reflect.DeepEqual(got, head) {
		t.Errorf("head: got %+v", got)
	}
	head.AddMarks(record.Marks{"member": 30})
	if got := record.ParseHead(head.Marshal()); !got.Equal(&head) || got.Marks().Of("other") != 21 {
		t.Errorf("head with marks: got %+v", got)
	}
	if got := record.ParseMarker(record.Marker(31)); got != 31 {
		t.Errorf("marker: got %d", got)
	}
	tag := record.Tag{Gen: 1, Deleted: 2, Expired: 3, DeletedAt: 4, ExpiredAt: 5, Until: 6}
	if got := record.ParseTag(tag.Marshal()); got != tag {
		t.Errorf("tag: got %+v", got)
	}
}

func TestStartOfAnEntryGivesWholePartsOrNone(t *testing.T) {
	own := sample
	own.Values, own.Refreshed, own.WaitsFor = nil, 0, nil
	withValue, first := own, sample.Values[0]
	first.Stamp, first.Tags, first.Data, first.Lineage = record.Stamp{}, nil, nil, record.Lineage{}
	withValue.Values = []record.Value{first}
	raw, want := sample.Marshal(), []record.Entry{{}, own, withValue}
	var got []record.Entry
	for n := range raw {
		got = append(got, record.ParseEntryStart(raw[:n]))
	}
	got = slices.CompactFunc(got, func(a, b record.Entry) bool { return reflect.DeepEqual(a, b) })
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestMarksPastTheirBoundStillKillWhatTheyDid(t *testing.T) {
	var marks record.Marks
	for i := range uint64(300) {
		marks = marks.With(record.Marks{strconv.FormatUint(i, 10): i + 1})
	}
	if len(marks) > 256 {
		t.Errorf("%d marks", len(marks))
	}
	for i := range uint64(300) {
		if !marks.Kills(strconv.FormatUint(i, 10), &record.Value{Stamp: record.Stamp{Cleared: i}}) {
			t.Errorf("the Clear of member %d is lost", i)
		}
	}
}

func TestDamageIsNoticed(t *testing.T) {
	raw := sample.Marshal()
	damaged := [][]byte{record.Tag{Gen: 1}.Marshal()}
	for i := store.RevisionLen; i < len(raw); i++ {
		flipped := slices.Clone(raw)
		flipped[i] ^= 0x10
		damaged = append(damaged, flipped, raw[:i])
	}
	for _, raw := range damaged {
		if e, err := record.ParseEntry(raw); !errors.Is(err, record.ErrDamaged) || e.Era != 0 {
			t.Fatalf("%x: got %+v, %v", raw, e, err)
		}
	}
}

func TestEntryKeepsTheThreeNewestVersions(t *testing.T) {
	var e record.Entry
	e.Put(record.Value{Version: "ended", TTL: 1})
	for i, version := range []string{"a", "b", "a", "c", "d"} {
		e.Put(record.Value{Version: version, At: clock.Unix(i + 1), TTL: time.Hour})
	}
	var got []string
	for _, v := range e.Values {
		got = append(got, v.Version)
	}
	if !slices.Equal(got, []string{"d", "c", "a"}) {
		t.Errorf("versions: got %q", got)
	}
}

func TestEntryOutlivesEveryUseOfItsValue(t *testing.T) {
	const now = clock.Unix(time.Hour)
	e := record.Entry{Values: []record.Value{{At: now, TTL: time.Minute, StaleFor: time.Second, StaleIfError: time.Hour}}}
	if got := e.Life(now); got != time.Hour+time.Minute {
		t.Errorf("life: got %v", got)
	}
}

func TestNamesDoNotRunTogether(t *testing.T) {
	if a, b := record.NamesOf("a:k").EntryKey("b"), record.NamesOf("a").EntryKey("k:b"); a == b {
		t.Errorf("two caches share the key %q", a)
	}
}
