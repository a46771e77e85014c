package memcachestore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/cespare/xxhash/v2"
)

const (
	maxConns = 32 // to each server
	// ioTimeout ends a command that the cache gave up on long before: gomemcache takes no context.
	ioTimeout = 5 * time.Second
)

var errClosed = errors.New("memcachestore: closed")

// A server is one Memcached and the pool of connections to it.
type server struct {
	addr   string
	hash   uint64
	client *memcache.Client
	busy   chan struct{} // holds a token for each connection in use
	closed atomic.Bool
}

func newServer(addr string) *server {
	client := memcache.NewFromSelector(hostPort(addr))
	client.Timeout, client.MaxIdleConns = ioTimeout, maxConns
	return &server{addr: addr, hash: xxhash.Sum64String(addr), client: client, busy: make(chan struct{}, maxConns)}
}

func (s *server) close() error {
	s.closed.Store(true)
	return s.client.Close()
}

// do runs one command when a connection is free.
func (s *server) do(ctx context.Context, command func(*memcache.Client) error) error {
	select {
	case s.busy <- struct{}{}:
		defer func() { <-s.busy }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.closed.Load() {
		return errClosed
	}
	err := command(s.client)
	// When one connection breaks, the idle ones have as a rule broken too, and each would fail a call of its own. The
	// client's Close drops them, and leaves it usable.
	if err != nil && !lost(err) && !tooLarge(err) && !full(err) || s.closed.Load() {
		s.client.Close()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.addr, err)
	}
	return nil
}

func (s *server) read(ctx context.Context, keys []string) (items map[string]*memcache.Item, err error) {
	err = s.do(ctx, func(client *memcache.Client) error {
		items, err = client.GetMulti(keys)
		return err
	})
	return items, err
}

// lost reports that a conditional write found the item in another state.
func lost(err error) bool {
	return errors.Is(err, memcache.ErrCASConflict) || errors.Is(err, memcache.ErrNotStored) ||
		errors.Is(err, memcache.ErrCacheMiss)
}

// gomemcache passes a server's errors on only as text.
func tooLarge(err error) bool { return says(err, "SERVER_ERROR object too large") }
func full(err error) bool     { return says(err, "SERVER_ERROR out of memory storing") }

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// hostPort selects one server by name. gomemcache's own selector looks a name up once, and so misses a server's move.
type hostPort string

func (a hostPort) Network() string                     { return "tcp" }
func (a hostPort) String() string                      { return string(a) }
func (a hostPort) PickServer(string) (net.Addr, error) { return a, nil }
func (a hostPort) Each(f func(net.Addr) error) error   { return f(a) }
