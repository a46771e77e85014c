package engine

// A Handle lets Corral's other packages reach the Node of a corral.Cache, which embeds one. It has no exported method,
// so it adds nothing to the API.
type Handle struct{ target *Node }

// HandleOf returns a node's handle.
func HandleOf(n *Node) Handle { return Handle{n} }

func (h Handle) engineNode() *Node { return h.target }

// NodeOf returns the node of a corral.Cache.
func NodeOf(cache interface{ engineNode() *Node }) *Node { return cache.engineNode() }
