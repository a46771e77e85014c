// Package operate reads and invalidates a fleet's records from outside, knowing only the cache's Name. It goes through
// the ledger as a node does, so it reaches the same verdicts, and nodes hear of its changes as of each other's.
package operate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/ledger"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/store"
)

// ErrNotFound is wrapped by the error for a name, key or tag that the store knows nothing of.
var ErrNotFound = errors.New("not found")

// A node that is in use, or could still serve a near copy, puts a lost head back within headPatience.
const (
	headPatience = time.Second
	headPoll     = 100 * time.Millisecond
)

// A Fleet is one Name in one store.
type Fleet struct {
	name    string
	store   store.Store
	timeout time.Duration
	ledger  *ledger.Ledger
}

// Open returns the fleet of a Name. timeout is the deadline of each store call. It does no I/O.
func Open(s store.Store, name string, timeout time.Duration) *Fleet {
	return &Fleet{name, s, timeout, ledger.Open(ledger.Config{Store: s, Name: name, Timeout: timeout})}
}

// Close leaves the store open.
func (f *Fleet) Close() error { return f.ledger.Close() }

// head returns the Name's own record, or the zero Head if no node has used the Name lately.
func (f *Fleet) head(ctx context.Context) (record.Head, error) {
	for deadline := time.Now().Add(headPatience); ; time.Sleep(headPoll) {
		head, err := f.ledger.ReadHead(ctx)
		if err != nil {
			return head, fmt.Errorf("reading the store: %w", err)
		}
		if head.Gen != 0 || time.Now().After(deadline) {
			return head, nil
		}
	}
}

func (f *Fleet) unknownName() error {
	return fmt.Errorf("cache %q %w: no node has used that name on this store lately", f.name, ErrNotFound)
}

// read returns the records under the store's keys.
func (f *Fleet) read(ctx context.Context, keys []string) ([][]byte, error) {
	cells := make([]*link.Cell, len(keys))
	for i, key := range keys {
		cells[i] = &link.Cell{Key: key}
	}
	f.ledger.Read(ctx, cells...)
	records := make([][]byte, len(keys))
	for i, cell := range cells {
		if cell.Err != nil {
			return nil, fmt.Errorf("reading the store: %w", cell.Err)
		}
		records[i] = cell.Value
	}
	return records, nil
}

// entries returns the text of each key as it was typed, and where its entry is in the store. A string that is not
// printable may come quoted or raw.
func (f *Fleet) entries(typed []string) (texts, keys []string) {
	for _, text := range typed {
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return !strconv.IsPrint(c) }) {
			text = keytext.String(text)
		}
		texts, keys = append(texts, text), append(keys, f.ledger.Entry(text))
	}
	return texts, keys
}

// inUse reports whether an entry is more than the trace of an invalidation, which a mistyped key would leave as well.
func inUse(raw []byte, now int64) bool {
	e, err := record.ParseEntry(raw)
	return err != nil || len(e.Values) > 0 || e.Lease.Token != 0 || now < e.Failure.End() || now < e.HeldUntil
}

// notFound is the error for keys or tags, whose texts must be printable.
func (f *Fleet) notFound(noun string, texts []string) error {
	if len(texts) > 1 {
		noun += "s"
	}
	return fmt.Errorf("%s %s %w in cache %q", noun, strings.Join(texts, ", "), ErrNotFound, f.name)
}
