package corralotel_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral"
	"github.com/corral/corral/corralotel"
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

var errOrigin = errors.New("the origin is down")

func slow(_ context.Context, key string) (string, error) {
	time.Sleep(loadTime)
	return "value of " + key, nil
}

func failing(context.Context, string) (string, error) { return "", errOrigin }

// A rig is an observer on the real SDK, and a store for the caches that it observes.
type rig struct {
	*testing.T
	observer *corral.Observer
	reader   *sdkmetric.ManualReader
	spans    *tracetest.SpanRecorder
	tracer   trace.Tracer
	store    *unreliable

	dropsRootLoads bool
}

// ShouldSample is the SDK's default sampler, but drops roots whose names say "unsampled".
func (r *rig) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	root := sdktrace.AlwaysSample()
	if strings.Contains(p.Name, "unsampled") || r.dropsRootLoads && p.Name == "corral.load" {
		root = sdktrace.NeverSample()
	}
	return sdktrace.ParentBased(root).ShouldSample(p)
}

func (*rig) Description() string { return "by name" }

func newRig(t *testing.T) *rig {
	r := &rig{
		T: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder(),
		store: &unreliable{Store: memstore.New()},
	}
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans), sdktrace.WithSampler(r))
	r.tracer = traces.Tracer("test")
	var err error
	r.observer, err = corralotel.New(corralotel.Options{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)), TracerProvider: traces,
	})
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// open returns a node of the cache "c".
func (r *rig) open(edits ...func(*options)) *cache {
	opts := options{
		Name: "c", TTL: ttl, Jitter: -1, Store: r.store, Observer: r.observer, Logger: slog.New(slog.DiscardHandler),
	}
	for _, edit := range edits {
		edit(&opts)
	}
	c, err := corral.New(opts)
	r.must(err)
	r.Cleanup(func() { _ = c.Close() }) // some tests end with invalidations owed
	return c
}

func (r *rig) get(c *cache, key string) {
	r.Helper()
	if _, err := c.Get(r.Context(), key, slow); err != nil {
		r.Error(err)
	}
}

// collect returns every series by a name such as "corral.reads cache=c outcome=hit". A histogram gives its sum, and its
// count under the same name with " count" added.
func (r *rig) collect() map[string]float64 {
	var data metricdata.ResourceMetrics
	r.must(r.reader.Collect(r.Context(), &data))
	all := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch points := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range points.DataPoints {
					all[seriesName(m.Name, p.Attributes.ToSlice())] = float64(p.Value)
				}
			case metricdata.Gauge[int64]:
				for _, p := range points.DataPoints {
					all[seriesName(m.Name, p.Attributes.ToSlice())] = float64(p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range points.DataPoints {
					all[seriesName(m.Name, p.Attributes.ToSlice())] = p.Value
				}
			case metricdata.Histogram[int64]:
				for _, p := range points.DataPoints {
					name := seriesName(m.Name, p.Attributes.ToSlice())
					all[name], all[name+" count"] = float64(p.Sum), float64(p.Count)
				}
			case metricdata.Histogram[float64]:
				for _, p := range points.DataPoints {
					name := seriesName(m.Name, p.Attributes.ToSlice())
					all[name], all[name+" count"] = p.Sum, float64(p.Count)
				}
			}
		}
	}
	return all
}

func seriesName(name string, attrs []attribute.KeyValue) string {
	words := []string{name}
	for _, a := range attrs {
		words = append(words, fmt.Sprintf("%s=%v", a.Key, a.Value.AsInterface()))
	}
	return strings.Join(words, " ")
}

func (r *rig) want(want map[string]float64) {
	r.Helper()
	got := r.collect()
	for name, n := range want {
		if value, ok := got[name]; !ok || value != n {
			r.Errorf("%s = %v (reported: %v), want %v", name, value, ok, n)
		}
	}
}

// unreliable is a store that can be cut off.
type unreliable struct {
	store.Store
	down atomic.Bool
}

var errCutOff = errors.New("cut off")

func (s *unreliable) Get(ctx context.Context, keys []string) ([][]byte, error) {
	if s.down.Load() {
		return nil, errCutOff
	}
	return s.Store.Get(ctx, keys)
}

func (s *unreliable) Swap(ctx context.Context, swaps []store.Swap) ([]store.Result, error) {
	if s.down.Load() {
		return nil, errCutOff
	}
	return s.Store.Swap(ctx, swaps)
}
