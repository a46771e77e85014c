package engine

// A Handle lets Corral's other packages reach the Node of a corral.Cache, which embeds one. It has no exported method,
// so it adds nothing to the API.
type Handle struct{ target *Node }

// HandleOf returns a node's handle.
func HandleOf(n *Node) Handle { return Handle{n} }

func (h Handle) engineNode() *Node { return h.target }

// A GroupHandle is a [Handle] for a corral.Group.
type GroupHandle struct{ target *Group }

// Handle returns the group's handle.
func (g *Group) Handle() GroupHandle { return GroupHandle{g} }

func (h GroupHandle) engineGroup() *Group { return h.target }

// GroupOf returns what the members of a corral.Group share.
func GroupOf(group interface{ engineGroup() *Group }) *Group { return group.engineGroup() }

// NodeOf returns the node of a corral.Cache.
func NodeOf(cache interface{ engineNode() *Node }) *Node { return cache.engineNode() }
