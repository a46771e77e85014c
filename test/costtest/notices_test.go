//go:build !race

package costtest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/test/internal/connect"
)

// loadEach has 80 callers, dealt round the fleet, get each key once.
func loadEach(t *testing.T, fleet []*cache, keys []string, o *origin) {
	const callers = 80
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := caller; i < len(keys); i += callers {
				if _, err := fleet[caller%len(fleet)].Get(t.Context(), keys[i], o.load); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
}

func TestAColdLoadReads200BytesOn8NodesAnd400On80(t *testing.T) {
	for _, nearTTL := range []time.Duration{0, time.Minute} {
		t.Run(fmt.Sprint("NearTTL ", nearTTL), func(t *testing.T) {
			for nodes, most := range map[int]int{8: 200, 80: 400} {
				t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
					server, fleet, keys := testserver.Redis(t), make([]*cache, nodes), numbered("k", 10_000)
					for i := range fleet {
						fleet[i] = newNode(t, connect.Store(t, server.URL()), options{NearTTL: nearTTL, StoreTimeout: patient})
					}
					loadEach(t, fleet, numbered("first", 800), originOf(200)) // opens the connections
					o, before, began := originOf(200), server.Info("total_net_output_bytes"), time.Now()
					loadEach(t, fleet, keys, o)
					read := server.Info("total_net_output_bytes") - before
					t.Logf("%s from Redis; %.0f loads a second", megabytes(read), float64(len(keys))/time.Since(began).Seconds())
					if loads := int(o.loads.Load()); loads != len(keys) {
						t.Errorf("%d loads of %d keys", loads, len(keys))
					}
					if read > most*len(keys) {
						t.Errorf("%d bytes for each load, want %d at most", read/len(keys), most)
					}
				})
			}
		})
	}
}

func TestLoadsOfOtherKeysLeaveNearCopiesAlone(t *testing.T) {
	server, o, held := testserver.Redis(t), originOf(200), numbered("held", 1000)
	opts := options{NearTTL: time.Hour, StoreTimeout: patient}
	holder, link := newLinkedNode(t, server, opts)
	// A copy that is older than the node's subscription is confirmed once more.
	fromStore := func() (n int) {
		for _, key := range held {
			result, err := holder.Fetch(context.Background(), key, o.load)
			if must(t, err); result.Outcome != corral.NearHit {
				n++
			}
		}
		return n
	}
	testserver.Await(t, "every key to be a near hit", func() bool { return fromStore() == 0 })

	_, before := link.Bytes()
	loadEach(t, []*cache{newNode(t, connect.Store(t, server.URL()), opts)}, numbered("other", 10_000), o)
	_, after := link.Bytes()
	asked := fromStore()
	t.Logf("during 10,000 loads elsewhere the node received %d bytes; then %d of its %d copies needed the store",
		after-before, asked, len(held))
	if after-before >= 10_000 || asked > 0 {
		t.Error("want under 10 KB, and none")
	}
}
