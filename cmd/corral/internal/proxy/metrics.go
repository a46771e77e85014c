package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/corral/corral"
	"github.com/corral/corral/corralotel"
)

// metrics are the cache's, the process's, and counts of the origin's requests, of responses and of reloads.
type metrics struct {
	handler  http.Handler
	observer *corral.Observer

	name           attribute.KeyValue
	originRequests metric.Int64Counter
	reloads        metric.Int64Counter
	responses      [1000]atomic.Int64 // by status; an instrument would cost each hit far more
}

func newMetrics(name string, notShared func() map[string]uint64) (*metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(
		exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))

	m := &metrics{
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		name:    attribute.String("cache", name), // as corralotel labels it
	}
	if m.observer, err = corralotel.New(corralotel.Options{MeterProvider: provider}); err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	if err := m.addInstruments(provider.Meter("corral proxy"), notShared); err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	return m, nil
}

func (m *metrics) addInstruments(meter metric.Meter, notShared func() map[string]uint64) error {
	var errs [4]error
	m.originRequests, errs[0] = meter.Int64Counter("corral.proxy.origin.requests",
		metric.WithDescription("Requests sent to the origin, loads and passes alike."), metric.WithUnit("{request}"))
	m.reloads, errs[1] = meter.Int64Counter("corral.proxy.reloads",
		metric.WithDescription("Reloads of the config, by result."), metric.WithUnit("{reload}"))
	_, errs[2] = meter.Int64ObservableCounter("corral.proxy.not_shared",
		metric.WithDescription("Responses that were for one client alone, by reason."), metric.WithUnit("{response}"),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for reason, count := range notShared() {
				o.Observe(int64(count), metric.WithAttributes(m.name, attribute.String("reason", reason)))
			}
			return nil
		}))
	_, errs[3] = meter.Int64ObservableCounter("corral.proxy.responses",
		metric.WithDescription("Responses to clients, by status."), metric.WithUnit("{response}"),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for status := range m.responses {
				if count := m.responses[status].Load(); count > 0 {
					o.Observe(count, metric.WithAttributes(m.name, attribute.Int("status", status)))
				}
			}
			return nil
		}))
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	// An alert on a counter's increase would miss a first failure that also began the series.
	m.countReloads("ok", 0)
	m.countReloads("failed", 0)
	return nil
}

func (m *metrics) countOriginRequest(ctx context.Context, result string) {
	m.originRequests.Add(ctx, 1, metric.WithAttributes(m.name, attribute.String("result", result)))
}

func (m *metrics) countReloads(result string, n int64) {
	m.reloads.Add(context.Background(), n, metric.WithAttributes(m.name, attribute.String("result", result)))
}
