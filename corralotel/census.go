package corralotel

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// figures lists the metrics whose values come from stats of type S, by how those of one name are combined.
type figures[S any] struct {
	nameKey attribute.Key // the attribute that has the name

	// These only rise. They are summed, and a closed reporter's stay in the sum.
	counters      []figure[S]
	splitCounters []splitFigure[S]

	// These say how things stand now, and end with their reporter.
	levels    []figure[S] // summed
	gauges    []figure[S] // the greatest, which is not reported while it is 0
	durations []figure[S] // the greatest, given in nanoseconds and reported in seconds
}

// A figure is an instrument that has one value for each name.
type figure[S any] struct {
	name, unit, description string
	of                      func(*S) int64
}

// A splitFigure has a value for each value of a second attribute.
type splitFigure[S any] struct {
	name, unit, description string
	of                      func(*S) map[attribute.KeyValue]int64
}

func oneIf(is bool) int64 {
	if is {
		return 1
	}
	return 0
}

// A series is one line on a graph.
type series struct {
	metric, name string
	split        attribute.KeyValue // the outcome or the cause, or none
}

// A reporter is an open cache or feed.
type reporter[S any] struct {
	name  string
	stats func() S
}

// A census combines the stats of its reporters by name whenever the SDK collects.
type census[S any] struct {
	figures     figures[S]
	instruments map[string]metric.Observable // by name; set by newCensus

	// mu makes a move from reporters to closed one step, so that no collection counts a reporter twice or not at all.
	mu        sync.Mutex
	reporters map[*reporter[S]]struct{}
	closed    map[series]int64
}

func newCensus[S any](meter metric.Meter, all figures[S]) (*census[S], error) {
	instruments, err := all.newInstruments(meter)
	if err != nil {
		return nil, err
	}
	c := &census[S]{
		figures:     all,
		instruments: instruments,
		reporters:   map[*reporter[S]]struct{}{},
		closed:      map[series]int64{},
	}
	_, err = meter.RegisterCallback(c.collect, slices.Collect(maps.Values(instruments))...)
	return c, err
}

func (c *census[S]) open(name string, stats func() S) (closed func()) {
	r := &reporter[S]{name, stats}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reporters[r] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		last := stats()
		c.figures.addCounts(c.closed, name, &last)
		delete(c.reporters, r)
	}
}

func (c *census[S]) collect(_ context.Context, o metric.Observer) error {
	for s, value := range c.values() {
		attrs := []attribute.KeyValue{c.figures.nameKey.String(s.name)}
		if s.split.Valid() {
			attrs = append(attrs, s.split)
		}
		switch instrument := c.instruments[s.metric].(type) {
		case metric.Int64Observable:
			o.ObserveInt64(instrument, value, metric.WithAttributes(attrs...))
		case metric.Float64Observable:
			o.ObserveFloat64(instrument, time.Duration(value).Seconds(), metric.WithAttributes(attrs...))
		}
	}
	return nil
}

func (c *census[S]) values() map[series]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	values := maps.Clone(c.closed)
	for r := range c.reporters {
		stats := r.stats()
		c.figures.addCounts(values, r.name, &stats)
		c.figures.addCurrent(values, r.name, &stats)
	}
	return values
}

func (all figures[S]) newInstruments(meter metric.Meter) (map[string]metric.Observable, error) {
	instruments := map[string]metric.Observable{}
	var errs []error
	for _, f := range all.counters {
		counter, err := meter.Int64ObservableCounter(f.name, metric.WithUnit(f.unit), metric.WithDescription(f.description))
		instruments[f.name] = counter
		errs = append(errs, err)
	}
	for _, f := range all.splitCounters {
		counter, err := meter.Int64ObservableCounter(f.name, metric.WithUnit(f.unit), metric.WithDescription(f.description))
		instruments[f.name] = counter
		errs = append(errs, err)
	}
	for _, f := range all.levels {
		level, err := meter.Int64ObservableUpDownCounter(f.name,
			metric.WithUnit(f.unit), metric.WithDescription(f.description))
		instruments[f.name] = level
		errs = append(errs, err)
	}
	for _, f := range all.gauges {
		gauge, err := meter.Int64ObservableGauge(f.name, metric.WithUnit(f.unit), metric.WithDescription(f.description))
		instruments[f.name] = gauge
		errs = append(errs, err)
	}
	for _, f := range all.durations {
		gauge, err := meter.Float64ObservableGauge(f.name, metric.WithUnit(f.unit), metric.WithDescription(f.description))
		instruments[f.name] = gauge
		errs = append(errs, err)
	}
	return instruments, errors.Join(errs...)
}

// addCounts adds to values the figures that outlast their reporter.
func (all figures[S]) addCounts(values map[series]int64, name string, stats *S) {
	for _, f := range all.counters {
		values[series{metric: f.name, name: name}] += f.of(stats)
	}
	for _, f := range all.splitCounters {
		for split, n := range f.of(stats) {
			values[series{metric: f.name, name: name, split: split}] += n
		}
	}
}

// addCurrent adds to values the figures that end with their reporter.
func (all figures[S]) addCurrent(values map[series]int64, name string, stats *S) {
	for _, f := range all.levels {
		values[series{metric: f.name, name: name}] += f.of(stats)
	}
	for _, f := range all.gauges {
		s := series{metric: f.name, name: name}
		if value := f.of(stats); value > values[s] {
			values[s] = value
		}
	}
	for _, f := range all.durations {
		s := series{metric: f.name, name: name}
		values[s] = max(values[s], f.of(stats))
	}
}
