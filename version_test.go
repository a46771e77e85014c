package corral_test

import (
	"context"
	"errors"
	"testing"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/rig"
	"github.com/corral/corral/store/memstore"
)

// wantMissAfterDeploy stores a value through a cache of one type, and reads it through a cache of another.
func wantMissAfterDeploy[K1, K2 comparable, V1, V2 any](
	t *testing.T, before corral.Options[K1, V1], oldKey K1, after corral.Options[K2, V2], newKey K2,
) {
	t.Helper()
	for _, loadErr := range []error{nil, corral.ErrNotFound} {
		before.Store = memstore.New()
		after.Store = before.Store
		load := func(context.Context, K1) (zero V1, _ error) { return zero, loadErr }
		_, _ = rig.Open(t, before).Get(t.Context(), oldKey, load)
		c := rig.Open(t, after)
		if _, err := c.Peek(t.Context(), newKey); !errors.Is(err, corral.ErrMiss) || c.Stats().Undecodable > 0 {
			t.Errorf("%T after %T, with Version %q: got %v, want a miss", after, before, after.Version, err)
		}
	}
}

func TestValueOfAKeyTypeWithOtherFieldsIsAMiss(t *testing.T) {
	type (
		tenantUser struct{ Tenant, User int }
		userTenant struct{ User, Tenant int }
		tenant     struct{ Tenant int }
		user       struct{ User int }
	)
	for _, version := range []string{"", "v1"} {
		wantMissAfterDeploy(t, corral.Options[tenantUser, string]{Version: version}, tenantUser{1, 2},
			corral.Options[userTenant, string]{Version: version}, userTenant{1, 2})
		wantMissAfterDeploy(t, corral.Options[tenantUser, []int]{Version: version}, tenantUser{1, 2},
			corral.Options[userTenant, []int]{Version: version}, userTenant{1, 2})
		wantMissAfterDeploy(t, corral.Options[tenant, int]{Version: version, Codec: gobCodec[int]{}}, tenant{1},
			corral.Options[user, int]{Version: version, Codec: gobCodec[int]{}}, user{1})
	}
}

func TestValueThatLacksAStoredFieldIsAMiss(t *testing.T) {
	type (
		before struct{ Name string }
		after  struct {
			Name   string
			banned bool
		}
	)
	_ = after{banned: true}
	wantMissAfterDeploy(t, corral.Options[int, before]{}, 1, corral.Options[int, after]{}, 1)
	wantMissAfterDeploy(t, corral.Options[int, before]{Version: "v1"}, 1, corral.Options[int, after]{Version: "v1"}, 1)
	wantMissAfterDeploy(t, corral.Options[int, before]{Codec: inBase64[before]{corral.CBOR[before]()}}, 1,
		corral.Options[int, after]{Codec: inBase64[after]{corral.CBOR[after]()}}, 1)
}
