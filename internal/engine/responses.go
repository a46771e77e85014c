package engine

import "context"

// HoldResponses makes the node an httpcache's. It is called before the node is used, and changes OriginLag:
//
//   - An invalidation by key does not start it. Purges go by tags, and keys are written only to replace markers.
//   - A value that it cuts short is still served in place of a load that fails, as long as it would have been served.
//   - One that it cuts short for ExpireTags alone keeps its StaleFor, or soft purges would make clients wait.
func (n *Node) HoldResponses() { n.responses = true }

// Replaced returns the value that the loader of ctx replaces, or nil. Unlike corral.Previous it also returns a value
// that must not be renewed, and says so. The new value inherits nothing from it.
func Replaced(ctx context.Context) (value Boxed, mayRenew bool) {
	l := attachedLoader(ctx)
	if l == nil || l.replaces == nil {
		return nil, false
	}
	return l.replaces.Value(), l.previous != nil && !l.replaces.Provisional
}
