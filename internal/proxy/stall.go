package proxy

import (
	"net"
	"slices"
	"time"
)

// stallChunk is how much a client must take within the stall timeout.
const stallChunk = 256 << 10

// A stallListener drops clients that stop reading. The server's WriteTimeout would do so too, but it bounds a whole
// response, and so would also end every long download and event stream.
type stallListener struct {
	net.Listener
	timeout time.Duration
}

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &stallConn{conn, l.timeout}, nil
}

type stallConn struct {
	net.Conn
	timeout time.Duration
}

func (c *stallConn) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, stallChunk) {
		if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// CloseWrite lets the server finish an error response before it hangs up, and a tunnel close one way at a time.
func (c *stallConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
