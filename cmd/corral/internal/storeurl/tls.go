package storeurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const defaultDialTimeout = 5 * time.Second // as in go-redis, which leaves the dial of a subscription to the dialer

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// verifyingDialer returns a dialer that verifies each server by the host that is dialled, where go-redis would verify
// them all by the URL's first host. seeds are the URL's addresses. With nothing to verify it returns nil, and so
// go-redis dials.
func verifyingDialer(base *tls.Config, seeds []string, timeout time.Duration) dialFunc {
	if base == nil || base.InsecureSkipVerify {
		return nil
	}
	seeds = slices.Clone(seeds) // go-redis may reorder its own
	timeout = cmp.Or(timeout, defaultDialTimeout)
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		options := &redis.Options{DialTimeout: timeout, TLSConfig: configFor(addr, base, seeds)}
		return redis.NewDialer(options)(ctx, network, addr)
	}
}

func configFor(addr string, base *tls.Config, seeds []string) *tls.Config {
	config := base.Clone()
	host := hostOf(addr)
	announcedByIP := net.ParseIP(host) != nil && !slices.Contains(seeds, addr)
	ownHostOnly := base.ServerName == "" // go-redis's tls_verify_node_host
	if !announcedByIP || ownHostOnly {
		config.ServerName = host
		return config
	}

	// A managed service often announces addresses that its certificate lacks. ServerName stays the URL's first host,
	// since the service may choose its certificate by that.
	hosts := []string{host}
	for _, seed := range seeds {
		hosts = append(hosts, hostOf(seed))
	}
	config.InsecureSkipVerify = true // crypto/tls takes only one name, so VerifyConnection does all of its check
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return verifyForAny(hosts, state.PeerCertificates, base.RootCAs)
	}
	return config
}

// verifyForAny checks that the chain is trusted, and is for one of hosts.
func verifyForAny(hosts []string, chain []*x509.Certificate, roots *x509.CertPool) error {
	leaf := chain[0] // crypto/tls has refused an empty chain
	options := x509.VerifyOptions{DNSName: hosts[0], Roots: roots, Intermediates: x509.NewCertPool()}
	for _, host := range hosts {
		if leaf.VerifyHostname(host) == nil {
			options.DNSName = host
			break
		}
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := leaf.Verify(options)
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// hostOf returns addr without its port. The dial of an address that is malformed fails before TLS begins.
func hostOf(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	return host
}
