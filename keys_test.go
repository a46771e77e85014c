package corral_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

type visitor struct {
	netip.Addr
	tenant string
}

func TestKeysThatDifferBesideAnEmbeddedMarshalerDoNotShareAnEntry(t *testing.T) {
	type key struct{ visitor }
	rig.OnFleets(t, func(r rig.Rig) {
		o := corral.Options[key, string]{Store: r.Store, NearTTL: r.Near}
		for _, tenant := range []string{"acme", "globex"} {
			got, err := rig.Open(r, o).Get(r.Context(), key{visitor{netip.IPv6Loopback(), tenant}},
				func(_ context.Context, k key) (string, error) { return k.tenant, nil })
			r.OK(err)
			rig.Equal(r, "value", got, tenant)
		}
	})
}

// The text of a session leaves out its tenant.
type session struct{ user, tenant string }

func (s session) MarshalText() ([]byte, error) { return []byte(s.user), nil }

func (s *session) UnmarshalText(text []byte) error {
	s.user = string(text)
	return nil
}

func TestKeyWhoseTextIsAnothersTooGetsAnError(t *testing.T) {
	rig.OnFleets(t, func(r rig.Rig) {
		c, ctx := rig.Open(r, corral.Options[session, string]{Store: r.Store, NearTTL: r.Near}), r.Context()
		load := func(_ context.Context, s session) (string, error) { return fmt.Sprint(s), nil }
		sound, unsound := session{user: "guest"}, session{"guest", "acme"}
		rig.Equal(r, "the key that its text gives back", must(c.Get(ctx, sound, load)), "{guest }")

		_, getErr := c.Get(ctx, unsound, load)
		_, peekErr := c.Peek(ctx, unsound)
		_, refreshErr := c.Refresh(ctx, unsound, load)
		for _, err := range []error{getErr, peekErr, refreshErr, c.Set(ctx, unsound, "set"), c.Delete(ctx, unsound)} {
			wantErrorWith(r.T, err, "the text of corral_test.session may be another key's too")
		}
		rig.Equal(r, "the other key's value", must(c.Get(ctx, sound, nil)), "{guest }")
	})
}

type token string

func (t token) MarshalText() ([]byte, error) { return []byte(strings.Repeat("*", len(t))), nil }

func TestKeyTypeWhoseTextCannotBeCheckedIsRefusedOnlyWithAStore(t *testing.T) {
	_, err := corral.New(corral.Options[token, string]{Name: "sessions", TTL: time.Minute, Store: memstore.New()})
	wantErrorWith(t, err, "corral_test.token has MarshalText but no UnmarshalText")
	rig.Open(t, corral.Options[token, string]{})
}
