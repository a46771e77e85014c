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
	// The items to read are listed by index. A list of pointers would move every caller's items to the heap.
	todo := make([]int, len(items))
	for i := range todo {
		todo[i] = i
	}
	for failures := 0; len(todo) > 0 && failures < maxFailures; {
		var again []int
		cost := 0
		exchange(ctx, len(todo),
			func(i int) (*queue[read, []byte], read, int) {
				r, size := c.readOf(items[todo[i]])
				return &c.shard(r.key).gets, r, size
			},
			func(i int, r read, value []byte, err error) {
				items[todo[i]].setAnswer(r, value, err)
				if err == nil {
					failures = 0
				}
				if worthRetrying(ctx, err) {
					again = append(again, todo[i])
					cost = max(cost, failuresOf(err))
				}
			})
		failures += cost
		todo = again
	}
}

// setAnswer fills in the item from the answer to its read.
func (item *Item) setAnswer(r read, value []byte, err error) {
	item.Value = value
	item.Err = err
	item.Partial = r.limit > 0 && len(value) == r.limit
	if item.Partial {
		item.Value = value[:item.Limit:item.Limit]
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
