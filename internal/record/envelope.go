// Package record is the stored format: the names of a cache's keys in the store, and the bytes under them.
// docs/format.md describes it. Times are Unix nanoseconds on the writer's clock.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/corral/corral/internal/random"
	"github.com/corral/corral/store"
)

// Format is the number of the layout that this code writes.
const Format = 1

// ErrDamaged is wrapped by every error of parsing.
var ErrDamaged = errors.New("damaged or foreign record")

type kind byte

const (
	kindPlaceholder kind = iota
	kindEntry
	kindTag
	kindHead
	kindMarker
	kindAnchor
	kindSwitches
	kindProgress
)

const (
	headerLen   = store.RevisionLen + 2 // then the format and the kind
	checksumLen = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// NewID returns a random odd number, and so never 0, for a token or a generation.
func NewID() uint64 { return random.Uint64() | 1 }

// Placeholder returns a record that means the same as no record, but has a revision to swap against.
func Placeholder() []byte { return begin(kindPlaceholder, 0).seal() }

// begin starts a record under a new revision.
func begin(k kind, dataLen int) *coder {
	buf := make([]byte, 0, 192+dataLen)
	buf = binary.LittleEndian.AppendUint64(buf, random.Uint64())
	buf = binary.LittleEndian.AppendUint64(buf, random.Uint64())
	return &coder{buf: append(buf, Format, byte(k))}
}

func (c *coder) seal() []byte {
	return binary.LittleEndian.AppendUint32(c.buf, crc32.Checksum(c.buf[store.RevisionLen:], castagnoli))
}

// open checks the envelope of raw. The coder that it returns is nil for no record and for a placeholder.
func open(raw []byte, want kind) (*coder, error) {
	if len(raw) == 0 {
		return nil, nil
	}
	end := len(raw) - checksumLen
	if end < headerLen || crc32.Checksum(raw[store.RevisionLen:end], castagnoli) != binary.LittleEndian.Uint32(raw[end:]) {
		return nil, ErrDamaged
	}
	switch format, got := raw[headerLen-2], kind(raw[headerLen-1]); {
	case format != Format:
		return nil, fmt.Errorf("%w: it has format %d, and this release reads %d", ErrDamaged, format, Format)
	case got == kindPlaceholder:
		return nil, nil
	case got != want:
		return nil, ErrDamaged
	}
	return &coder{buf: raw[headerLen:end], reading: true}, nil
}

// A coder reads or writes fields. Each record lists its fields once, for both directions. Reading ignores what follows
// the last field, which leaves room for more.
type coder struct {
	buf     []byte
	reading bool
	short   bool // the bytes ended before the fields did
}

// more reports whether fields that a record may end without follow: if it is being written, whether they are wanted.
func (c *coder) more(wanted bool) bool {
	if c.reading {
		return len(c.buf) > 0
	}
	return wanted
}

func number[N ~int | ~int64 | ~uint64](c *coder, n *N) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, uint64(*n))
		return
	}
	v, size := binary.Uvarint(c.buf)
	if size <= 0 {
		c.short = true
		return
	}
	*n, c.buf = N(v), c.buf[size:]
}

func flag(c *coder, b *bool) {
	n := 0
	if *b {
		n = 1
	}
	if number(c, &n); c.reading {
		*b = n != 0
	}
}

// length codes how many bytes or elements follow. Each takes a byte at least, which bounds what a reader allocates.
func length(c *coder, n int) int {
	if number(c, &n); c.reading && (n < 0 || n > len(c.buf)) {
		c.short = true
		return 0
	}
	return n
}

// text codes a string or a byte slice. A slice that is read shares the record's memory.
func text[T ~string | ~[]byte](c *coder, t *T) {
	n := length(c, len(*t))
	switch {
	case !c.reading:
		c.buf = append(c.buf, *t...)
	case n > 0:
		*t, c.buf = T(c.buf[:n:n]), c.buf[n:]
	}
}

// sized makes room for a list that is being read, and returns it so that the caller can code its elements.
func sized[E any](c *coder, list *[]E) []E {
	if n := length(c, len(*list)); c.reading && n > 0 {
		*list = make([]E, n)
	}
	return *list
}
