package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/store"
)

const (
	// maxValue is the store's size limit. Redis serves nobody else while it copies a value.
	maxValue = 16 << 20
	// alwaysFits is the least that a server's proto-max-bulk-len can be set to.
	alwaysFits = 1 << 20
	// doneUnpublished is the script's reply when the server would not let it publish the swap's message.
	doneUnpublished = int64(2)
)

var (
	//go:embed swap.lua
	swapSource string
	swapHash   = redis.NewScript(swapSource).Hash()
)

// Swap implements [store.Store], in one round trip to each server. It refuses a value over 16 MiB, or over the server's
// proto-max-bulk-len.
func (s *Store) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if s.layout.ring != nil {
		return s.layout.ring.swap(ctx, swaps)
	}
	results, err := s.swap(ctx, swaps)
	if err != nil {
		s.layout.relearn()
		return nil, explain(err)
	}
	return results, nil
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
		var notices []redis.Cmder
		for n, i := range pending {
			reply, err := cmds[n].(*redis.Cmd).Result()
			if byHash && redis.HasErrorPrefix(err, "NOSCRIPT") {
				again = append(again, i)
			} else if results[i], err = resultOf(reply, err); err != nil {
				return nil, err
			} else if reply == doneUnpublished {
				notices = append(notices, redis.NewIntCmd(ctx, "publish", swaps[i].Topic, swaps[i].Message))
			}
		}
		if len(notices) > 0 {
			_ = s.roundTrip(ctx, notices) // failing to send does not fail a swap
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
	args := []any{
		name, script, 1, swap.Key, swap.Old, int64(millis), swap.Force, swap.Urgent, swap.Topic, swap.Message,
		cmp.Or(max(swap.CurrentLimit, 0), -1),
	}
	if same := swap.Unchanged; same.Len > 0 {
		args = append(args, swap.Value[:same.New], same.Old, same.Len, swap.Value[same.New+same.Len:])
	} else {
		args = append(args, swap.Value)
	}
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

func resultOf(reply any, err error) (store.Result, error) {
	switch kindOf(err) {
	case noError:
	case tooLarge:
		return store.Result{Refused: fmt.Errorf("%w: %w", store.ErrTooLarge, err)}, nil
	case noWrites, noReplicas, notAllowed:
		return store.Result{Refused: explain(err)}, nil
	default:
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
