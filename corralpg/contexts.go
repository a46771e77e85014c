package corralpg

import (
	"context"

	"github.com/corral/corral/internal/engine"
)

// TenantInKey returns a context for a loader's queries whose results depend on the session: on row-level security,
// current_setting or current_user. With it, the loader asserts that all callers with its key may see the same, as when
// the tenant is part of the key. Without it, such a result is not kept, and goes only to the caller whose loader read
// it.
//
// It does not reach the loaders of other caches that this one reads.
func TenantInKey(ctx context.Context) context.Context { return tenantInKey.addTo(ctx) }

// Ignore returns a context for a loader's queries whose rows its value is not to depend on. It is for a costly report
// on a busy table, which may be as old as its TTL; for a write; and for a query whose rows you give to [Feed.Depends].
//
// It does not reach the loaders of other caches that this one reads.
func Ignore(ctx context.Context) context.Context { return ignore.addTo(ctx) }

// A loaderOption is in a context along with the loader that it is for.
type loaderOption uint8

const (
	tenantInKey loaderOption = iota
	ignore
)

func (o loaderOption) addTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, o, engine.CallOf(ctx))
}

func (o loaderOption) isIn(ctx context.Context) bool { return ctx.Value(o) == engine.CallOf(ctx) }
