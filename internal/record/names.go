package record

import "net/url"

// Names spells the keys and the topic of one cache.
type Names struct {
	Topic string // where changes are announced
	Head  string // the key of the Head

	entries, tags string
}

// NamesOf returns the names for a cache's Name, which is escaped so that no two caches share a key.
func NamesOf(name string) Names {
	topic := "corral:" + url.QueryEscape(name)
	return Names{Topic: topic, Head: topic + ":head", entries: topic + ":k:", tags: topic + ":t:"}
}

// Entry returns the key of the Entry for a key's text.
func (n Names) Entry(text string) string { return n.entries + text }

// Tag returns the key of a tag's record.
func (n Names) Tag(tag string) string { return n.tags + tag }

// Tags returns the key of each tag's record.
func (n Names) Tags(tags []string) []string {
	keys := make([]string, len(tags))
	for i, tag := range tags {
		keys[i] = n.Tag(tag)
	}
	return keys
}
