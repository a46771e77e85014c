// Package codecinfo lets Corral's own codecs tell a cache what the Codec interface does not.
package codecinfo

// Info describes a codec. That of a user's codec is zero.
type Info struct {
	// VersionSuffix is added to the default Version, so that nodes with different codecs never read each other's bytes.
	VersionSuffix string

	// JSON says that values go through encoding/json, which can change them without an error.
	JSON bool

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
