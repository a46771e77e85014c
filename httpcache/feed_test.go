package httpcache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/rig"
)

// A fedShop is a table that a shop's handlers read, and the feed of each instance.
type fedShop struct {
	rig.Rig
	db    *rig.Table
	nodes []*rig.FeedNode
}

func onFedShops(t *testing.T, test func(s *shop, f *fedShop)) {
	onShops(t, func(s *shop) {
		f := &fedShop{Rig: rig.Rig{T: s.T}, db: &rig.Table{}}
		for _, group := range s.groups {
			feed, err := engine.GroupOf(group).OpenFeed(rig.MaxLag)
			must(s, err)
			f.nodes = append(f.nodes, &rig.FeedNode{Feed: feed, DB: f.db})
		}
		test(s, f)
	})
}

// readRow is a handler's query. Only the feed of the instance that runs it takes any notice.
func (f *fedShop) readRow(r *http.Request) int {
	for _, n := range f.nodes {
		n.Depend(r.Context(), engine.FeedRead{Sources: rig.RowSources("boots"), Ahead: true, FromPrimary: true})
	}
	return f.db.Row("boots")
}

func TestAResponseGoesWhenARowThatItsHandlerReadDoes(t *testing.T) {
	onFedShops(t, func(s *shop, f *fedShop) {
		f.KeepPublishing(f.Lead(f.nodes[0], f.db.End()), 100*time.Millisecond)
		time.Sleep(time.Second)
		s.use(func(w http.ResponseWriter, r *http.Request) {
			addFields(w.Header(), []string{"Cache-Control: public, max-age=60", `ETag: "template-1"`})
			if r.Header.Get("If-None-Match") != "" {
				w.WriteHeader(http.StatusNotModified)
				return
			}
			fmt.Fprint(w, f.readRow(r))
		})
		s.get("/").wantBody("0")
		time.Sleep(30 * time.Second)
		s.get("/").wantSerial(1)

		time.Sleep(time.Minute) // a 304 must not renew it without its rows
		s.get("/").wantSerial(2)
		f.db.Change("boots")
		time.Sleep(time.Second)
		for _, got := range s.burst(6, "/") {
			got.wantBody("1").wantSerial(3)
		}
	})
}

func TestAClientDoesNotJoinAStreamThatIsOlderThanMaxLag(t *testing.T) {
	onFedShops(t, func(s *shop, f *fedShop) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			f.readRow(r)
			slowly()(w, r)
			time.Sleep(3 * time.Second)
		})
		first := s.download("/", 0)
		time.Sleep(time.Second)
		early := s.download("/", 0)
		time.Sleep(rig.MaxLag)
		late := s.download("/", 0)

		first.want(s, slowBody(1), soon)
		early.want(s, slowBody(1), soon)
		late.want(s, slowBody(2), 2*time.Second)
	})
}

func TestAStreamEndsForOthersOnceItsHandlerReadsInTheLeadersTransaction(t *testing.T) {
	for name, opts := range map[string]httpcache.Options{
		"during the load":   {},
		"past MaxBodyBytes": {MaxBodyBytes: 15_000},
		"past LoadTimeout":  {LoadTimeout: 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) { testStreamInTransaction(t, opts) })
	}
}

func testStreamInTransaction(t *testing.T, opts httpcache.Options) {
	onSites(t, opts, func(s *site) {
		s.use(func(w http.ResponseWriter, r *http.Request) {
			slowly()(w, r)
			if r.Header.Get("In-Transaction") == "" {
				return
			}
			engine.CallOf(r.Context()).SetCallerOnly()
			fmt.Fprint(w, "uncommitted")
		})
		leader := s.download("/", 0, "In-Transaction: yes")
		time.Sleep(time.Second)
		other := s.download("/", 0)

		leader.want(s, slowBody(1)+"uncommitted", soon)
		other.done.Wait()
		if !other.broken || strings.Contains(other.Body.String(), "uncommitted") {
			s.Errorf("another client got %d bytes, broken: %v", other.Body.Len(), other.broken)
		}
		s.get("/").wantBody(slowBody(2))
	})
}
