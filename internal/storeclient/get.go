package storeclient

import "context"

const (
	// assumedSize is the size that a record is taken to have when only its first bytes have been seen.
	assumedSize = 256 << 10

	// usualSize is the most that is expected of a read with a limit. A higher limit is a guard, which few records reach.
	usualSize = 4 << 10
)

// A read asks for a key's record or, if limit is positive, for that many of its first bytes.
type read struct {
	key   string
	limit int
}

// Get fills in the items. Each is read by a call that is sent after Get began. What an item held before is taken as a
// hint of its size.
func (c *Client) Get(ctx context.Context, items ...*Item) {
	for failures := 0; len(items) > 0; {
		var again []*Item
		cost, progress := 0, false
		exchange(ctx, len(items),
			func(i int) (*queue[read, []byte], read, int) {
				r, size := c.readOf(items[i])
				return &c.shard(r.key).gets, r, size
			},
			func(i int, r read, value []byte, err error) {
				item := items[i]
				item.Value, item.Err, item.Partial = value, err, r.limit > 0 && len(value) == r.limit
				if item.Partial {
					item.Value = value[:item.Limit:item.Limit]
				}
				if progress = progress || err == nil; worthRetrying(ctx, err) {
					again, cost = append(again, item), max(cost, failuresOf(err))
				}
			})
		if progress {
			failures = 0
		}
		if failures += cost; failures >= maxFailures {
			return
		}
		items = again
	}
}

// ReadsParts reports whether the store can keep to an item's Limit.
func (c *Client) ReadsParts() bool { return c.prefixes != nil }

// readOf returns the read of an item, and how many bytes it is expected to bring.
func (c *Client) readOf(item *Item) (r read, size int) {
	switch {
	case item.Limit > 0 && c.ReadsParts():
		// One byte more tells a record that was cut from one that ends at the limit.
		return read{item.Key, item.Limit + 1}, min(item.Limit, usualSize)
	case item.Partial:
		return read{key: item.Key}, assumedSize
	}
	return read{key: item.Key}, len(item.Value)
}

// callGet makes one call to the store.
func (c *Client) callGet(ctx context.Context, reads []read) ([][]byte, error) {
	keys := make([]string, len(reads))
	var limits []int
	for i, r := range reads {
		if keys[i] = r.key; r.limit > 0 {
			if limits == nil {
				limits = make([]int, len(reads))
			}
			limits[i] = r.limit
		}
	}
	if limits != nil {
		return c.prefixes.GetPrefixes(ctx, keys, limits)
	}
	return c.store.Get(ctx, keys)
}
