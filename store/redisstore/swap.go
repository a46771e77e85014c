package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
)

const (
	// maxValue is the store's size limit. Redis serves nobody else while it copies a value.
	maxValue = 16 << 20
	// alwaysFits is the least that a server's proto-max-bulk-len can be set to.
	alwaysFits = 1 << 20
)

var (
	//go:embed swap.lua
	swapSource string
	swapHash   = redis.NewScript(swapSource).Hash()
)

// Swap implements [store.Store], in one round trip to each server. It refuses a value over 16 MiB, or over the server's
// proto-max-bulk-len.
func (s *Store) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	results, err := s.swap(ctx, swaps)
	if err != nil {
		s.layout.relearn()
	}
	return results, err
}

func (s *Store) swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	results := make([]store.Result, len(swaps))
	pending := make([]int, 0, len(swaps))
	for i, swap := range swaps {
		switch fits, err := s.fits(ctx, swap); {
		case err != nil:
			return nil, err
		case fits:
			pending = append(pending, i)
		default:
			results[i].Refused = fmt.Errorf("redisstore: %d bytes: %w", len(swap.Value), store.ErrTooLarge)
		}
	}

	// A server that restarted, or was promoted, has lost the script: its swaps go round again with the source.
	for byHash := s.scriptSent.Load(); len(pending) > 0; byHash = false {
		cmds := make([]redis.Cmder, len(pending))
		for n, i := range pending {
			cmds[n] = s.command(ctx, swaps[i], byHash)
		}
		if err := s.send(ctx, cmds); err != nil {
			return nil, err
		}
		again := pending[:0]
		for n, i := range pending {
			reply, err := cmds[n].(*redis.Cmd).Result()
			if byHash && redis.HasErrorPrefix(err, "NOSCRIPT") {
				again = append(again, i)
			} else if results[i], err = resultOf(reply, err); err != nil {
				return nil, err
			}
		}
		if !byHash {
			s.scriptSent.Store(true)
		}
		pending = again
	}
	return results, nil
}

// fits reports whether the server would take the value. Sending is no way to find out: the server hangs up, which
// looks like an outage and takes the rest of the pipeline with it. But it holds GETBIT's offset to the same limit.
func (s *Store) fits(ctx context.Context, swap store.Swap) (bool, error) {
	size := len(swap.Value)
	if size <= alwaysFits || size > maxValue {
		return size <= maxValue, nil
	}
	err := s.client.GetBit(ctx, swap.Key, int64(size)*8-1).Err()
	if err != nil && !answered(err) {
		return false, err
	}
	return !redis.HasErrorPrefix(err, "bit offset"), nil
}

func (s *Store) command(ctx context.Context, swap store.Swap, byHash bool) *redis.Cmd {
	name, script := "eval", swapSource
	if byHash {
		name, script = "evalsha", swapHash
	}
	if !s.layout.pushes {
		swap.Topic, swap.Message = "", ""
	}
	millis := (swap.TTL-1)/time.Millisecond + 1 // rounded up
	cmd := redis.NewCmd(ctx, name, script, 1, swap.Key,
		swap.Old, swap.Value, int64(millis), swap.Force, swap.Urgent, swap.Topic, swap.Message)
	cmd.SetFirstKeyPos(3)
	return cmd
}

// refusals start the errors, after any "ERR ", with which a working server turns a write down. After any other error,
// such as READONLY, LOADING or CLUSTERDOWN, another try may succeed.
var refusals = []string{
	"OOM",                           // full
	"MISCONF",                       // cannot save to disk
	"NOREPLICAS",                    // under min-replicas-to-write
	"NOPERM",                        // no right to the script or the key
	"The user executing the script", // no right to a command inside it, in the words of Redis 7.0
	"ACL failure in script",         // and of later servers
	"unknown command",               // scripts are switched off
}

func resultOf(reply any, err error) (store.Result, error) {
	if err != nil {
		if slices.ContainsFunc(refusals, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) }) {
			return store.Result{Refused: err}, nil
		}
		return store.Result{}, err
	}
	switch reply := reply.(type) {
	case int64:
		return store.Result{Done: true}, nil
	case string:
		return store.Result{Current: bytesOf(reply)}, nil
	}
	return store.Result{}, errBadReply
}
