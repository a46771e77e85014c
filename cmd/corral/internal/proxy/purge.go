package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/httprules"
)

// methodPurge is what plugins that were written for Varnish send.
const methodPurge = "PURGE"

var errPattern = errors.New("PURGE takes a * or .* at the end alone, and no other regular expression")

func (p *Proxy) purgeHandler(parse func(*http.Request) (purgeRequest, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request, err := parse(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		// A plugin often hangs up without waiting for the answer.
		if err := p.apply(context.WithoutCancel(r.Context()), request); err != nil {
			p.log.Warn("a purge failed", "error", err)
			http.Error(w, "not purged everywhere yet; this instance keeps trying: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		p.log.Info("purged", "urls", forLog(request.urls), "prefixes", forLog(request.prefixes), "tags", request.tags,
			"all", request.all, "soft", request.soft)
		fmt.Fprintln(w, "purged")
	}
}

// forLog returns URLs, which have been checked, as their hosts and paths. The rest may hold secrets.
func forLog(urls []string) []string {
	pages := make([]string, len(urls))
	for i, rawURL := range urls {
		u, _ := httprules.ParseAbsolute(rawURL)
		pages[i] = u.Host + u.EscapedPath()
	}
	return pages
}

type purgeRequest struct {
	urls, prefixes, tags []string
	all, soft            bool
}

// parsePurgeForm reads a POST /purge. It checks the whole of it, so that a bad one purges nothing.
func parsePurgeForm(r *http.Request) (request purgeRequest, err error) {
	if err := r.ParseForm(); err != nil {
		return request, err
	}
	for _, name := range slices.Sorted(maps.Keys(r.Form)) {
		for _, value := range r.Form[name] {
			if err := request.set(name, value); err != nil {
				return request, err
			}
		}
	}
	if len(request.urls)+len(request.prefixes)+len(request.tags) == 0 && !request.all {
		return request, errors.New("say what to purge: url=, prefix=, tag= or all=true")
	}
	return request, nil
}

// parsePurgeTarget reads a PURGE, which is for its own Host, path and query. One that ends in * or .* is for a prefix.
func parsePurgeTarget(r *http.Request) (request purgeRequest, err error) {
	path := httprules.SentPath(r)
	if r.Host == "" || !strings.HasPrefix(path, "/") {
		return request, errors.New("PURGE needs the page's path, and its host in the Host header")
	}
	start, isPrefix := strings.CutSuffix(httprules.JoinQuery(path, r.URL.RawQuery), "*")
	switch {
	case strings.Contains(start, ".*"):
		return request, errPattern
	case !isPrefix:
		err = request.set("url", "http://"+r.Host+start)
		return request, err
	case r.URL.RawQuery == "":
		// A prefix is made of whole segments, so one that ends inside a segment covers its parent.
		path = start[:strings.LastIndexByte(start, '/')+1]
	}
	if request.set("prefix", "http://"+r.Host+path) != nil {
		return request, errPattern
	}
	return request, nil
}

func (request *purgeRequest) set(name, value string) (err error) {
	switch name {
	case "url":
		if _, err := httprules.ParseAbsolute(value); err != nil {
			return errors.New("url must be absolute, as in http://example.com/a")
		}
		request.urls = append(request.urls, value)
	case "prefix":
		if _, _, err := httprules.ParsePrefix(value); err != nil {
			return errors.New("prefix must be absolute, as in http://example.com/a, with no wildcard or query")
		}
		request.prefixes = append(request.prefixes, value)
	case "tag":
		if value == "" {
			return errors.New("tag is empty")
		}
		request.tags = append(request.tags, value)
	case "all":
		request.all, err = strconv.ParseBool(value)
	case "soft":
		request.soft, err = strconv.ParseBool(value)
	default:
		return fmt.Errorf("unknown parameter %q; if it is part of a url, escape the url", name)
	}
	if err != nil {
		return fmt.Errorf("%s must be true or false", name)
	}
	return nil
}

func (p *Proxy) apply(ctx context.Context, request purgeRequest) error {
	c := p.cache
	byURL, byPrefix, byTags, all := c.PurgeURL, c.PurgePrefix, c.PurgeTags, c.PurgeAll
	if request.soft {
		byURL, byPrefix, byTags, all = c.SoftPurgeURL, c.SoftPurgePrefix, c.SoftPurgeTags, c.SoftPurgeAll
	}
	if request.all {
		return all(ctx)
	}
	var errs []error // each is tried, so that each is retried
	for _, u := range request.urls {
		errs = append(errs, byURL(ctx, u))
	}
	for _, u := range request.prefixes {
		errs = append(errs, byPrefix(ctx, u))
	}
	if len(request.tags) > 0 {
		errs = append(errs, byTags(ctx, request.tags...))
	}
	return errors.Join(errs...)
}
