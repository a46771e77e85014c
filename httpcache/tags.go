package httpcache

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/corral/corral/internal/httprules"
)

// Every purge is one of tags. Besides the origin's own, a response has these, which ignore its scheme and variant:
//
//	//                     everything
//	//example.com/a/b?c    its URL
//	//*example.com/a/      each prefix of its path
const (
	everyTag  = "//"
	prefixTag = "//*"
)

// pageTag is the tag of a URL that has no query. It takes all spellings of the host for one, as FoldQuery does for a
// query, since purging too much is harmless.
func pageTag(host, path string) string {
	return "//" + httprules.FoldHost(host) + "/" + strings.TrimPrefix(path, "/")
}

func prefixTags(host string, prefixes []string) []string {
	tags := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		tags[i] = prefixTag + httprules.FoldHost(host) + prefix
	}
	return tags
}

// keyTags lists the tags that every response under a key has. They come from the key so that the engine can know them
// before a load: every unsafe request invalidates a tag, and would otherwise spoil loads of other URLs.
func keyTags(key cacheKey) []string {
	hosts, path, query := parseKey(key)
	tags := []string{everyTag}
	for _, host := range hosts {
		tags = append(tags, joinQuery(pageTag(host, path), httprules.FoldQuery(query)))
		tags = append(tags, prefixTags(host, httprules.PathPrefixes(path))...)
	}
	return distinct(tags)
}

// responseTags lists all the tags of a response under a key.
func responseTags(key cacheKey, h http.Header) []string {
	tags := keyTags(key)
	for _, line := range h["Surrogate-Key"] {
		tags = append(tags, strings.Fields(line)...)
	}
	return distinct(slices.AppendSeq(tags, httprules.Members(h["Cache-Tag"])))
}

// purgeTags lists the tags that reach some URLs, also on an instance whose rules drop none of their parameters. A
// stored response may be tagged with its query only as that was sent, so each query is there in that spelling too.
func (rs *rules) purgeTags(hosts []string, urls ...*url.URL) (tags []string) {
	for _, u := range urls {
		kept := httprules.DropParameters(u.RawQuery, rs.dropQuery)
		for _, host := range hosts {
			page := pageTag(host, u.Path)
			for _, query := range []string{kept, u.RawQuery} {
				tags = append(tags, joinQuery(page, httprules.FoldQuery(query)), joinQuery(page, query))
			}
		}
	}
	return distinct(tags)
}

func distinct(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
