package zstdcodec_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/corral/corral"
	"github.com/corral/corral/codec/zstdcodec"
	"github.com/corral/corral/store/memstore"
)

const magic = "\x28\xb5\x2f\xfd"

var codec = zstdcodec.Wrap(corral.JSON[string]())

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open[V any](t *testing.T, o corral.Options[string, V]) *corral.Cache[string, V] {
	o.Name, o.TTL = "test", time.Hour
	c := must(corral.New(o))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestOnlyWhatIsWorthItIsCompressed(t *testing.T) {
	noise := make([]byte, 10_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, c := range map[string]struct {
		value      string
		compressed bool
	}{
		"empty":           {"", false},
		"short":           {strings.Repeat("a", 255), false},
		"just long":       {strings.Repeat("a", 256), true},
		"past the window": {strings.Repeat(string(noise), 300), true},
		"noise":           {string(noise), false},
		"starts as frame": {magic, true},
		"is a frame":      {string(must(codec.Marshal(strings.Repeat("a", 999)))), true},
		"at the limit":    {strings.Repeat("a", 64<<20), true},
		"past the limit":  {strings.Repeat("a", 64<<20+1), false},
	} {
		data := must(codec.Marshal(c.value))
		if compressed := string(data) != c.value; compressed != c.compressed {
			t.Errorf("%s: %d bytes were stored as %d", name, len(c.value), len(data))
		}
		if got, err := codec.Unmarshal(data); err != nil || got != c.value {
			t.Errorf("%s: %d bytes came back as %d, %v", name, len(c.value), len(got), err)
		}
	}
}

// zeros returns a frame (RFC 8878) that holds a gibibyte of zeros, and says that it holds stated bytes.
func zeros(stated uint64) []byte {
	const eightByteSize, window128K, runOf128K, last = 0xc0, 7 << 3, 128<<10<<3 | 1<<1, 1
	frame := binary.LittleEndian.AppendUint64(append([]byte(magic), eightByteSize, window128K), stated)
	for range 8<<10 - 1 {
		frame = binary.LittleEndian.AppendUint32(frame, runOf128K)
	}
	return binary.LittleEndian.AppendUint32(frame, runOf128K|last)
}

func TestFrameThatIsTooLargeOrDamagedIsRefusedBeforeItIsDecompressed(t *testing.T) {
	good := must(codec.Marshal(strings.Repeat("ab", 999)))
	var stream bytes.Buffer
	w := must(zstd.NewWriter(&stream))
	must(w.Write(make([]byte, 1<<20)))
	must(0, w.Close())
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"says so":         {zeros(1 << 30), "1073741824 bytes, and the limit is 64 MiB"},
		"one byte over":   {zeros(64<<20 + 1), "the limit is 64 MiB"},
		"understates":     {zeros(1000), "exceed"},
		"in a second one": {append(bytes.Clone(good), zeros(1<<20)...), "exceed"},
		"does not say":    {stream.Bytes(), "does not state its size"},
		"cut off":         {good[:len(good)-2], "EOF"},
		"only the magic":  {[]byte(magic), "EOF"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := codec.Unmarshal(c.data)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", name, err, c.want)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 {
			t.Errorf("%s: refusing it allocated %d bytes", name, allocated)
		}
	}
}

func TestValueThatIsTooLargeIsALoggedMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := memstore.New()
		raw := open(t, corral.Options[string, string]{Store: s, Version: "1"})
		must(0, raw.Set(t.Context(), "k", string(zeros(1<<30))))

		c := open(t, corral.Options[string, string]{
			Store: s, Version: "1", Codec: codec, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		})
		got, err := c.Get(t.Context(), "k", func(context.Context, string) (string, error) { return "loaded", nil })
		synctest.Wait()
		if got != "loaded" || err != nil || !strings.Contains(log.String(), "the limit is 64 MiB") {
			t.Errorf("got %q, %v, and logged %q", got, err, &log)
		}
	})
}

func TestMaxBytesCountsAValueBeforeCompression(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := corral.Options[string, string]{Store: memstore.New(), Codec: codec, MaxBytes: 1 << 20}
		load := func(context.Context, string) (string, error) { return strings.Repeat("a", 100<<10), nil }
		for _, role := range []string{"loads", "reads"} {
			c := open(t, o)
			for i := range 100 {
				must(c.Get(t.Context(), strconv.Itoa(i), load))
			}
			time.Sleep(time.Second)
			if held := c.Stats().Entries; held < 5 || held > 10 {
				t.Errorf("the node that %s holds %d values of 100 KiB in 1 MiB", role, held)
			}
		}
	})
}

func TestDefaultCodecKeepsItsPromisesThroughTheWrapper(t *testing.T) {
	type row struct{ prices []int }
	c := open(t, corral.Options[string, row]{Store: memstore.New(), Codec: zstdcodec.Wrap[row](nil)})
	must(0, c.Set(t.Context(), "k", row{make([]int, 1000)}))
	for range 2 {
		got := must(c.Get(t.Context(), "k", nil))
		if len(got.prices) != 1000 || got.prices[0] != 0 {
			t.Fatalf("got %v", got)
		}
		got.prices[0]++
	}

	type job struct{ run func() }
	_, err := corral.New(corral.Options[string, job]{
		Name: "jobs", TTL: time.Hour, Store: memstore.New(), Codec: zstdcodec.Wrap(corral.CBOR[job]()),
	})
	if err == nil || !strings.Contains(err.Error(), "job.run cannot be stored") {
		t.Errorf("New gave %v for a %T", err, job{run: nil})
	}
}

// Strings are the hard case: a node that does not compress would take a frame for the value, with no error.
func TestCodecOfALiveCacheCanBeChanged(t *testing.T) {
	for name, versions := range map[string][2]string{"default Version": {}, "own Version": {"1", "2"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := memstore.New()
				node := func(version string, codec corral.Codec[string]) *corral.Cache[string, string] {
					return open(t, corral.Options[string, string]{Store: s, Version: version, Codec: codec})
				}
				fleet := []*corral.Cache[string, string]{
					node(versions[0], nil), node(versions[1], codec), node(versions[0], nil), node(versions[1], codec),
				}
				for i, writer := range fleet {
					row, loads := strings.Repeat(strconv.Itoa(i), 1000), 0
					must(0, writer.Delete(t.Context(), "k"))
					for range 3 {
						for n, c := range fleet {
							got, err := c.Get(t.Context(), "k", func(context.Context, string) (string, error) {
								loads++
								return row, nil
							})
							if got != row || err != nil || c.Stats().Undecodable > 0 {
								t.Fatalf("after node %d deleted, node %d got %.9q, %v, with %+v", i, n, got, err, c.Stats())
							}
						}
					}
					if loads != 2 {
						t.Errorf("%d loads, want one for each codec", loads)
					}
				}
			})
		})
	}
}

func FuzzAnyBytesComeBackAndNoneCrashTheDecoder(f *testing.F) {
	f.Add([]byte(magic))
	f.Add(must(codec.Marshal(strings.Repeat("abc", 200))))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = codec.Unmarshal(data)
		if got, err := codec.Unmarshal(must(codec.Marshal(string(data)))); err != nil || got != string(data) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
