package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/corral/corral/internal/httprules"
)

// A byteSize is a flag like 64MiB.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size like 64MiB", text)
	}
	*s = byteSize(n)
	return nil
}

// fleetLoads is a number of loads, autoLoads, or 0 for no cap.
type fleetLoads int

const autoLoads fleetLoads = -1

func (l *fleetLoads) UnmarshalText(text []byte) error {
	switch n, err := strconv.Atoi(string(text)); {
	case strings.EqualFold(string(text), "auto"):
		*l = autoLoads
	case err == nil && n > 0:
		*l = fleetLoads(n)
	default:
		return fmt.Errorf("%q is neither a positive number nor auto", text)
	}
	return nil
}

// These are checked one by one as they are read, so that an error can name a line. A space after a comma is let pass.
type (
	cookieName     string
	credentialName string
	fieldName      string
	parameterName  string
	languageTag    string
)

func (n *cookieName) UnmarshalText(text []byte) error {
	*n = cookieName(strings.TrimSpace(string(text)))
	_, err := httprules.ParseName(string(*n), httprules.NotInCookieName)
	return err
}

func (n *credentialName) UnmarshalText(text []byte) error {
	*n = credentialName(strings.TrimSpace(string(text)))
	_, err := httprules.ParseCredentials([]string{string(*n)})
	return err
}

// UnmarshalText takes an empty text for no field, so that a variable can undo the file's setting.
func (n *fieldName) UnmarshalText(text []byte) error {
	*n = fieldName(strings.TrimSpace(string(text)))
	if strings.ContainsAny(string(*n), httprules.NotInFieldName+"*!") {
		return errors.New("expected the name of one header, like X-Tenant")
	}
	return nil
}

func (n *parameterName) UnmarshalText(text []byte) error {
	*n = parameterName(strings.TrimSpace(string(text)))
	_, err := httprules.ParseName(string(*n), "")
	return err
}

func (t *languageTag) UnmarshalText(text []byte) error {
	*t = languageTag(strings.TrimSpace(string(text)))
	_, err := httprules.NewLanguages([]string{string(*t)})
	return err
}

func texts[T ~string](values []T) []string {
	out := make([]string, len(values))
	for i, value := range values {
		out[i] = string(value)
	}
	return out
}
