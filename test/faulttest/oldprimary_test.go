package faulttest

import (
	"errors"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

func TestOldPrimaryThatLostItsReplicaServesNoDeletedValue(t *testing.T) {
	testserver.OnEachRedis(t, func(t *testing.T, start testserver.Starter) {
		for name, args := range map[string][]string{"GETEX": nil, "no GETEX": {"--rename-command", "GETEX", ""}} {
			t.Run(name, func(t *testing.T) {
				old := start(t, args...)
				promoted := start(t, args...)
				address := testserver.NewLink(t, old)
				opts := options{TTL: time.Hour, RequireStore: true}
				left := newFleet(t, onRedis(t, old.Client), opts)
				moved := newFleet(t, onRedis(t, address.Client), opts)
				moved.origin = left.origin
				keys := keysUpTo(50)
				left.warm(keys)
				moved.warm(keys)

				address.Point(promoted) // open connections stay where they are
				old.Do("CONFIG", "SET", "min-replicas-to-write", 1)
				version := left.write()
				must(t, newFleet(t, onRedis(t, promoted.Client), opts).nodes[0].Delete(t.Context(), keys...))

				rows, err := left.nodes[0].GetMany(t.Context(), keys, left.loadMany)
				if !errors.Is(err, corral.ErrStore) || len(rows) > 0 {
					t.Errorf("a node on the old primary got %d of %d deleted values, and error %v", len(rows), len(keys), err)
				}
				testserver.Await(t, "a node to follow the address", func() bool {
					_, err := moved.nodes[0].GetMany(t.Context(), keys, moved.loadMany)
					return err == nil
				})
				moved.wantNoOldValues(moved.nodes[0], keys, version)
			})
		}
	})
}

func TestPrimaryWhoseReplicaIsAwayIsAnOutageThatEnds(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	f := newFleet(t, onRedis(t, server.Client), options{TTL: time.Hour})
	keys := keysUpTo(10)
	f.warm(keys)

	server.Do("CONFIG", "SET", "min-replicas-to-write", 1)
	f.wantNoOldValues(f.nodes[0], keys, 0)
	if loads := f.used().loads; loads > 0 || f.storeIsUp() {
		t.Errorf("%d loads and %d outages; want one in which the node serves what it holds", loads, f.total(outages))
	}
	server.Do("CONFIG", "SET", "min-replicas-to-write", 0)
	f.untilOneLoad(30 * time.Second)
}
