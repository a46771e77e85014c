package httpformat

import (
	"bytes"
	"encoding/gob"
	"net/http"
	"time"

	"github.com/corral/corral/internal/httprules"
)

// Version is the Version of a cache's values. It changes only if Response gains a meaning that an earlier release would
// get wrong.
const Version = "http1"

// A Response is what a key holds. Unless its terms say Shareable it is a marker, which sends each request to the origin
// without waiting for any other. Its fields' names are stored.
type Response struct {
	Terms   httprules.Terms
	Variant httprules.Variant
	Tags    []string

	Status int
	Header http.Header
	Body   []byte

	// A stored response may lack the rest, so each field must be right at its zero value.

	Added, Removed []string // with Header, an httprules.Edit
	LengthAdded    bool     // Content-Length is the cache's
	Pattern        string   // that a router put in the request
	Loaded         time.Time
	Reliance       Reliance
	HandlerTags    []string          // those of Tags that are from corral.Tag
	HasSources     bool              // its handler read values of the group
	Offered        httprules.Codings // by its load, and so a part of Variant

	Void     bool    // of a marker: it says nothing of the URL, and is not kept
	Overdue  bool    // of a void marker: the origin had not answered when the load's time was up
	ForParts bool    // of a marker: it comes from a HEAD or a Range, and says nothing of a plain GET
	Sharing  Sharing // of a marker under CookiePrefix
}

// Sharing says whether requests with a cookie are to have a URL loaded for them without it. The numbers are stored.
type Sharing uint8

const (
	// NotPublic is a URL of which no response has said public.
	NotPublic Sharing = iota
	// SaidPublic is one that is worth such a load.
	SaidPublic
	// LoadUnsuitable is one for which such a load has just been in vain.
	LoadUnsuitable
)

// Reliance is what a response owed to the rules when it was stored, besides the source of its lifetime. Its fields'
// names are stored.
type Reliance struct {
	KnownCredentials  bool     // its request was checked for the credentials that count by default
	CredentialHeaders []string // its request was checked for these
	Exempted          []string // its request had these, which are credentials by default
	DroppedCookies    []string // its request lost these
	StrippedCookies   bool     // its request lost Cookie, or it lost Set-Cookie
}

// MayBeForACookie reports whether the response is a copy of one that may have been made for a request with a cookie.
// Releases that did not set KnownCredentials made such copies, and only a copy's Age has a fraction of a second.
func (r *Response) MayBeForACookie() bool {
	return !r.Reliance.KnownCredentials && r.Terms.Age%time.Second != 0
}

// Marshal uses gob because header values are bytes, which JSON would turn into UTF-8.
func (r *Response) Marshal() ([]byte, error) {
	var buf bytes.Buffer
	err := gob.NewEncoder(&buf).Encode(r)
	return buf.Bytes(), err
}

// Unmarshal reads what [Response.Marshal] wrote, in any release.
func Unmarshal(data []byte) (Response, error) {
	var r Response
	err := gob.NewDecoder(bytes.NewReader(data)).Decode(&r)
	return r, err
}
