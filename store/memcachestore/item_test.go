package memcachestore

import (
	"math"
	"strings"
	"testing"
	"time"
)

// Nodes of different releases must find each other's items.
func TestItemKeysNeverChange(t *testing.T) {
	for key, want := range map[string]string{
		"corral:n:k:{42}":        "corral:n:k:{42}",
		strings.Repeat("k", 250): strings.Repeat("k", 250),
		strings.Repeat("k", 251): strings.Repeat("k", 200) + "#O4BZxjeTmkg73Hvu8J8RtWZYG-bRTiUIOzBBt3cX3gI",
		"corral:n:k:a b\n":       "corral:n:k:a_b_#0PcfbGkPVljmSC5ssb2EFrGcAyRDhi9I8l9BP4aCM4E",
		"corral:n:k:é#\xff":      "corral:n:k:___#F93z93R3_S_euTHK8UiWhFThjeCvS_kHYOUsPc1zieA",
	} {
		if got := itemKey(key); got != want {
			t.Errorf("itemKey(%q) = %q, want %q", key, got, want)
		}
	}
}

func TestExpirationIsNeverEarly(t *testing.T) {
	const day, now = 24 * time.Hour, 1_800_000_000
	for ttl, want := range map[time.Duration]int32{
		time.Nanosecond:        2,
		300 * time.Millisecond: 2,
		time.Second:            2,
		time.Second + 1:        3,
		30*day - time.Second:   2_592_000,
		30 * day:               now + 2_592_002,
		31 * day:               now + 2_678_402,
		math.MaxInt64:          math.MaxInt32,
	} {
		if got := expiration(ttl, time.Unix(now, 0)); got != want {
			t.Errorf("expiration(%v) = %d, want %d", ttl, got, want)
		}
	}
}
