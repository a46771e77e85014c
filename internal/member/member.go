// Package member records in the store that a member of a group is in use, so that the corral command can tell a
// mistyped name from a real one. No cache reads the record, so losing it changes nothing that is served.
package member

import (
	"context"
	"time"

	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

const renewEvery = time.Minute // which also puts back a record that was evicted

// Key returns the key of a member's record, which is a placeholder.
func Key(names record.Names) string { return names.Topic + ":n:" + names.Member }

// A Recorder keeps one member's record in the store while the member is in use.
type Recorder struct {
	key  string
	ttl  time.Duration
	used chan struct{}
}

// NewRecorder returns the recorder of a member whose values last for life. The record outlasts them.
func NewRecorder(names record.Names, life time.Duration) *Recorder {
	return &Recorder{key: Key(names), ttl: life + 2*renewEvery, used: make(chan struct{}, 1)}
}

// Used says that the member has used the store. It never blocks, and does nothing on a nil Recorder.
func (r *Recorder) Used() {
	if r == nil {
		return
	}
	select {
	case r.used <- struct{}{}:
	default:
	}
}

// Run writes the record after the first use, and then at most once in renewEvery, until ctx ends.
func (r *Recorder) Run(ctx context.Context, client *storeclient.Client) {
	for {
		select {
		case <-r.used:
		case <-ctx.Done():
			return
		}
		// The client counts and logs a failure, and a use after renewEvery tries again.
		client.Update(ctx, []*storeclient.Item{{Key: r.key}}, storeclient.Change{
			Swap: func(int, []byte) (store.Swap, bool) {
				return store.Swap{Value: record.Placeholder(), TTL: r.ttl, Force: true}, true
			},
		})
		select {
		case <-time.After(renewEvery):
		case <-ctx.Done():
			return
		}
	}
}
