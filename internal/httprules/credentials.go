package httprules

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Certificate stands for a client certificate wherever the name of a header could.
const Certificate = "certificate"

// A CredentialSet is what says who a client is: the defaults, with an operator's changes.
type CredentialSet struct {
	Added  FieldNames
	exempt FieldNames
}

// ParseCredentials reads a list of names, in which a leading ! exempts one.
func ParseCredentials(names []string) (c CredentialSet, err error) {
	for _, text := range names {
		text, exempt := strings.CutPrefix(text, "!")
		name, err := ParseName(strings.ToLower(text), NotInFieldName)
		switch {
		case err != nil:
			return c, err
		case !exempt:
			c.Added = append(c.Added, name)
		case isStandardCredential(http.CanonicalHeaderKey(name)):
			return c, fmt.Errorf("%s cannot be exempted", text)
		default:
			c.exempt = append(c.exempt, name)
		}
	}
	if slices.ContainsFunc(c.Added, func(name string) bool { return slices.Contains(c.exempt, name) }) {
		return c, errors.New("a name is both added and exempted")
	}
	return c, nil
}

// Has reports whether a field, or [Certificate], says who the client is.
func (c CredentialSet) Has(name string) bool {
	if isStandardCredential(name) {
		return true
	}
	return (isKnownCredential(name) || c.Added.Match(name)) && !c.exempts(name)
}

func (c CredentialSet) exempts(name string) bool {
	return c.exempt.Match(name) || (carriesCertificate(name) && c.exempt.Match(Certificate))
}

// Guessed lists a request's credentials that count only because the cache knows them by default.
func (c CredentialSet) Guessed(r *http.Request) []string {
	return slices.DeleteFunc(knownCredentialsOf(r), func(name string) bool {
		return c.exempts(name) || c.Added.Match(name)
	})
}

// Exempted lists what a request has that would count by default, and does not.
func (c CredentialSet) Exempted(r *http.Request) []string {
	if len(c.exempt) == 0 {
		return nil
	}
	return slices.DeleteFunc(knownCredentialsOf(r), c.Has)
}

// Remove takes every credential off a private copy of a request.
func (c CredentialSet) Remove(r *http.Request) {
	for name := range r.Header {
		if c.Has(name) {
			delete(r.Header, name)
		}
	}
	if hasCertificate(r) && c.Has(Certificate) {
		state := *r.TLS
		state.PeerCertificates = nil
		state.VerifiedChains = nil
		r.TLS = &state
	}
}

func knownCredentialsOf(r *http.Request) (names []string) {
	for name := range r.Header {
		if isKnownCredential(name) {
			names = append(names, name)
		}
	}
	if hasCertificate(r) {
		names = append(names, Certificate)
	}
	return names
}

func hasCertificate(r *http.Request) bool { return r.TLS != nil && len(r.TLS.PeerCertificates) > 0 }

func isStandardCredential(name string) bool {
	switch dashed(name) {
	case "Cookie", "Authorization", "Proxy-Authorization":
		return true
	}
	return false
}

var (
	credentialWords = []string{
		"key", "apikey", "token", "secret", "session", "signature", "auth", "jwt", "user", "username", "tenant",
	}

	// certificateWords name the headers in which a balancer that ends TLS hands on the client's certificate.
	certificateWords = []string{Certificate, "cert", "clientcert"}
)

func isKnownCredential(name string) bool {
	switch name {
	case "User-Agent":
		return false
	case "Accept-Encoding", "Accept-Language", "Connection", "Referer": // only to spare a hit the search
		return false
	}
	return !strings.HasPrefix(name, "Sec-") && (hasWord(name, credentialWords) || carriesCertificate(name))
}

func carriesCertificate(name string) bool { return hasWord(name, certificateWords) }

// hasWord reports whether a name has one of the words between its dashes or underscores, in any letter case.
func hasWord(name string, words []string) bool {
	start := 0
	for end := range len(name) + 1 {
		if end < len(name) && name[end] != '-' && name[end] != '_' {
			continue
		}
		for _, word := range words {
			if len(word) == end-start && strings.EqualFold(name[start:end], word) {
				return true
			}
		}
		start = end + 1
	}
	return false
}

// AmbiguousPartition is the partition of a request that is to pass, because it cannot be told whose it is.
const AmbiguousPartition = "\x00"

// PartitionBy returns a function that gives a request's partition by one of its fields.
func PartitionBy(field string) func(*http.Request) string {
	field = http.CanonicalHeaderKey(field)
	return func(r *http.Request) string {
		var values []string
		for name, lines := range r.Header {
			if dashed(name) == dashed(field) {
				values = append(values, lines...)
			}
		}
		switch {
		case len(values) > 1, HasMember(r.Header["Connection"], field):
			return AmbiguousPartition
		case len(values) == 0, values[0] == "":
			return ""
		case len(r.Header[field]) == 0: // only some origins take an underscore for a dash
			return AmbiguousPartition
		}
		return field + ": " + values[0] // so that a change of field reaches no old partition
	}
}
