package policy

import (
	"testing"
	"time"
)

func TestCopyIsTrustedForTheLongestOfItsFourTimes(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct{ delta, nearTTL, outage, want time.Duration }{
		"nothing":               {0, 0, 0, time.Second},
		"all under a second":    {99 * ms, 999 * ms, 9 * time.Second, time.Second},
		"NearTTL":               {200 * ms, 5 * time.Second, 30 * time.Second, 5 * time.Second},
		"ten load times":        {700 * ms, 5 * time.Second, 30 * time.Second, 7 * time.Second},
		"a tenth of the outage": {700 * ms, 5 * time.Second, time.Hour, 6 * time.Minute},
	} {
		if got := TrustFor(c.delta, c.nearTTL, c.outage); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
