package operate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/operate"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/protocol"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

const (
	ttl      = time.Minute
	loadTime = 300 * time.Millisecond
)

type (
	cache   = corral.Cache[string, string]
	options = corral.Options[string, string]
)

// A rig is the cache "c" on a store, under synctest.
type rig struct {
	*testing.T
	store store.Store
}

func bubble(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(&rig{t, memstore.New()}) })
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) node(edits ...func(*options)) *cache {
	opts := options{
		Name: "c", Store: r.store, Version: "v1", TTL: ttl, StaleFor: ttl, StaleIfError: 2 * ttl, Jitter: -1,
		Adapt:  func(_, _ string, p *corral.Policy) { p.Tags, p.KeepFor = []string{"a", "b"}, 3*ttl },
		Logger: slog.New(slog.DiscardHandler),
	}
	for _, edit := range edits {
		edit(&opts)
	}
	c, err := corral.New(opts)
	r.must(err)
	r.Cleanup(func() { r.must(c.Close()) })
	return c
}

// fleet is one run of the command.
func (r *rig) fleet(name string) *operate.Fleet { return r.open(operate.Target{Name: name}) }

func (r *rig) open(target operate.Target) *operate.Fleet {
	f := operate.Open(r.store, target, time.Second)
	r.Cleanup(func() { r.must(f.Close()) })
	return f
}

func (r *rig) load(c *cache, key, value string) {
	r.Helper()
	_, err := c.Get(r.Context(), key, func(context.Context, string) (string, error) {
		time.Sleep(loadTime)
		return value, nil
	})
	r.must(err)
}

func (r *rig) inspect(keys ...string) *operate.Report {
	r.Helper()
	report, err := r.fleet("c").Inspect(r.Context(), keys)
	r.must(err)
	return report
}

// overwrite changes the store behind the nodes' backs. An empty value is an eviction.
func (r *rig) overwrite(key, value string) {
	_, err := r.store.Swap(r.Context(), []store.Swap{{Key: key, Value: []byte(value), Force: true, TTL: ttl}})
	r.must(err)
}

func (r *rig) wantNotFound(err error, text string) {
	r.Helper()
	if !errors.Is(err, operate.ErrNotFound) || !strings.Contains(err.Error(), text) {
		r.Errorf("got %v, want %q", err, text)
	}
}

func (r *rig) text(report *operate.Report) string {
	var out strings.Builder
	r.must(report.WriteText(&out))
	return out.String()
}

func TestInspectGivesTheVerdictOfANode(t *testing.T) {
	wait := func(d time.Duration) func(*rig, *cache) { return func(*rig, *cache) { time.Sleep(d) } }
	for _, test := range []struct {
		state  operate.State
		reason string
		after  func(*rig, *cache)
	}{
		{operate.Fresh, "", wait(ttl - 1)},
		{operate.Stale, "", wait(ttl)},
		{operate.Stale, "", wait(2*ttl - 1)},
		{operate.StaleIfError, "", wait(2 * ttl)},
		{operate.Expired, "", wait(3 * ttl)},
		{operate.Stale, "expired by key", func(r *rig, c *cache) { r.must(c.Expire(r.Context(), "k")) }},
		{operate.Stale, "expired by tag b", func(r *rig, c *cache) { r.must(c.ExpireTags(r.Context(), "b")) }},
		{operate.Deleted, "by tag b", func(r *rig, c *cache) { r.must(c.DeleteTags(r.Context(), "b")) }},
		{operate.Fresh, "", func(r *rig, c *cache) { r.must(c.DeleteTags(r.Context(), "another")) }},
		{operate.Deleted, "the cache was cleared", func(r *rig, c *cache) { r.must(c.Clear(r.Context())) }},
		{operate.Deleted, "the store lost the record of tag a", func(r *rig, _ *cache) { r.overwrite("corral:c:t:a", "") }},
		{operate.Deleted, "the store lost the cache's head record; an idle node may yet put it back",
			func(r *rig, c *cache) {
				r.must(c.Close())
				r.overwrite("corral:c:head", "")
			}},
		{operate.Fresh, "", func(r *rig, _ *cache) { r.overwrite("corral:c:head", "") }}, // the node puts it back
	} {
		t.Run(fmt.Sprint(test.state, " ", test.reason), func(t *testing.T) {
			bubble(t, func(r *rig) {
				c := r.node()
				r.load(c, "k", "v")
				test.after(r, c)
				got := r.inspect("k").Keys[0].Values[0]
				if got.State != test.state || got.Reason != test.reason {
					r.Errorf("got %s (%s)", got.State, got.Reason)
				}
				result, err := r.node().Peek(r.Context(), "k")
				served, stale := got.State == operate.Fresh || got.State == operate.Stale, got.State == operate.Stale
				if served != (err == nil) || stale != result.Stale {
					r.Errorf("inspect says %s, but a node gives %+v, %v", got.State, result, err)
				}
			})
		})
	}
}

func TestInspectShowsVersionsLeaseAndFailures(t *testing.T) {
	bubble(t, func(r *rig) {
		r.load(r.node(), "k", `{"price":3}`)
		r.load(r.node(func(o *options) { o.Version, o.Adapt = "v2", nil }), "k", strings.Repeat("é", 600))
		newest := r.node(func(o *options) { o.Version = "v3" })
		_, _ = newest.Get(r.Context(), "k", func(context.Context, string) (string, error) {
			return "", errors.New("too many connections")
		})
		go newest.Get(r.Context(), "k", func(ctx context.Context, _ string) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		})
		time.Sleep(2500 * time.Millisecond)

		host, _ := os.Hostname()
		want := fmt.Sprintf(`key           k
  lease       held by %s/%d, renewed 2 times, silent for 500ms; lapses after 3s of silence
  failures    1 in a row, the last 2.5s ago; the next read may try again
  last error  a load failed in process %[1]s/%[2]d
              the cause is in that process's log
  version     v2
    state     fresh for 57.5s more
    age       2.5s
    delta     300ms
    policy    TTL 1m0s, StaleFor 1m0s, StaleIfError 2m0s
    bytes     1,200
    starts    %[3]s
  version     v1
    state     fresh for 57.2s more
    age       2.8s
    delta     300ms
    policy    TTL 1m0s, StaleFor 1m0s, StaleIfError 2m0s
    tag       a
    tag       b
    bytes     11
    value     {"price":3}
`, host, os.Getpid(), strings.Repeat("é", 200))
		if got := r.text(r.inspect("k")); got != want {
			r.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	})
}

func TestInspectExplainsARecordWithoutAValue(t *testing.T) {
	failWith := func(err error) func(*rig) {
		return func(r *rig) {
			_, _ = r.node().Get(r.Context(), "k", func(context.Context, string) (string, error) { return "", err })
		}
	}
	for want, prepare := range map[string]func(*rig){
		"the origin does not have the key": failWith(corral.ErrNotFound),
		"backing off for 7s":               failWith(corral.RetryAfter(errors.New("busy"), 7*time.Second)),
		"damaged or foreign":               func(r *rig) { r.overwrite("corral:c:k:k", "garbage") },
		"not kept": func(r *rig) {
			r.load(r.node(func(o *options) { o.Adapt = func(_, _ string, p *corral.Policy) { p.TTL = 0 } }), "k", "v")
		},
	} {
		bubble(t, func(r *rig) {
			prepare(r)
			if got := r.text(r.inspect("k")); !strings.Contains(got, want) {
				r.Errorf("got:\n%s\nwant %q", got, want)
			}
		})
	}
}

func TestNothingStoredCanControlTheTerminal(t *testing.T) {
	const hostile = "\x1b[2J\u009b31m\u202e\x7f\r\n\U000e0001"
	bubble(t, func(r *rig) {
		c := r.node(func(o *options) {
			o.Version = hostile
			o.Adapt = func(_, _ string, p *corral.Policy) { p.Tags = []string{hostile} }
		})
		r.load(c, hostile, hostile+"\x9b")
		deleted, err := r.fleet("c").Tags(r.Context(), protocol.DeleteTags, []string{hostile, hostile + "?"})
		r.wantNotFound(err, "tag ")
		_, _ = c.Get(r.Context(), hostile, func(context.Context, string) (string, error) {
			return "", engine.PublicError(hostile) // an earlier release stored any error's text
		})

		report := r.inspect(hostile)
		var asJSON strings.Builder
		r.must(report.WriteJSON(&asJSON))
		for _, out := range []string{r.text(report), asJSON.String(), err.Error(), deleted[0]} {
			if strings.ContainsFunc(strings.ToValidUTF8(out, "\x00"), func(c rune) bool {
				return c != '\n' && !strconv.IsPrint(c)
			}) {
				r.Errorf("unprintable output: %q", out)
			}
		}

		var back struct {
			Keys []struct {
				Failures struct {
					LastError string `json:"last_error"`
				}
				Values []struct {
					Data []byte `json:"data_base64"`
				}
			}
		}
		r.must(json.Unmarshal([]byte(asJSON.String()), &back))
		key := back.Keys[0]
		if !strings.HasSuffix(key.Failures.LastError, hostile) || string(key.Values[0].Data) != hostile+"\x9b" {
			r.Errorf("the JSON lost something: %+v", key)
		}
	})
}

func TestAKeyMayBeTypedQuotedOrRaw(t *testing.T) {
	for key, typings := range map[string][]string{
		"a b,{c}": {"a b,{c}"},
		"a\nb":    {"a\nb", `"a\nb"`},
		"":        {`""`},
		`"q"`:     {`"\"q\""`},
	} {
		bubble(t, func(r *rig) {
			r.load(r.node(), key, "v")
			r.inspect(typings...)
		})
	}
}

func TestAKeyWithoutFieldsHasTheEmptyText(t *testing.T) {
	bubble(t, func(r *rig) {
		c, err := corral.New(corral.Options[struct{}, string]{Name: "c", TTL: ttl, Store: r.store})
		r.must(err)
		defer c.Close()
		r.must(c.Set(r.Context(), struct{}{}, "v"))
		r.inspect("")
	})
}

func TestATypoIsNotFoundHoweverOftenItIsTried(t *testing.T) {
	bubble(t, func(r *rig) {
		c, ctx := r.node(), r.Context()
		r.load(c, "k", "v")
		for range 2 {
			for name, want := range map[string]string{"c": `typo not found in cache "c"`, "x": `cache "x" not found`} {
				for _, op := range []protocol.Op{protocol.Delete, protocol.Expire} {
					_, err := r.fleet(name).Keys(ctx, op, []string{"typo"})
					r.wantNotFound(err, want)
				}
				for _, op := range []protocol.Op{protocol.DeleteTags, protocol.ExpireTags} {
					_, err := r.fleet(name).Tags(ctx, op, []string{"typo"})
					r.wantNotFound(err, want)
				}
				_, err := r.fleet(name).Inspect(ctx, []string{"typo"})
				r.wantNotFound(err, want)
			}
			r.wantNotFound(r.fleet("x").Clear(ctx), `cache "x" not found`)
		}
		if result, err := c.Peek(ctx, "k"); err != nil || result.Stale {
			r.Errorf("the typos left %+v, %v of a fresh value", result, err)
		}
		found, err := r.fleet("c").Keys(ctx, protocol.Delete, []string{"one", "k", "two"})
		if r.wantNotFound(err, "keys one, two not found"); !slices.Equal(found, []string{"k"}) {
			r.Errorf("found %q, want k", found)
		}
	})
}

func TestDeleteReachesTheNearCopyOfAnEvictedRecord(t *testing.T) {
	for evicted, run := range map[string]func(*rig) ([]string, error){
		"corral:c:k:k": func(r *rig) ([]string, error) {
			return r.fleet("c").Keys(r.Context(), protocol.Delete, []string{"k"})
		},
		"corral:c:t:a": func(r *rig) ([]string, error) {
			return r.fleet("c").Tags(r.Context(), protocol.DeleteTags, []string{"a"})
		},
	} {
		bubble(t, func(r *rig) {
			c := r.node(func(o *options) { o.NearTTL = ttl })
			r.load(c, "k", "v")
			r.overwrite(evicted, "")
			_, err := c.Peek(r.Context(), "k")
			r.must(err)

			_, err = run(r)
			r.wantNotFound(err, "nodes were told all the same")
			if _, err := c.Peek(r.Context(), "k"); !errors.Is(err, corral.ErrMiss) {
				r.Errorf("without %s: got %v, want ErrMiss", evicted, err)
			}
		})
	}
}

func TestATagThatIsNotFoundStillBeatsTheLoadThatTurnsOutToHaveIt(t *testing.T) {
	bubble(t, func(r *rig) {
		c := r.node()
		_, err := c.Get(r.Context(), "k", func(ctx context.Context, _ string) (string, error) {
			_, err := r.fleet("c").Tags(ctx, protocol.DeleteTags, []string{"a"})
			r.wantNotFound(err, "tag a not found")
			return "old", nil
		})
		r.must(err)
		if result, err := c.Peek(r.Context(), "k"); !errors.Is(err, corral.ErrMiss) {
			r.Errorf("got %+v, %v, want ErrMiss", result, err)
		}
	})
}
