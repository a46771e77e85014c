package rig

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"
)

// LoadTime is how long a SlowOrigin takes.
const LoadTime = 300 * time.Millisecond

// ErrOrigin is what a sick origin returns.
var ErrOrigin = errors.New("origin is sick")

// An Origin answers each load with the key and the number of that load: "k1", "k2".
type Origin struct {
	Mu            sync.Mutex
	Delay         time.Duration
	Err           error
	Loads         int
	running, peak int
	Batches       [][]string
}

// SlowOrigin returns an origin whose loads take LoadTime.
func SlowOrigin() *Origin { return &Origin{Delay: LoadTime} }

// Set changes how long later loads take, and the error that they end in.
func (o *Origin) Set(delay time.Duration, err error) {
	o.Mu.Lock()
	defer o.Mu.Unlock()
	o.Delay, o.Err = delay, err
}

// Counts returns how many loads have begun, and the most that have run at once.
func (o *Origin) Counts() (loads, peak int) {
	o.Mu.Lock()
	defer o.Mu.Unlock()
	return o.Loads, o.peak
}

// Load is a loader.
func (o *Origin) Load(ctx context.Context, key string) (string, error) {
	values, err := o.LoadMany(ctx, []string{key})
	return values[key], err
}

// LoadMany is a batch loader. A call counts as one load.
func (o *Origin) LoadMany(ctx context.Context, keys []string) (map[string]string, error) {
	o.Mu.Lock()
	o.Loads++
	o.running++
	o.peak, o.Batches = max(o.peak, o.running), append(o.Batches, keys)
	n, delay, err := o.Loads, o.Delay, o.Err
	o.Mu.Unlock()
	defer func() {
		o.Mu.Lock()
		defer o.Mu.Unlock()
		o.running--
	}()
	// Timers that are due at once fire on their own goroutines. Under synctest, Go 1.26's race detector can crash if
	// two do so together.
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	for _, key := range keys {
		values[key] = key + strconv.Itoa(n)
	}
	return values, nil
}

// A LoadFunc is a loader of one key.
type LoadFunc = func(context.Context, string) (string, error)

// Numbers returns a key for each number in a range.
func Numbers(from, to int) (keys []string) {
	for i := from; i < to; i++ {
		keys = append(keys, strconv.Itoa(i)+"#")
	}
	return keys
}

// A Database is an origin whose rows all say "old", until they are changed.
type Database struct {
	Origin
	changed sync.Map
}

// Write changes a row.
func (db *Database) Write(key, value string) { db.changed.Store(key, value) }

// Read is a loader that returns the row as it was when the load began.
func (db *Database) Read(ctx context.Context, key string) (string, error) {
	value, _ := db.changed.LoadOrStore(key, "old")
	_, err := db.Load(ctx, key)
	return value.(string), err
}

// A LoadManyFunc is a batch loader.
type LoadManyFunc = func(context.Context, []string) (map[string]string, error)

// KeysOf returns n keys.
func KeysOf(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "key" + strconv.Itoa(i) + "-"
	}
	return keys
}

// Calls returns how many calls the origin gets while do runs.
func (o *Origin) Calls(do func()) int {
	before, _ := o.Counts()
	do()
	after, _ := o.Counts()
	return after - before
}
