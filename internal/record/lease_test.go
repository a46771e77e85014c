package record_test

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/record"
)

func TestLeaseIsWatchedForLessTheLongerItHasBeenSilent(t *testing.T) {
	const ttl = 3 * time.Second
	for silence, want := range map[time.Duration]time.Duration{
		-time.Hour:                         ttl, // the holder's clock is ahead
		0:                                  ttl,
		time.Second:                        2*time.Second + ms, // the holder's time is rounded down
		ttl:                                ttl / 2,
		ttl + record.MaxSkew:               ttl / 2,
		ttl + record.MaxSkew + time.Second: 0,
	} {
		taken := record.NewLease(1, ttl, "host/1", noon)
		renewed := record.NewLease(1, ttl, "host/1", noon.Add(-time.Hour))
		renewed.Renew(noon)
		for _, lease := range []record.Lease{taken, renewed} {
			if got := lease.WatchFor(noon.Add(silence)); got != want {
				t.Errorf("silent for %v after %d renewals: got %v, want %v", silence, lease.Renewals(), got, want)
			}
		}
	}
}

func TestLeaseWithoutATimeIsWatchedForItsTTL(t *testing.T) {
	lease := record.Lease{Token: 1, Beat: 7, TTL: time.Second} // as release d7a5376 writes it
	if got := lease.WatchFor(noon); got != time.Second {
		t.Errorf("got %v", got)
	}
}
