package memcachestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

const (
	// maxPipelined is the most keys that a server is sent before its replies are read. A cache's calls have fewer.
	maxPipelined = 1024
	// maxTries is how often keys are placed, if their servers turn out to be on another list.
	maxTries = 5
)

// A call is a Get or a Swap under way.
type call struct {
	store   *Store
	keys    []string
	writing bool
	use     func(c viewConn, indexes []int) error
}

// A destination is a server, and the view that placed keys on it.
type destination struct {
	view   *view
	server *server
}

// eachServer sorts keys by their servers, and runs use on a connection to each with the indexes of its keys. It runs
// use again for keys that were placed by a list which is no longer in force.
func (s *Store) eachServer(ctx context.Context, keys []string, writing bool, use func(viewConn, []int) error) error {
	indexes := make([]int, len(keys))
	for i := range indexes {
		indexes[i] = i
	}
	return call{s, keys, writing, use}.run(ctx, indexes, maxTries)
}

func (c call) run(ctx context.Context, indexes []int, tries int) error {
	destinations := map[destination][]int{}
	var v *view
	for _, i := range indexes {
		if v == nil || v.ns.prefix != prefixOf(c.keys[i]) {
			var err error
			v, err = c.store.namespaceOf(c.keys[i]).currentView(ctx, c.writing)
			if err != nil {
				return err
			}
		}
		to := destination{v, v.serverOf(c.keys[i])}
		destinations[to] = append(destinations[to], i)
	}
	errs := make(chan error, len(destinations))
	for to, indexes := range destinations {
		sendAll := func() error {
			for chunk := range slices.Chunk(indexes, maxPipelined) {
				if err := c.send(ctx, to, chunk, tries); err != nil {
					return err
				}
			}
			return nil
		}
		if len(destinations) == 1 { // as a rule
			return sendAll()
		}
		go func() { errs <- sendAll() }()
	}
	var first error
	for range destinations {
		first = cmp.Or(first, <-errs)
	}
	return first
}

func (c call) send(ctx context.Context, to destination, indexes []int, tries int) error {
	if to.view.changing && !to.view.labelled[to.server] {
		return fmt.Errorf("%s: %w", to.server.addr, errChanging)
	}
	otherList := false
	err := to.server.do(ctx, func(conn *conn) error {
		err := c.use(viewConn{conn, to.view, to.server}, indexes)
		otherList = errors.Is(err, errOtherList)
		if otherList {
			return nil // the connection is still good
		}
		return err
	})
	if err != nil || !otherList {
		return err
	}
	if tries == 1 {
		return fmt.Errorf("%s: %w", to.server.addr, errOtherList)
	}
	if err := to.view.ns.replaceView(ctx, to.view, purpose{await: to.server}); err != nil {
		return err
	}
	return c.run(ctx, indexes, tries-1)
}
