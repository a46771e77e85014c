package redisstore

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// A commandSet holds commands that improve on GET, and that a server or a user's rights may lack.
type commandSet uint8

const (
	// getex, without options, is a GET that counts as a write. A primary that has been demoted or has lost its replicas
	// refuses it, no client sends it to a replica, and none answers it from a cache of its own.
	getex    commandSet = 1 << iota
	mget                // refused across slots, even by a Cluster of one shard
	getrange            // reads a prefix
	del                 // of a key that does not exist, stands in for GETEX: the same servers refuse it
)

// A lack is what reads do without until they try it again.
type lack struct {
	commands commandSet
	until    time.Time
}

const lackFor = time.Minute

// Get implements [store.Store], in one round trip to each server.
func (s *Store) Get(ctx context.Context, keys []string) ([][]byte, error) {
	return s.GetPrefixes(ctx, keys, nil)
}

// GetPrefixes implements [store.PrefixGetter], in one round trip to each server. It returns whole values to a user who
// may not run GETRANGE, and through a client that could answer from a replica or from its own cache.
func (s *Store) GetPrefixes(ctx context.Context, keys []string, limits []int) ([][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	if s.layout.ring != nil {
		return s.layout.ring.getPrefixes(ctx, keys, limits)
	}
	var known, found commandSet
	if l := s.lacking.Load(); l != nil && time.Now().Before(l.until) {
		known = l.commands
	}
	for use := s.layout.optional &^ known; ; {
		values, failed, err := s.read(ctx, keys, limits, use)
		switch kind := kindOf(err); {
		case kind == noError:
			if found != 0 {
				s.lacking.Store(&lack{known | found, time.Now().Add(lackFor)})
			}
			return values, nil
		case kind == unavailable || kind == noReplicas || failed&use == 0:
			s.layout.relearn()
			return nil, explain(err)
		case kind == noWrites:
			// This is not remembered: that state may end in a failover at any moment, and GETEX must then be in use.
			use &^= failed | getex | del
		default:
			found |= failed
			use &^= failed
		}
	}
}

// A step is one command of a read.
type step struct {
	uses commandSet
	key  int   // the index of the key that it reads, or -1
	keys []int // those of an MGET
}

// read makes one attempt with the commands in use. With an error, it says which of them the server answered so.
func (s *Store) read(
	ctx context.Context, keys []string, limits []int, use commandSet,
) (values [][]byte, failed commandSet, err error) {
	if s.layout.onlyGetex {
		use = getex
	}
	var room [2]step
	steps := plan(room[:0], len(keys), limits, use)
	cmds := make([]redis.Cmder, len(steps))
	for i, step := range steps {
		cmds[i] = step.command(ctx, keys, limits)
	}
	if err := s.send(ctx, cmds); err != nil {
		return nil, 0, err
	}
	values = make([][]byte, len(keys))
	for i, step := range steps {
		if err := step.collect(cmds[i], values); err != nil {
			return nil, step.uses, err
		}
	}
	return values, 0, nil
}

// plan appends the commands that read n keys. If GETEX or DEL is in use it comes first, since go-redis drops a
// connection to a replica only for the error of a pipeline's first command.
func plan(steps []step, n int, limits []int, use commandSet) []step {
	limited := func(i int) bool { return use&getrange != 0 && limits != nil && limits[i] > 0 }
	if use&(getex|del) == del {
		steps = append(steps, step{uses: del, key: -1})
	}
	var together []int
	for i := range n {
		switch {
		case limited(i):
		case use&mget == 0 || use&getex != 0 && len(steps) == 0:
			steps = append(steps, step{uses: use & getex, key: i})
		default:
			together = append(slices.Grow(together, n-i), i)
		}
	}
	if use&getex != 0 && len(steps) == 0 {
		steps = append(steps, step{uses: getex, key: -1})
	}
	if len(together) > 0 {
		steps = append(steps, step{uses: mget, key: -1, keys: together})
	}
	for i := range n {
		if limited(i) {
			steps = append(steps, step{uses: getrange, key: i})
		}
	}
	return steps
}

func (st step) command(ctx context.Context, keys []string, limits []int) redis.Cmder {
	switch {
	case st.uses == mget:
		args := append(make([]any, 0, 1+len(st.keys)), "mget")
		for _, i := range st.keys {
			args = append(args, keys[i])
		}
		return redis.NewSliceCmd(ctx, args...) // a StringSliceCmd would stop reading at an error inside the reply
	case st.uses == getrange:
		return redis.NewStringCmd(ctx, "getrange", keys[st.key], 0, limits[st.key]-1)
	case st.uses == del: // no entry has such a key, since its text would be quoted
		return redis.NewIntCmd(ctx, "del", keys[0]+":\x00")
	case st.key < 0: // only asks whether the server is a primary, with a key that the user's rights cover
		return redis.NewStringCmd(ctx, "getex", keys[0]+":none")
	case st.uses == getex:
		return redis.NewStringCmd(ctx, "getex", keys[st.key])
	}
	return redis.NewStringCmd(ctx, "get", keys[st.key])
}

// collect puts the reply to the step's command in values.
func (st step) collect(cmd redis.Cmder, values [][]byte) error {
	//nolint:errorlint // a wrapped Nil is a sentinel that knows no primary, not an absent key
	if err := cmd.Err(); err == redis.Nil || err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil
	} else if err != nil {
		return err
	}
	if st.uses != mget {
		if st.key >= 0 {
			values[st.key] = bytesOf(cmd.(*redis.StringCmd).Val())
		}
		return nil
	}
	replies := cmd.(*redis.SliceCmd).Val()
	if len(replies) != len(st.keys) {
		return errBadReply
	}
	for n, reply := range replies {
		switch reply := reply.(type) {
		case string:
			values[st.keys[n]] = bytesOf(reply)
		case error: // from a proxy, for a key whose server is down
			return reply
		}
	}
	return nil
}
