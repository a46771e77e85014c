package httpcache

import (
	"context"
	"hash/maphash"
	"io"
	"strconv"

	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// An original is enough of a response to ask the origin for it again.
type original struct {
	key     httpformat.Key
	status  int
	etag    string
	offered httprules.Codings
	length  string // its Content-Length, if it has one
}

func originalOf(key httpformat.Key, e *entry) original {
	h := e.Stored.Header
	return original{key, e.Stored.Status, h.Get("Etag"), e.Stored.Offered, h.Get("Content-Length")}
}

// resume completes the response of a client that has fallen behind on a body that is no longer held. It makes a request
// of its own, and goes on only if that body starts with the very bytes that the client has had.
func (x *exchange) resume(ctx context.Context, of original, offset int64, sent *maphash.Hash) error {
	l := x.newLoad(ctx, of.key, nil)
	if of.offered != 0 && !x.Authorized {
		of.offered.Offer(l.r.Header)
	}
	headCtx, cancel := context.WithTimeout(ctx, x.cache.opts.LoadTimeout)
	defer cancel()
	c := l.start(headCtx, l.r)
	from := c.body.open()
	defer from.close()
	c.body.unpin()
	if c.err != nil || c.status != of.status || c.Header.Get("Etag") != of.etag {
		return errBrokenBody
	}
	rest := &skipWriter{w: x.w, skip: offset, want: sent.Sum64()}
	rest.skipped.SetSeed(sent.Seed())
	p, err := x.copyBody(ctx, rest, from, true)
	switch {
	case rest.skip > 0 || rest.skipped.Sum64() != rest.want:
		return errBrokenBody
	case err != nil:
		return err
	case !c.isWhole(p.size), of.length != "" && of.length != strconv.FormatInt(p.size, 10):
		return errBrokenBody
	}
	return nil
}

// A skipWriter passes on what comes after the first skip bytes, if those have the hash that it wants.
type skipWriter struct {
	w       io.Writer
	skip    int64
	skipped maphash.Hash
	want    uint64
}

func (w *skipWriter) Write(p []byte) (int, error) {
	n := int(min(w.skip, int64(len(p))))
	_, _ = w.skipped.Write(p[:n]) // it never fails
	if w.skip -= int64(n); w.skip > 0 {
		return n, nil
	}
	if w.skipped.Sum64() != w.want {
		return 0, errBrokenBody
	}
	written, err := w.w.Write(p[n:])
	return n + written, err
}
