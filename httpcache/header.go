package httpcache

import (
	"iter"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"time"
)

// members yields the trimmed, non-empty members of a comma-separated field. A comma in quotes separates nothing.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for line != "" {
				var member string
				member, line = cutMember(line)
				if member != "" && !yield(member) {
					return
				}
			}
		}
	}
}

func cutMember(line string) (member, rest string) {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == ',' && !quoted:
			return textproto.TrimString(line[:i]), line[i+1:]
		}
	}
	if quoted { // a quote that never closes must not hide a "private" behind it
		line, rest, _ = strings.Cut(line, ",")
	}
	return textproto.TrimString(line), rest
}

func hasMember(lines []string, want string) bool {
	for member := range members(lines) {
		if strings.EqualFold(member, want) {
			return true
		}
	}
	return false
}

// dateLayouts are the forms of RFC 9110, section 5.6.7.
var dateLayouts = []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC, "Mon Jan 02 15:04:05 2006"}

// parseDate reads a field that must hold one date, in any letter case, and returns the zero time for anything else.
// It is stricter than http.ParseTime, because a malformed Expires means "expired".
func parseDate(lines []string) time.Time {
	if len(lines) != 1 {
		return time.Time{}
	}
	text := strings.ToUpper(lines[0])
	_, given, _ := strings.Cut(text, " ") // the weekday adds nothing, and may be wrong
	for _, layout := range dateLayouts {
		t, err := time.Parse(layout, text)
		if _, exact, _ := strings.Cut(t.Format(layout), " "); err == nil && strings.EqualFold(exact, given) {
			return t
		}
	}
	return time.Time{}
}

// canonical returns a deep copy of h in which a name that a handler wrote straight into the map, such as
// "set-cookie", is spelled as the cache looks for it.
func canonical(h http.Header) http.Header {
	out := make(http.Header, len(h))
	for name, values := range h {
		name = http.CanonicalHeaderKey(name)
		out[name] = append(out[name], values...)
	}
	return out
}

// removeHopByHop removes the fields that belong to one connection or one proxy (RFC 9111, section 3.1).
func removeHopByHop(h http.Header) {
	for name := range members(h["Connection"]) {
		h.Del(name)
	}
	for _, name := range []string{
		"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
		"Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
	} {
		delete(h, name)
	}
}

// put sets a field of a client's response. What middleware outside the cache has put in a list is kept.
func put(h http.Header, name string, values []string) {
	switch name {
	case "Vary", "Set-Cookie", "Link", "Server-Timing":
		if earlier := h[name]; len(earlier) > 0 {
			values = slices.Concat(earlier, values)
		}
	}
	h[name] = slices.Clip(values) // they share an array with the next field's
}
