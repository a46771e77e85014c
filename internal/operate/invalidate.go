package operate

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// Keys applies ledger.Delete or ledger.Expire, and returns the texts of the keys that the store had. If it lacked some,
// the error wraps [ErrNotFound]. Those are invalidated too: a node may hold a copy of a record that was evicted, or
// that a full store refused.
func (f *Fleet) Keys(ctx context.Context, op ledger.Op, typed []string) (found []string, err error) {
	texts, keys := f.entries(typed)
	records, err := f.read(ctx, keys)
	if err != nil {
		return nil, err
	}
	if err := f.invalidate(ctx, op, keys); err != nil {
		return nil, err
	}
	var missing []string
	for i, text := range texts {
		if inUse(records[i], time.Now().UnixNano()) {
			found = append(found, text)
		} else {
			missing = append(missing, text)
		}
	}
	if len(found) == 0 {
		if err := f.checkName(ctx); err != nil {
			return nil, err
		}
	}
	return found, f.toldAnyway("key", missing)
}

// Tags is [Fleet.Keys] for ledger.DeleteTags and ledger.ExpireTags. It changes nothing if the Name is not found.
func (f *Fleet) Tags(ctx context.Context, op ledger.Op, tags []string) (found []string, err error) {
	keys := f.ledger.Tags(tags)
	records, err := f.read(ctx, keys)
	if err != nil {
		return nil, err
	}
	var (
		missing  []string
		removals []store.Swap
	)
	for i, tag := range tags {
		if record.ParseTag(records[i]).Gen != 0 {
			found = append(found, keytext.String(tag))
		} else {
			missing = append(missing, keytext.String(tag))
			removals = append(removals, store.Swap{Key: keys[i], Force: true, Urgent: true})
		}
	}
	if len(found) == 0 {
		if err := f.checkName(ctx); err != nil {
			return nil, err
		}
	}
	if err := f.invalidate(ctx, op, keys); err != nil {
		return nil, err
	}
	if len(removals) > 0 {
		// The invalidation made records, which would have the same typo found next time. To nodes this is an eviction,
		// which revives nothing. If it fails, the records expire.
		ctx, cancel := context.WithTimeout(ctx, f.timeout)
		defer cancel()
		_, _ = f.store.Swap(ctx, removals)
	}
	return found, f.toldAnyway("tag", missing)
}

// Clear deletes every value. It changes nothing if the Name is not found.
func (f *Fleet) Clear(ctx context.Context) error {
	if err := f.checkName(ctx); err != nil {
		return err
	}
	return f.invalidate(ctx, ledger.Clear, []string{f.ledger.Head})
}

func (f *Fleet) checkName(ctx context.Context) error {
	head, err := f.head(ctx)
	if err == nil && head.Gen == 0 {
		return f.unknownName()
	}
	return err
}

func (f *Fleet) invalidate(ctx context.Context, op ledger.Op, keys []string) error {
	if err := f.ledger.Invalidate(ctx, op, keys...); err != nil {
		return fmt.Errorf("writing to the store, so some or all of the values may still be served: %w", err)
	}
	return nil
}

func (f *Fleet) toldAnyway(noun string, missing []string) error {
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%w (nodes were told all the same, in case they hold a copy)", f.notFound(noun, missing))
}
