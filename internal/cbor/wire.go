package cbor

import (
	"encoding/binary"
	"math"
	"unicode/utf8"
)

// The top three bits of an item's first byte.
const (
	majorUint byte = iota << 5
	majorNegative
	majorBytes
	majorText
	majorArray
	majorMap
)

// Whole first bytes.
const (
	byteFalse     = 0xf4
	byteTrue      = 0xf5
	byteNull      = 0xf6
	byteUndefined = 0xf7
	byteFloat32   = 0xfa
	byteFloat64   = 0xfb
)

// appendHead appends the start of an item: its major type, and its number or length.
func appendHead(buf []byte, major byte, n uint64) []byte {
	switch {
	case n < 24:
		return append(buf, major|byte(n))
	case n <= math.MaxUint8:
		return append(buf, major|24, byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(buf, major|25), uint16(n))
	case n <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(buf, major|26), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(buf, major|27), n)
}

func appendLength(buf []byte, major byte, n int) []byte { return appendHead(buf, major, uint64(n)) }

func appendInt(buf []byte, n int64) []byte {
	if n < 0 {
		return appendHead(buf, majorNegative, uint64(^n))
	}
	return appendHead(buf, majorUint, uint64(n))
}

func appendBool(buf []byte, b bool) []byte {
	if b {
		return append(buf, byteTrue)
	}
	return append(buf, byteFalse)
}

func appendFloat32(buf []byte, f float32) []byte {
	return binary.BigEndian.AppendUint32(append(buf, byteFloat32), math.Float32bits(f))
}

func appendFloat64(buf []byte, f float64) []byte {
	return binary.BigEndian.AppendUint64(append(buf, byteFloat64), math.Float64bits(f))
}

// appendString appends s as text, or as bytes if it is not UTF-8.
func appendString(buf []byte, s string) []byte {
	major := majorText
	if !utf8.ValidString(s) {
		major = majorBytes
	}
	return append(appendLength(buf, major, len(s)), s...)
}

func appendBytes(buf, data []byte) []byte {
	return append(appendLength(buf, majorBytes, len(data)), data...)
}

// A reader takes items from the front of buf. Once it has failed it has no more bytes, and returns zeros.
type reader struct {
	buf    []byte
	failed *problem
}

func (r *reader) fail(why string) {
	if r.failed == nil {
		r.failed = &problem{why: why}
	}
	r.buf = nil
}

// require fails the reader unless ok. It reports whether the reader may go on.
func (r *reader) require(ok bool) bool {
	if !ok {
		r.fail("the bytes are damaged, or are those of another type")
	}
	return r.failed == nil
}

func (r *reader) take(n uint64) []byte {
	if !r.require(n <= uint64(len(r.buf))) {
		return nil
	}
	taken := r.buf[:n]
	r.buf = r.buf[n:]
	return taken
}

// nextIs reports whether the next item has that major type.
func (r *reader) nextIs(major byte) bool { return len(r.buf) > 0 && r.buf[0]&0xe0 == major }

// skip takes the next byte if it is b.
func (r *reader) skip(b byte) bool {
	if len(r.buf) == 0 || r.buf[0] != b {
		return false
	}
	r.buf = r.buf[1:]
	return true
}

// skipAll takes the next bytes if they are s.
func (r *reader) skipAll(s string) bool {
	if len(r.buf) < len(s) || string(r.buf[:len(s)]) != s {
		return false
	}
	r.buf = r.buf[len(s):]
	return true
}

// head returns the number or the length of the next item, which must have that major type.
func (r *reader) head(major byte) uint64 {
	if !r.require(r.nextIs(major)) {
		return 0
	}
	small := r.buf[0] & 0x1f
	r.buf = r.buf[1:]
	if small < 24 {
		return uint64(small)
	}
	r.require(small <= 27)
	return r.bigEndian(1 << (small - 24))
}

func (r *reader) bigEndian(length uint64) uint64 {
	var n uint64
	for _, b := range r.take(length) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *reader) int() int64 {
	if r.nextIs(majorNegative) {
		n := r.head(majorNegative)
		r.require(n <= math.MaxInt64)
		return ^int64(n)
	}
	n := r.head(majorUint)
	r.require(n <= math.MaxInt64)
	return int64(n)
}

func (r *reader) bool() bool {
	if r.skip(byteTrue) {
		return true
	}
	r.require(r.skip(byteFalse))
	return false
}

func (r *reader) float32() float32 {
	r.require(r.skip(byteFloat32))
	return math.Float32frombits(uint32(r.bigEndian(4)))
}

func (r *reader) float64() float64 {
	r.require(r.skip(byteFloat64))
	return math.Float64frombits(r.bigEndian(8))
}

// bytes returns the content of the next item, which is text or bytes. It shares the reader's memory.
func (r *reader) bytes() []byte {
	if r.nextIs(majorText) {
		return r.take(r.head(majorText))
	}
	return r.take(r.head(majorBytes))
}
