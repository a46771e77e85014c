// Package operate reads and invalidates a fleet's records from outside, knowing only their names. It goes through
// package protocol as a node does, so it judges values alike, and nodes hear of its changes as of each other's.
package operate

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/storeclient"
	"github.com/corral/corral/store"
)

// ErrNotFound is wrapped by the error for a name, key or tag that the store knows nothing of.
var ErrNotFound = errors.New("not found")

// A node that is in use, or could still serve a near copy, puts a lost head back within headWait.
const (
	headWait = time.Second
	headPoll = 100 * time.Millisecond
)

// A Target is a lone cache, a member of a group or, without a Name, a whole group.
type Target struct {
	Name  string `json:"name"`
	Group string `json:"group,omitempty"`
}

func (t Target) String() string {
	switch {
	case t.Group == "":
		return fmt.Sprintf("cache %q", t.Name)
	case t.Name == "":
		return fmt.Sprintf("group %q", t.Group)
	}
	return fmt.Sprintf("cache %q of group %q", t.Name, t.Group)
}

// owner returns the target that has t's head and tags.
func (t Target) owner() Target {
	if t.Group != "" {
		t.Name = ""
	}
	return t
}

func (t Target) names() record.Names {
	if t.Group == "" {
		return record.NamesOf(t.Name)
	}
	return record.GroupNames(t.Group).OfMember(t.Name)
}

// A Fleet is one Target in one store.
type Fleet struct {
	target  Target
	store   store.Store
	timeout time.Duration
	records *protocol.Namespace
}

// Open returns the fleet of a target. timeout is the deadline of each store call. It does no I/O.
func Open(s store.Store, target Target, timeout time.Duration) *Fleet {
	records := protocol.Open(protocol.Config{Store: s, Names: target.names(), Timeout: timeout})
	return &Fleet{target, s, timeout, records}
}

// Close leaves the store open.
func (f *Fleet) Close() error { return f.records.Close() }

// head returns the record of the lone cache or the group, or the zero Head if no node has used its name lately.
func (f *Fleet) head(ctx context.Context) (record.Head, error) {
	for deadline := time.Now().Add(headWait); ; time.Sleep(headPoll) {
		head, err := f.records.ReadHead(ctx)
		if err != nil {
			return head, fmt.Errorf("reading the store: %w", err)
		}
		if head.Gen != 0 || time.Now().After(deadline) {
			return head, nil
		}
	}
}

func (f *Fleet) unknownName() error {
	err := fmt.Errorf("%v %w: no node has used that name on this store lately", f.target.owner(), ErrNotFound)
	if f.target.Group == "" {
		return fmt.Errorf("%w (a member of a group needs --group)", err)
	}
	return err
}

// read returns the records under the store's keys.
func (f *Fleet) read(ctx context.Context, keys []string) ([][]byte, error) {
	items := make([]*storeclient.Item, len(keys))
	for i, key := range keys {
		items[i] = &storeclient.Item{Key: key}
	}
	f.records.Read(ctx, items...)
	records := make([][]byte, len(keys))
	for i, item := range items {
		if item.Err != nil {
			return nil, fmt.Errorf("reading the store: %w", item.Err)
		}
		records[i] = item.Value
	}
	return records, nil
}

// entries returns the text of each key as it was typed, and where its entry is in the store. A string that is not
// printable may come quoted or raw.
func (f *Fleet) entries(typed []string) (texts, keys []string) {
	for _, text := range typed {
		text = printable(text)
		texts, keys = append(texts, text), append(keys, f.records.EntryKey(text))
	}
	return texts, keys
}

// printable quotes text only if it is not printable, and so leaves a key's text as it is.
func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return !strconv.IsPrint(c) }) {
		return keytext.String(text)
	}
	return text
}

// inUse reports whether an entry is more than the trace of an invalidation, which a mistyped key would leave as well.
func inUse(raw []byte, now clock.Unix) bool {
	e, err := record.ParseEntry(raw)
	return err != nil || len(e.Values) > 0 || e.Lease.Token != 0 || now < e.Failure.End() || now < e.HeldUntil
}

func isTagRecord(raw []byte) bool { return record.ParseTag(raw).Gen != 0 }

// notFound is the error for keys or tags, whose texts must be printable.
func notFound(noun string, texts []string, in Target) error {
	if len(texts) > 1 {
		noun += "s"
	}
	return fmt.Errorf("%s %s %w in %v", noun, strings.Join(texts, ", "), ErrNotFound, in)
}
