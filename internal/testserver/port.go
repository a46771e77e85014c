package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// The ports lie below those that kernels hand to outgoing connections, and so do the Cluster bus ports, which are
// 10,000 higher.
const firstPort, ports = 12000, 10000

// FreeAddr returns a loopback address on which nothing listens, and which no other test, in any process, is given
// until this one ends.
func FreeAddr(tb testing.TB) string {
	tb.Helper()
	var err error
	for range 100 {
		addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(ports)))
		// Holding the UDP port of the same number is the reservation: it leaves the TCP port free, and ends with
		// the process.
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		if err = tryListen(addr); err != nil {
			reservation.Close()
			continue
		}
		tb.Cleanup(func() { reservation.Close() })
		return addr
	}
	tb.Fatalf("no free port: %v", err)
	return ""
}

func tryListen(addr string) error {
	defer holdForks()()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
