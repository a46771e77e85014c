package corral_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/record"
)

func TestHeadsServerThatRefusesWritesFromTheStartStopsNoCaching(t *testing.T) {
	for name, f := range map[string]fault{
		"read only": {readOnly: true, readOnlyFor: ":head"},
		"full":      {full: true, fullFor: ":head"},
	} {
		t.Run(name, func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r, _ = r.onServers(layout{several: true})
				r, way := r.troubledRig()
				way.inject(f)
				o := &origin{}
				nodes := []*cache{r.plain(options{Load: o.load}), r.plain(options{Load: o.load})}
				loads := o.calls(func() {
					repeat(500*ms, 10*time.Second, func() {
						for _, c := range nodes {
							r.ok(r.read(c, "k").err)
							pass(ms)
						}
					})
				})
				r.atMost("loads for 40 reads on 2 nodes", loads, 2)
				r.want(r.read(nodes[0], "k"), r.read(nodes[1], "k").Value, corral.Hit)
			})
		})
	}
}

// neighbour returns another price whose source record is in the same bucket of the head as that of "k".
func neighbour() string {
	names := record.GroupNames("shop").OfMember("prices")
	var head record.Head
	bucket := func(key string) *uint64 { return head.Bucket(names.SourceKey(names.SourceOf(names.EntryKey(key)))) }
	n := 0
	for bucket(strconv.Itoa(n)) != bucket("k") {
		n++
	}
	return strconv.Itoa(n)
}

func TestCountOfAnotherCallDoesNotServeAChangeThatReadTheHeadEarlier(t *testing.T) {
	for _, how := range []string{"Delete", "Set", "Expire"} {
		t.Run(how, func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r.store = pushless{r.store}
				db := &database{}
				other := r.service(db, true)
				r.want(r.read(other.front, "k"), "old") // which makes the price's source record
				r.ok(other.front.Delete(r.Context(), "k"))
				pass(2 * time.Second)

				r, way := r.interruptible()
				way.beforeWrite(":k:prices:k", func() {
					r.ok(other.prices.Delete(r.Context(), neighbour()))
					r.want(r.read(other.front, "k"), "old", corral.Loaded)
				})
				r.change(db, r.service(db, true).prices, how)
				equal(r, "the race was forced", way.happened(), true)
				r.wantMiss(other.front, "k")
			})
		})
	}
}

// The tag's record is written late: before the page's load has waited for it, or only after the page is stored.
func TestValueWithTooManySourcesMissesNoDeleteOfAnInheritedTagThatHadBegun(t *testing.T) {
	for _, late := range []time.Duration{200 * ms, time.Second} {
		t.Run(late.String(), func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				r.store = pushless{r.store}
				lists, pages := r.overloadedPage(r.group(corral.GroupOptions{}))
				r.want(r.read(lists, "k"), "k1")

				r, way := r.interruptible()
				page := make(chan reply, 1)
				way.beforeWrite(":t:", func() { // the head's count has been raised
					go func() { page <- r.read(pages, "k") }()
					time.Sleep(late)
				})
				r.ok(r.group(corral.GroupOptions{StoreTimeout: time.Minute}).DeleteTags(r.Context(), "7#"))
				r.want(<-page, "k1")
				r.wantMiss(pages, "k")
			})
		})
	}
}

func TestRefreshThatTakesAnotherNodesResultStillTakesWhatWasBuiltFromTheOld(t *testing.T) {
	onMemstore(t, 0, func(r rig) {
		r.store = pushless{r.store}
		db := &database{}
		reader := r.service(db, true)
		r.want(r.read(reader.front, "k"), "old")
		db.write("k", "new")

		// The node that loads stalls between its commit and the count for the source record.
		loaderRig, loaderWay := r.interruptible()
		loader := loaderRig.service(db, true)
		stalled := make(chan struct{})
		resume := make(chan struct{})
		defer close(resume)
		loaderWay.beforeWrite(":head", func() {
			close(stalled)
			<-resume
		})
		r, way := r.interruptible()
		way.beforeWrite(":k:prices:k", func() { // the claim
			go loader.prices.Refresh(r.Context(), "k", nil)
			<-stalled
		})

		got, err := r.service(db, true).prices.Refresh(r.Context(), "k", nil)
		r.ok(err)
		equal(r, "the result", got, "new")
		r.wantLoads(&db.origin, 2)
		r.wantMiss(reader.front, "k")
	})
}
