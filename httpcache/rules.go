package httpcache

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/corral/corral/internal/httpformat"
	"github.com/corral/corral/internal/httprules"
)

// rules are the options that apply to each request, and that Reload replaces. They never change.
type rules struct {
	ttl, forceTTL      func(*http.Request) time.Duration // may be nil
	pass, stripCookies func(*http.Request) bool          // may be nil
	partition          func(*http.Request) string        // may be nil
	everywhere         httprules.Policy                  // the part that is the same on every route

	cookies     httprules.CookieFilter
	passCookies httprules.Names
	credentials httprules.CredentialSet
	languages   *httprules.Languages // may be nil
	dropQuery   httprules.Names

	trustForwarded, allowClientNoCache bool
}

func newRules(o Options, maxBodyBytes int64) (*rules, error) {
	rs := &rules{
		ttl: o.TTL, forceTTL: o.ForceTTL, pass: o.Pass, stripCookies: o.StripCookies, partition: o.Partition,
		everywhere: httprules.Policy{
			GuessTTL: o.GuessTTL, StaleFor: o.StaleFor, StaleIfError: o.StaleIfError, MaxBodyBytes: maxBodyBytes,
		},
		trustForwarded: o.TrustForwarded, allowClientNoCache: o.AllowClientNoCache,
	}
	problems := []error{
		checkDuration("StaleFor", o.StaleFor),
		checkDuration("StaleIfError", o.StaleIfError),
		checkDuration("GuessTTL", o.GuessTTL),
	}
	note := func(field string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("in %s, %w", field, err))
		}
	}
	var err error
	rs.dropQuery, err = httprules.ParseNames(o.DropQuery, "")
	note("DropQuery", err)
	rs.cookies.Drop, err = httprules.ParseNames(o.DropCookies, httprules.NotInCookieName)
	note("DropCookies", err)
	rs.cookies.Keep, err = httprules.ParseNames(o.KeepCookies, httprules.NotInCookieName)
	note("KeepCookies", err)
	rs.passCookies, err = httprules.ParseNames(o.PassCookies, httprules.NotInCookieName)
	note("PassCookies", err)
	rs.credentials, err = httprules.ParseCredentials(o.CredentialHeaders)
	note("CredentialHeaders", err)
	if len(o.Languages) > 0 {
		rs.languages, err = httprules.NewLanguages(o.Languages)
		note("Languages", err)
	}
	return rs, errors.Join(problems...)
}

func checkDuration(field string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("%s is negative", field)
	}
	return nil
}

// policyFor returns what the rules say of a request's route.
func (rs *rules) policyFor(r *http.Request) httprules.Policy {
	p := rs.everywhere
	if rs.ttl != nil {
		p.TTL = rs.ttl(r)
	}
	if rs.forceTTL != nil {
		p.ForceTTL = rs.forceTTL(r)
	}
	return p
}

// matches reports whether an entry is the one for r, which is this client's request or a copy: it is of r's variant,
// and this client's rules would have stored it too. One that fails either test is treated as another variant.
func (x *exchange) matches(e *entry, r *http.Request) bool {
	switch {
	case !e.isVariantOf(r.Header):
		return false
	case e.isMarker():
		return true
	case e.Stored.Reliance.StrippedCookies && !x.cookieless:
		return false
	case e.allowedBy.Load() == x.rules:
		return true
	case !x.rules.wouldStore(&e.Stored, r):
		return false
	case !x.rules.everywhere.GivesStale(e.Stored.Terms):
		fresh, _, _ := e.Stored.Terms.Windows()
		return time.Since(e.Stored.Loaded) < fresh
	}
	e.allowedBy.Store(x.rules)
	return true
}

func (rs *rules) wouldStore(s *httpformat.Response, r *http.Request) bool {
	if s.MayBeForACookie() || slices.ContainsFunc(s.Reliance.DroppedCookies, rs.cookies.Keeps) {
		return false
	}
	unchecked := func(name string) bool { return !slices.Contains(s.Reliance.CredentialHeaders, name) }
	mayHaveHadCredentials := slices.ContainsFunc(rs.credentials.Added, unchecked) ||
		slices.ContainsFunc(s.Reliance.Exempted, rs.credentials.Has)
	if mayHaveHadCredentials && !s.Terms.Public {
		return false
	}
	if s.Terms.Source == httprules.FromOrigin {
		return true
	}
	r = r.Clone(r.Context())
	generalize(r) // as the rules saw it then
	return rs.policyFor(r).Gives(s.Terms.Source)
}
