package httprules

import (
	"iter"
	"net/http"
	"slices"
	"strings"
)

// A CookieFilter removes the cookies in Drop and, if Keep has any names, all that are not in Keep.
type CookieFilter struct {
	Drop, Keep Names
}

// Apply filters the lines of a Cookie header. If it removes nothing, it returns them as they are. Otherwise it returns
// one new line, with the order and spelling of the cookies that are left, or nil if none is.
func (f CookieFilter) Apply(lines []string) (kept []string, changed bool) {
	if len(f.Drop)+len(f.Keep) == 0 {
		return lines, false
	}
	left := make([]string, 0, 8)
	for _, line := range lines {
		for cookie := range strings.SplitSeq(line, ";") {
			cookie = strings.TrimSpace(cookie)
			name, _, _ := strings.Cut(cookie, "=")
			switch {
			case cookie == "":
			case f.Keeps(strings.TrimSpace(name)):
				left = append(left, cookie)
			default:
				changed = true
			}
		}
	}
	switch {
	case len(left) == 0:
		return nil, len(lines) > 0
	case changed:
		return []string{strings.Join(left, "; ")}, true
	}
	return lines, false
}

// Keeps reports whether a cookie of this name passes the filter.
func (f CookieFilter) Keeps(name string) bool {
	return (len(f.Keep) == 0 || f.Keep.Match(name)) && !f.Drop.Match(name)
}

// Dropped lists the names of the cookies that Apply removes.
func (f CookieFilter) Dropped(lines []string) []string {
	return slices.DeleteFunc(slices.Collect(cookieNames(lines)), f.Keeps)
}

// HasCookie reports whether the lines of a Cookie header have a cookie of one of the names.
func HasCookie(lines []string, names Names) bool {
	if len(names) == 0 {
		return false
	}
	for name := range cookieNames(lines) {
		if names.Match(name) {
			return true
		}
	}
	return false
}

func cookieNames(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for cookie := range strings.SplitSeq(line, ";") {
				name, _, _ := strings.Cut(cookie, "=")
				name = strings.TrimSpace(name)
				if name != "" && !yield(name) {
					return
				}
			}
		}
	}
}

func setsCookie(h http.Header) bool { return len(h["Set-Cookie"])+len(h["Set-Cookie2"]) > 0 }

// RemoveSetCookie reports whether a response set any cookie. If not it only reads h, as others may be doing.
func RemoveSetCookie(h http.Header) bool {
	if !setsCookie(h) {
		return false
	}
	delete(h, "Set-Cookie")
	delete(h, "Set-Cookie2")
	return true
}
