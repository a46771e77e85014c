package corral

import (
	"reflect"

	"github.com/corral/corral/internal/cbor"
	"github.com/corral/corral/internal/codecinfo"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/record"
	"github.com/corral/corral/internal/shape"
)

// storedVersion returns what a cache's values are known by in the store, given Options.Version and the codec.
// docs/format.md describes it.
//
// It starts from a base, which is Options.Version or else says what the value's exported fields are, and adds what the
// base leaves unsaid. Release d7a5376 stored values under the base alone, so they are read too if they are whole.
func storedVersion(key, value reflect.Type, option string, codec codecinfo.Info) record.Version {
	base := option
	hasBase := true
	if option == "" {
		base, hasBase = shape.Of(value)
		base += codec.VersionSuffix
	}

	name := base
	baseIsWhole := hasBase
	switch fields := cbor.For(value); {
	case codec.WithJSON != nil:
		name += "+cbor." + fields.Fingerprint()
		baseIsWhole = hasBase && fields.FitsJSON()
	case option == "" && fields.HasStructs():
		name += "+fields." + fields.Fingerprint()
		baseIsWhole = hasBase && (fields.FitsJSON() || !fields.HasOpaqueMessages())
	}
	if layout := keytext.Layout(key); layout != "" {
		name += "+key." + layout
	}

	if name == base || !baseIsWhole {
		return record.Version{Name: name}
	}
	return record.Version{Name: name, Earlier: base}
}
