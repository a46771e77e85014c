package engine_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral/internal/rig"
)

func TestShortLivedCallersTakeOverFromADeadHolder(t *testing.T) {
	// Just after the death, the first caller cannot yet know of it.
	for after, mayFail := range map[time.Duration]int{0: 1, 10 * time.Second: 0, 30 * time.Minute: 0} {
		t.Run(after.String(), func(t *testing.T) {
			rig.OnMemstore(t, 0, func(r rig.Rig) {
				o := rig.Options{TTL: time.Minute, Adapt: keepForAnHour} // so the record stays, and the lease in it
				holderRig, way := r.TroubledRig()
				holder := holderRig.Plain(o)
				r.Want(r.Get(holder, &rig.Origin{}), "k1")
				rig.Pass(time.Minute)
				r.Begin(holder, &rig.Origin{Delay: time.Hour})
				way.Inject(rig.Fault{Down: true})
				_ = holder.Close() // which cannot hand the lease back
				rig.Pass(after)

				failed := 0
				for range 30 {
					c := r.Plain(o)
					ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
					_, err := c.Get(ctx, "k", (&rig.Origin{Delay: 10 * ms}).Load)
					cancel()
					r.OK(c.Close())
					if err != nil {
						failed++
					}
				}
				r.AtMost("of 30 callers, those that failed", failed, mayFail)
			})
		})
	}
}
