package httpcache

import (
	"bytes"
	"errors"
	"hash/maphash"
	"io"
	"sync/atomic"
	"weak"

	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// A weakBody reads a stored body without keeping it in memory. It is for the clients who come when slow ones already
// hold all that they may. If the cache drops the body while such a client is not reading, it is read from the store
// again.
type weakBody struct {
	x     *exchange
	key   httpformat.Key
	entry weak.Pointer[entry]
	size  int64
	sum   uint64
	lost  atomic.Bool // the cache no longer has these bytes
}

// sendWeakly returns a function that sends an entry's body, or the part that the client asks for.
func (x *exchange) sendWeakly(key httpformat.Key, e *entry, inPart bool) func() {
	data := e.Stored.Body
	b := &weakBody{x: x, key: key, entry: weak.Make(e), size: int64(len(data)), sum: maphash.Bytes(keySeed, data)}
	if !inPart {
		of := originalOf(key, e)
		return func() { abortIfBroken(b.send(of)) }
	}
	modified := httprules.ValidatorsOf(e.Stored.Header).Modified
	return func() {
		x.respondInPart(modified, b.open())
		if b.lost.Load() {
			abortIfBroken(errFellBehind)
		}
	}
}

func (b *weakBody) open() io.ReadSeeker { return io.NewSectionReader(b, 0, b.size) }

// ReadAt is not for concurrent use.
func (b *weakBody) ReadAt(p []byte, offset int64) (int, error) {
	e := b.entry.Value()
	if e == nil {
		result, err := b.x.cache.entries.Peek(b.x.r.Context(), b.key)
		if err != nil || maphash.Bytes(keySeed, result.Value.Stored.Body) != b.sum {
			b.lost.Store(true)
			return 0, errFellBehind
		}
		e = result.Value
		b.entry = weak.Make(e)
	}
	return bytes.NewReader(e.Stored.Body).ReadAt(p, offset)
}

// send writes the whole body. What the cache has lost meanwhile comes from the origin, if that still has the same.
func (b *weakBody) send(of original) error {
	var sent maphash.Hash
	offset, err := io.Copy(io.MultiWriter(b.x.w, &sent), b.open())
	if errors.Is(err, errFellBehind) {
		return b.x.resume(b.x.r.Context(), of, offset, &sent)
	}
	return nil // nothing can be done for a client that has gone
}
