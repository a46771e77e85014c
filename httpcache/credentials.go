package httpcache

import (
	"fmt"
	"sync"
)

// Clients choose the names of their headers, so both their number and their length are bounded.
const (
	maxLoggedNames = 100
	maxLoggedLen   = 100
)

// loggedNames is the credentials, known by default, that the operator has been told of.
type loggedNames struct {
	mu    sync.Mutex
	names map[string]bool
}

// add reports whether the name is new, and there was room for it.
func (l *loggedNames) add(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.names[name] || len(l.names) == maxLoggedNames {
		return false
	}
	l.names[name] = true
	return true
}

// logGuessedCredentials tells the operator, once for each name, why a request that looks like a guest's has passed.
func (x *exchange) logGuessedCredentials() {
	for _, name := range x.rules.credentials.Guessed(x.sent) {
		name = fmt.Sprintf("%.*s", maxLoggedLen, name)
		if x.cache.logged.add(name) {
			x.cache.logger().WarnContext(x.sent.Context(),
				"httpcache: requests with this credential share only public responses; if it is none, exempt it, "+
					"and if those with one value may share, partition by it",
				"credential", name, "exemption", "!"+name)
		}
	}
}
