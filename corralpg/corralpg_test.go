package corralpg_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
)

// These tests need no server. Those that do are in test/pgtest.

// nowhere is the directory of a socket that does not exist.
func nowhere(t *testing.T) string { return "host=" + t.TempDir() + " password=hunter2" }

func newGroup(t *testing.T, o corral.GroupOptions) *corral.Group {
	t.Helper()
	o.Logger = slog.New(slog.DiscardHandler)
	group, err := corral.NewGroup(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { group.Close() })
	return group
}

func newFeed(t *testing.T, group *corral.Group) *corralpg.Feed {
	t.Helper()
	feed, err := corralpg.New(corralpg.Options{Group: group, URL: nowhere(t), MaxLag: 200 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { feed.Close() })
	return feed
}

func TestBadOptionsAreNamedWithoutThePassword(t *testing.T) {
	group := newGroup(t, corral.GroupOptions{Name: "shop"})
	taken := newGroup(t, corral.GroupOptions{Name: "taken"})
	newFeed(t, taken)
	closed := newGroup(t, corral.GroupOptions{Name: "closed"})
	closed.Close()

	for _, c := range []struct {
		options corralpg.Options
		want    string
	}{
		{corralpg.Options{URL: nowhere(t)}, "Options.Group is required"},
		{corralpg.Options{Group: newGroup(t, corral.GroupOptions{}), URL: nowhere(t)}, "needs a Name"},
		{corralpg.Options{Group: taken, URL: nowhere(t)}, "has an open feed already"},
		{corralpg.Options{Group: closed, URL: nowhere(t)}, "closed"},
		{corralpg.Options{Group: group, URL: nowhere(t), MaxLag: 5}, "MaxLag is 5ns"},
		{corralpg.Options{Group: group}, "URL is required"},
		{corralpg.Options{Group: group, URL: "postgres://u:hunter2@localhost/db?sslmode=maybe"}, "sslmode"},
		{corralpg.Options{Group: group, URL: "host=localhost password='a hunter2' sslmode=maybe"}, "sslmode"},
		{corralpg.Options{Group: group, URL: "password=a hunter2"}, "keyword=value"},
		{corralpg.Options{Group: group, URL: "u:hunter2@localhost/db?sslmode=disable"}, "postgres://"},
		{corralpg.Options{Group: group, URL: "postgres:/u:hunter2@localhost/db?sslmode=disable"}, "postgres://"},
		{corralpg.Options{Group: group, URL: "mysql://u:hunter2@localhost/db"}, "postgres://"},
		{corralpg.Options{Group: group, URL: "postgres://u:hunter2/x@localhost/db"}, "password escaped"},
		{corralpg.Options{Group: group, URL: "postgres://localhost:1/hunter2@localhost/db"}, "password escaped"},
		{corralpg.Options{Group: group, URL: "postgres://u:hunter2%@localhost/db"}, "password escaped"},
	} {
		_, err := corralpg.New(c.options)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "hunter2") {
			t.Errorf("%q: got %v, want %s", c.options.URL, err, c.want)
		}
	}
}

func TestWithNoDatabaseSyncSaysWhyAndValuesLastMaxLag(t *testing.T) {
	group := newGroup(t, corral.GroupOptions{Name: "shop"})
	feed := newFeed(t, group)
	var loads int
	cache, err := corral.New(corral.Options[int, int]{Group: group, Name: "c", TTL: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	read := func() {
		t.Helper()
		before := loads
		got, err := cache.Get(t.Context(), 1, func(ctx context.Context, id int) (int, error) {
			feed.Depends(ctx, "users", "id", id)
			loads++
			return loads, nil
		})
		if err != nil || got == before {
			t.Fatalf("got %d, %v; want a new load", got, err)
		}
	}

	read()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	err = feed.Sync(ctx)
	text := fmt.Sprint(err)
	saysWhy := strings.Contains(text, "failed to connect") && !strings.Contains(text, "hunter2")
	if !errors.Is(err, context.DeadlineExceeded) || !saysWhy {
		t.Errorf("Sync returned %v", err)
	}
	read()

	feed.Close()
	for range 2 { // the second shows that a load after Close depends on the feed too
		time.Sleep(200 * time.Millisecond)
		read()
	}
}

func TestSyncEndsWhenTheFeedOrItsGroupIsClosed(t *testing.T) {
	for _, closeGroup := range []bool{false, true} {
		group := newGroup(t, corral.GroupOptions{Name: "shop"})
		feed := newFeed(t, group)
		if closeGroup {
			go group.Close()
		} else {
			go feed.Close()
		}
		if err := feed.Sync(t.Context()); !errors.Is(err, corral.ErrClosed) {
			t.Errorf("Sync returned %v", err)
		}
	}
}

func TestTheGroupsObserverGetsTheStats(t *testing.T) {
	var events []string
	observer := &corral.Observer{OpenFeed: func(group string, stats func() corral.FeedStats) func() {
		events = append(events, "open "+group)
		return func() { events = append(events, fmt.Sprint("closed with a lag: ", stats().Lag > 0)) }
	}}
	feed := newFeed(t, newGroup(t, corral.GroupOptions{Name: "shop", Observer: observer}))
	feed.Close()
	feed.Close()
	if got := strings.Join(events, "; "); got != "open shop; closed with a lag: true" {
		t.Error(got)
	}
}
