package redisstore

// SignalMoved tells the subscriber of a failover, as a call does. It is for use while a watcher hears, which is when
// the hub is locked.
func (s *Store) SignalMoved() { signal(s.hub.subscriber.moved) }
