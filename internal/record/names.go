package record

import (
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
)

// Names spells the keys and the topic of a lone cache, of a group, or of one member of a group.
type Names struct {
	Topic string // where changes are announced
	Head  string // the key of the Head
	Group bool

	// Member is the member's name as it appears in keys. It is empty for a lone cache and for a group as a whole.
	Member string

	prefix, entries string
}

// What follows the prefix says what a key is for.
const (
	entryPart  = "k:"
	tagPart    = "t:"
	sourcePart = "s:"
	memberPart = "c:"
	feedPart   = "f:"
)

// NamesOf returns the names for a lone cache's Name, which is escaped so that no two caches share a key.
func NamesOf(name string) Names { return namesUnder("corral:" + url.QueryEscape(name)) }

// GroupNames returns the names for a group's Name. No escaped name has an @.
func GroupNames(name string) Names {
	n := namesUnder("corral:@group:" + url.QueryEscape(name))
	n.Group = true
	return n
}

func namesUnder(topic string) Names {
	return Names{Topic: topic, Head: topic + ":head", prefix: topic + ":", entries: topic + ":" + entryPart}
}

// OfMember returns the names for a member of the group.
func (n Names) OfMember(name string) Names {
	n.Member = url.QueryEscape(name)
	n.entries = n.prefix + entryPart + n.Member + ":"
	return n
}

// SwitchesKey returns the key of the Switches.
func (n Names) SwitchesKey() string { return n.prefix + "switches" }

// EntryKey returns the key of the Entry for a key's text.
func (n Names) EntryKey(text string) string { return n.entries + text }

// Tag returns the key of a tag's record.
func (n Names) Tag(tag string) string { return n.prefix + tagPart + tag }

// Tags returns the key of each tag's record.
func (n Names) Tags(tags []string) []string {
	keys := make([]string, len(tags))
	for i, tag := range tags {
		keys[i] = n.Tag(tag)
	}
	return keys
}

// LoadTopic returns where the end of a load of an entry's key is announced. Keys share 256 such topics.
func (n Names) LoadTopic(entryKey string) string {
	return n.prefix + "w:" + strconv.Itoa(int(crc32.Checksum([]byte(entryKey), castagnoli)%256))
}

// Marker returns one of the keys that a node may keep a marker under. Those of node 0 are for a server's anchor.
func (n Names) Marker(node uint64, i int) string { return fmt.Sprintf("%sm:%x:%d", n.prefix, node, i) }

// Cleared returns what a Clear of a member goes by, or with "" a Clear of everything. Both are recorded in the Head.
func (n Names) Cleared(member string) string {
	if member == "" {
		return n.Head
	}
	return n.prefix + memberPart + member
}

// MemberOf returns the member that an entry's key belongs to, or that a result of Cleared names; or "".
func (n Names) MemberOf(key string) string {
	if !n.Group || key == n.Head {
		return ""
	}
	member, _, _ := strings.Cut(key[len(n.prefix)+len(entryPart):], ":")
	return member
}

// A SourceName names something that a value depends on by way of its loader's reads: a key of the group, a tag that
// such a key had, or what a feed follows. It is the key of a Tag record, less the group's prefix.
type SourceName string

// Everything stands for the sources of a value that has too many to list. Its record is the Head, which every
// invalidation in the group changes. Release d7a5376 cannot read that as a tag's record, and so takes such a value for
// deleted.
const Everything SourceName = "head"

// SourceOf returns the source that an entry's key stands for.
func (n Names) SourceOf(entryKey string) SourceName {
	return SourceName(sourcePart + entryKey[len(n.prefix)+len(entryPart):])
}

// TagSource returns the source that a tag stands for.
func TagSource(tag string) SourceName { return SourceName(tagPart + tag) }

// Key returns the member and the text of a source that is a key.
func (s SourceName) Key() (member, text string, ok bool) {
	rest, ok := strings.CutPrefix(string(s), sourcePart)
	if !ok {
		return "", "", false
	}
	return strings.Cut(rest, ":")
}

// Tag returns the tag of a source that is one.
func (s SourceName) Tag() (tag string, ok bool) { return strings.CutPrefix(string(s), tagPart) }

// SourceKey returns the key of a source's record.
func (n Names) SourceKey(s SourceName) string { return n.prefix + string(s) }

// EntryKeyOf undoes SourceOf.
func (n Names) EntryKeyOf(s SourceName) string {
	return n.prefix + entryPart + strings.TrimPrefix(string(s), sourcePart)
}

// EntryKeyBehind returns the key of the entry that a source record stands for, and false for any other record.
func (n Names) EntryKeyBehind(recordKey string) (string, bool) {
	if !strings.HasPrefix(recordKey[len(n.prefix):], sourcePart) {
		return "", false
	}
	return n.EntryKeyOf(SourceName(recordKey[len(n.prefix):])), true
}

// Dependencies returns the keys of the records that decide whether v stands: those of its tags, and then those of its
// sources. [Value.StampFor] counts in the same order.
func (n Names) Dependencies(v *Value) []string {
	keys := n.Tags(v.Tags)
	for _, s := range v.Sources {
		keys = append(keys, n.SourceKey(s.Name))
	}
	return keys
}
