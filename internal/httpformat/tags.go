package httpformat

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/corral/corral/internal/httprules"
)

// Every purge is one of tags. Besides the origin's own, a response has these, which ignore its scheme, its variant and
// its partition:
//
//	//                     everything
//	//example.com/a/b?c    its URL
//	//*example.com/a/      each prefix of its path
const (
	EveryTag  = "//"
	prefixTag = "//*"
)

// pageTag is the tag of a URL that has no query. It takes all spellings of the host for one, as FoldQuery does for a
// query, since purging too much is harmless.
func pageTag(host, path string) string {
	return "//" + httprules.FoldHost(host) + "/" + strings.TrimPrefix(path, "/")
}

// PrefixTags lists the tags of some prefixes of paths on one host.
func PrefixTags(host string, prefixes []string) []string {
	tags := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		tags[i] = prefixTag + httprules.FoldHost(host) + prefix
	}
	return tags
}

// Tags lists the tags that every response under a key has. They come from the key so that the engine can know them
// before a load: every unsafe request invalidates a tag, and would otherwise spoil loads of other URLs.
func (k Key) Tags() []string {
	hosts, path, query := k.parse()
	tags := []string{EveryTag}
	for _, host := range hosts {
		tags = append(tags, httprules.JoinQuery(pageTag(host, path), httprules.FoldQuery(query)))
		tags = append(tags, PrefixTags(host, httprules.PathPrefixes(path))...)
	}
	return Distinct(tags)
}

// ResponseTags lists all the tags of a response under a key.
func ResponseTags(key Key, h http.Header) []string {
	tags := key.Tags()
	for _, line := range h["Surrogate-Key"] {
		tags = append(tags, strings.Fields(line)...)
	}
	return Distinct(slices.AppendSeq(tags, httprules.Members(h["Cache-Tag"])))
}

// URLTags lists the tags that reach some URLs, on instances that drop the named parameters and on those that do not. A
// stored response may be tagged with its query only as that was sent, so each query is there in that spelling too.
func URLTags(hosts []string, dropped httprules.Names, urls ...*url.URL) (tags []string) {
	for _, u := range urls {
		kept := httprules.DropParameters(u.RawQuery, dropped)
		for _, host := range hosts {
			page := pageTag(host, u.Path)
			for _, query := range []string{kept, u.RawQuery} {
				tags = append(tags, httprules.JoinQuery(page, httprules.FoldQuery(query)), httprules.JoinQuery(page, query))
			}
		}
	}
	return Distinct(tags)
}

// Distinct sorts names, and removes those that repeat.
func Distinct(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
