package main

import (
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A relay stands for a network: it passes TCP on to a server, and holds each request for the time of a round trip.
//
// A testserver.Link waits half of that time in each direction. But an idle Go process sleeps for a millisecond at
// least, so its round trip is never under two, and a slower network would flatter Corral.
type relay struct {
	tb        testing.TB
	addr      string
	server    string
	roundTrip time.Duration
}

func startRelay(tb testing.TB, server string, roundTrip time.Duration) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	r := &relay{tb: tb, addr: listener.Addr().String(), server: server, roundTrip: roundTrip}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { r.serve(client) })
		}
	})
	tb.Cleanup(func() {
		listener.Close()
		running.Wait() // the clients were made later, so they have been closed
	})
	return r
}

// client returns a new go-redis client that uses the relay, with default options.
func (r *relay) client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: r.addr})
	r.tb.Cleanup(func() { client.Close() })
	return client
}

// serve relays one connection, until either end closes.
func (r *relay) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", r.server)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server)
		client.Close()
	}()
	request := make([]byte, 64<<10)
	for {
		n, err := client.Read(request)
		if err != nil {
			return
		}
		time.Sleep(r.roundTrip)
		_, err = server.Write(request[:n])
		if err != nil {
			return
		}
	}
}
