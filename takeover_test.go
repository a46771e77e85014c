package corral_test

import (
	"context"
	"testing"
	"time"
)

func TestShortLivedCallersTakeOverFromADeadHolder(t *testing.T) {
	// Just after the death, the first caller cannot yet know of it.
	for after, mayFail := range map[time.Duration]int{0: 1, 10 * time.Second: 0, 30 * time.Minute: 0} {
		t.Run(after.String(), func(t *testing.T) {
			onMemstore(t, 0, func(r rig) {
				o := options{TTL: time.Minute, Adapt: keepForAnHour} // so the record stays, and the lease in it
				holderRig, way := r.troubledRig()
				holder := holderRig.plain(o)
				r.want(r.get(holder, &origin{}), "k1")
				pass(time.Minute)
				r.begin(holder, &origin{delay: time.Hour})
				way.inject(fault{down: true})
				_ = holder.Close() // which cannot hand the lease back
				pass(after)

				failed := 0
				for range 30 {
					c := r.plain(o)
					ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
					_, err := c.Get(ctx, "k", (&origin{delay: 10 * ms}).load)
					cancel()
					r.ok(c.Close())
					if err != nil {
						failed++
					}
				}
				r.atMost("of 30 callers, those that failed", failed, mayFail)
			})
		})
	}
}
