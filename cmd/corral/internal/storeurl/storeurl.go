// Package storeurl opens the store that a URL on the command line names:
//
//	memory
//	redis://[user:password@]host[:port][/db]
//	redis+cluster://[user:password@]host[:port],...
//	redis+sentinel://[user:password@]host[:port],.../primary[/db]
//	memcached://host[:port],...
//
// With rediss in place of redis, a connection uses TLS. The query of a Redis URL holds go-redis's options.
package storeurl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memcachestore"
	"github.com/corral/corral/store/memstore"
)

const (
	answerWithin = 5 * time.Second // how long Open waits for a store
	probes       = 32              // keys among which it looks for shards
)

// Open returns the store at rawURL, once it has answered, and the function that closes it. An error is one line, and
// holds no password.
func Open(ctx context.Context, rawURL string) (s store.Store, closeStore func() error, err error) {
	return open(ctx, rawURL)
}

// OpenToRead is [Open] for a caller that writes nothing, and so may be given a replica.
func OpenToRead(ctx context.Context, rawURL string) (s store.Store, closeStore func() error, err error) {
	return open(ctx, rawURL, replicaReads{})
}

// ErrDown is in the error of [OpenEvenIfDown] when the store may yet answer.
var ErrDown = errors.New("the store does not answer")

// OpenEvenIfDown is [Open], but returns the store along with an error that is [ErrDown]. A server that refuses the
// password, shows a certificate that is refused, or speaks another protocol than the URL says, has answered.
func OpenEvenIfDown(ctx context.Context, rawURL string) (s store.Store, closeStore func() error, err error) {
	s, closeStore, err = connect(ctx, rawURL, nil)
	if s != nil && err != nil {
		return s, closeStore, fmt.Errorf("%w: %s: %w", ErrDown, Redact(rawURL), err)
	}
	return s, closeStore, err
}

// Validate returns the error that [Open] would for a URL that is malformed. It asks the store nothing.
func Validate(rawURL string) error {
	if rawURL == "memory" {
		return nil
	}
	addr, err := parse(rawURL)
	if err != nil {
		return badURL(err)
	}
	_, closeStore, err := build(addr, nil)
	if err != nil {
		return badURL(err)
	}
	return closeStore()
}

// badURL shows not even a redacted URL: in one that is malformed, the password may be anywhere.
func badURL(err error) error { return fmt.Errorf("bad store URL: %w", err) }

func open(ctx context.Context, rawURL string, hooks ...redis.Hook) (s store.Store, closeStore func() error, err error) {
	s, closeStore, err = connect(ctx, rawURL, hooks)
	if s != nil && err != nil {
		_ = closeStore() // err is the one to tell
		return nil, nil, fmt.Errorf("store %s: %w", Redact(rawURL), err)
	}
	return s, closeStore, err
}

// connect builds a store and checks it. It returns the store along with an error only if the store is down.
func connect(ctx context.Context, rawURL string, hooks []redis.Hook) (store.Store, func() error, error) {
	if rawURL == "memory" {
		return memstore.New(), func() error { return nil }, nil
	}
	addr, err := parse(rawURL)
	if err != nil {
		return nil, nil, badURL(err)
	}
	s, closeStore, err := build(addr, hooks)
	if err != nil {
		return nil, nil, badURL(err)
	}
	failure := check(ctx, s)
	if failure == nil {
		return s, closeStore, nil
	}
	cause := misconfiguration(ctx, addr, failure)
	if cause == nil && ctx.Err() != nil {
		cause = explain(ctx.Err())
	}
	if cause == nil {
		return s, closeStore, explain(failure)
	}
	_ = closeStore() // cause is the one to tell
	return nil, nil, fmt.Errorf("store %s: %w", Redact(rawURL), cause)
}

func build(addr address, hooks []redis.Hook) (store.Store, func() error, error) {
	if addr.kind != memcached {
		return openRedis(addr, hooks)
	}
	if addr.url.User != nil || strings.Trim(addr.url.Path, "/") != "" || addr.url.RawQuery != "" {
		return nil, nil, errors.New("memcached:// takes only host:port,host:port")
	}
	s, err := memcachestore.New(addr.hosts...)
	if err != nil {
		return nil, nil, err
	}
	return s, s.Close, nil
}

// check passes once any server answers a read: one dead shard must not keep a proxy from starting.
func check(ctx context.Context, s store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	tried := map[string]bool{}
	answers := make(chan error, probes)
	var failure error
	for waiting := 0; ; waiting-- {
		// A Cluster's shards are known only after its first answer, so look for new ones after each.
		for shard, keys := range probeKeys(s) {
			if !tried[shard] && len(tried) < probes {
				tried[shard] = true
				waiting++
				go func() {
					_, err := s.Get(ctx, keys)
					answers <- err
				}()
			}
		}
		if waiting == 0 {
			return failure
		}
		select {
		case failure = <-answers:
			if failure == nil {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// probeKeys returns some keys by their shards. There are enough that a Cluster which is taken for one server redirects
// the read of one.
func probeKeys(s store.Store) map[string][]string {
	byShard := map[string][]string{}
	for i := range probes {
		key := fmt.Sprint("corral:probe:", i)
		shard := s.Shard(key)
		byShard[shard] = append(byShard[shard], key)
	}
	return byShard
}

// explain puts a client's error on one line, and says what to do where the server's words do not.
func explain(err error) error {
	switch _, moved := redis.IsMovedError(err); {
	case errors.Is(err, context.Canceled):
		return err
	case redis.HasErrorPrefix(err, "NOAUTH"):
		return errors.New("the server needs a password (NOAUTH): put it in the URL, a sentinel's as sentinel_password")
	case redis.HasErrorPrefix(err, "WRONGPASS"):
		return errors.New("wrong user name or password (WRONGPASS)")
	case errors.Is(err, redis.Nil):
		return errors.New("the sentinels know no primary of that name")
	case moved:
		return errors.New("the server is part of a Cluster: use redis+cluster://")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("no answer in time")
	}
	return errors.New(strings.Join(strings.Fields(err.Error()), " "))
}

var passwordOption = regexp.MustCompile(`(?i)(password=)[^&]*`)

// Redact returns rawURL with its passwords hidden, even if it is malformed.
func Redact(rawURL string) string {
	const hidden = "xxxxx"
	text := passwordOption.ReplaceAllString(rawURL, "${1}"+hidden)
	at := strings.LastIndex(text, "@")
	if at < 0 {
		return text
	}
	start := 0
	if scheme, _, ok := strings.Cut(text[:at], "://"); ok && !strings.Contains(scheme, ":") {
		start = len(scheme) + len("://")
	}
	if colon := strings.Index(text[start:at], ":"); colon >= 0 {
		start += colon + 1
	} else if strings.HasPrefix(text, "postgres") {
		return text // a lone name is the user there, but the password to redis-cli
	}
	return text[:start] + hidden + text[at:]
}
