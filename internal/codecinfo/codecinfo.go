// Package codecinfo lets Corral's own codecs tell a cache what the Codec interface does not.
package codecinfo

import "reflect"

// Info describes a codec. That of a user's codec is zero.
type Info struct {
	// Err says why the codec cannot carry its type of value.
	Err error

	// VersionSuffix is added to the default Version, so that nodes with different codecs never read each other's bytes.
	VersionSuffix string

	// WithJSON is set if values go through CBOR. It is the same corral.Codec with JSON in that place, which reads what
	// was stored while JSON was the default.
	WithJSON any

	// IsDecodedByOthers tells the types that the codec does not make field by field. If it is nil, any type may be one.
	IsDecodedByOthers func(reflect.Type) bool

	// Huge says that values of some megabytes are to be expected among small ones.
	Huge bool

	// Size returns the length that data had before compression. It is nil for a codec that does not compress.
	Size func(data []byte) int
}

// Of returns what a codec says of itself.
func Of(codec any) Info {
	if c, ok := codec.(interface{ CodecInfo() Info }); ok {
		return c.CodecInfo()
	}
	return Info{}
}
