package record_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/internal/clock"
	"github.com/corral/corral/internal/record"
)

const (
	ms   = time.Millisecond
	noon = clock.Unix(1_800_000_000 * time.Second)
)

func TestCutShortEndsAValueAGraceAfterTheTimeAndNeverLengthensIt(t *testing.T) {
	const grace = 100 * ms
	for name, c := range map[string]struct {
		left       time.Duration // from the end of the load to the time
		have, want record.Value
	}{
		"a long TTL": {
			time.Second, record.Value{TTL: time.Hour},
			record.Value{TTL: time.Second, StaleFor: grace, Provisional: true},
		},
		"long windows": {
			time.Second, record.Value{TTL: time.Hour, StaleFor: time.Hour, StaleIfError: time.Hour, KeepFor: time.Hour},
			record.Value{TTL: time.Second, StaleFor: grace, StaleIfError: grace, KeepFor: grace, Provisional: true},
		},
		"a TTL that ends inside the grace": {
			time.Second, record.Value{TTL: 1030 * ms},
			record.Value{TTL: time.Second, StaleFor: 30 * ms, Provisional: true},
		},
		"a short TTL": {time.Second, record.Value{TTL: 200 * ms}, record.Value{TTL: 200 * ms}},
		"a short TTL and a long window": {
			time.Second, record.Value{TTL: 200 * ms, StaleFor: time.Hour},
			record.Value{TTL: 200 * ms, StaleFor: 900 * ms},
		},
		"a load that ended inside the grace": {
			-40 * ms, record.Value{TTL: time.Hour},
			record.Value{TTL: 1, StaleFor: 60*ms - 1, Provisional: true},
		},
		"a load that ended after the grace": {
			-time.Second, record.Value{TTL: time.Hour, StaleFor: time.Hour},
			record.Value{TTL: 1, ExpiredAt: noon, Provisional: true},
		},
		"a value that is not kept": {time.Second, record.Value{KeepFor: time.Hour}, record.Value{KeepFor: time.Hour}},
	} {
		c.have.At = noon
		c.want.At = noon
		c.have.CutShort(noon.Add(c.left), grace)
		if !reflect.DeepEqual(c.have, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, c.have, c.want)
		}
	}
}
