package storeurl

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const examineWithin = 2 * time.Second // for each question to a host, once the check has failed

// misconfiguration returns the reason why a store that failed its check will not work however long one waits. It
// returns nil for a store that is down.
func misconfiguration(ctx context.Context, addr address, failure error) error {
	reply, answered := errors.AsType[redis.Error](failure)
	if answered && !isOutage(reply) {
		return explain(failure)
	}

	// The failure alone does not tell. It may be that of one dead host among several. And a server that differs from
	// the URL about TLS stays silent or hangs up, as one that is down does.
	causes := make([]error, len(addr.hosts))
	var examining sync.WaitGroup
	for i, host := range addr.hosts {
		examining.Go(func() { causes[i] = examine(ctx, addr, host) })
	}
	examining.Wait()

	// Of a primary or a shard that the URL does not name, only the failure is known.
	return cmp.Or(cmp.Or(causes...), handshakeFault(failure))
}

// outageReplies begin the errors of a Redis, or of Envoy in front of one, that may soon serve again.
var outageReplies = []string{
	"LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "NOREPLICAS", "max number of clients",
	"no upstream host", "upstream failure",
}

func isOutage(reply redis.Error) bool {
	return slices.ContainsFunc(outageReplies, func(prefix string) bool { return redis.HasErrorPrefix(reply, prefix) })
}

// handshakeFault explains an error that shows a server to have answered, but not as a Redis client can accept. It
// returns nil for any other. It quotes no reply, which could hold the password that was sent.
func handshakeFault(err error) error {
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err == nil:
		return nil
	case isUnverified:
		return fmt.Errorf("a server's certificate is refused (%w): "+
			"use a host that it names, and put a private authority's certificate in SSL_CERT_FILE", unverified.Err)
	case redis.IsAuthError(err):
		return explain(err)
	case isTLSRefusal(err):
		return errors.New("a server " + string(refusesTLS) + ": " + allowNoCertificate)
	case notTLS:
		return errors.New("a server does not answer in TLS: check which ports are announced")
	case strings.Contains(err.Error(), "redis: can't parse"): // go-redis has no type for it
		return errors.New("a server does not answer as Redis does: check which ports are announced")
	}
	return nil
}

// isTLSRefusal reports that the server sent an alert, and not the one for a fault of its own, which may pass.
func isTLSRefusal(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "remote error" && failed.Err.Error() != "tls: internal error"
}

// An answer is what a host does when it is greeted, in the words of an error.
type answer string

const (
	noAnswer         answer = ""
	asRedis          answer = "answers as Redis does"
	asMemcached      answer = "answers as Memcached does"
	asLoginMemcached answer = "is a Memcached that wants a login"
	asHTTP           answer = "answers in HTTP"
	asOther          answer = "answers in an unknown protocol"
	refusesTLS       answer = "refuses the TLS handshake"
)

const allowNoCertificate = "let it take TLS 1.2 or later with no client certificate (tls-auth-clients no)"

// examine returns how one of the URL's hosts differs from what the URL says, or nil if it does not or is down.
func examine(ctx context.Context, addr address, host string) error {
	wantTLS := addr.url.Scheme == "rediss"
	otherWay := make(chan answer, 1)
	go func() { otherWay <- greet(ctx, host, !wantTLS) }()
	got := greet(ctx, host, wantTLS)
	gotTLS := wantTLS
	if got == noAnswer {
		got = <-otherWay
		gotTLS = !wantTLS
	}

	switch {
	case got == noAnswer:
		return nil
	case got == asMemcached && addr.kind == memcached && !gotTLS:
		return nil
	case got == asRedis && addr.kind != memcached && gotTLS == wantTLS:
		return handshakeFault(logIn(ctx, addr, host))
	}
	how := ""
	if gotTLS && !wantTLS {
		how = ", and wants TLS"
	}
	if wantTLS && !gotTLS {
		how = ", without TLS"
	}
	return fmt.Errorf("%s %s%s: %s", host, got, how, remedy(addr.kind, got, gotTLS))
}

// remedy says what to do about a host that gave this answer to a URL of this kind.
func remedy(k kind, got answer, gotTLS bool) string {
	suffix := map[kind]string{cluster: "+cluster", sentinel: "+sentinel"}[k]
	switch {
	case got == asRedis && gotTLS:
		return "use rediss" + suffix + "://"
	case got == asRedis:
		return "use redis" + suffix + "://"
	case got == asMemcached && !gotTLS:
		return "use memcached://"
	case got == asMemcached, got == asLoginMemcached:
		return "use a Memcached that needs neither TLS nor a login, or a Redis"
	case got == refusesTLS:
		return allowNoCertificate
	}
	return "give the host and port of a Redis or a Memcached"
}

// greet sends a line to which Redis, Memcached and HTTP servers all reply, each in its own way.
func greet(ctx context.Context, host string, useTLS bool) answer {
	ctx, cancel := context.WithTimeout(ctx, examineWithin)
	defer cancel()
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", host)
	if err != nil {
		return noAnswer
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	var stream io.ReadWriter = conn
	if useTLS {
		// Nothing secret is sent, and a server has answered whatever its certificate is.
		stream = tls.Client(conn, &tls.Config{ServerName: hostOf(host), InsecureSkipVerify: true})
	}
	_, _ = io.WriteString(stream, "PING\r\n") // a server that has hung up may have replied first
	line, err := bufio.NewReader(stream).ReadSlice('\n')
	if isTLSRefusal(err) {
		return refusesTLS
	}
	return answerOf(string(line))
}

func answerOf(line string) answer {
	const alertRecord = "\x15" // with which some TLS servers hang up on plain text
	begins := func(prefix string) bool { return strings.HasPrefix(line, prefix) }
	switch {
	case line == "", begins(alertRecord):
		return noAnswer
	case begins("+"), begins("-"):
		return asRedis
	case begins("CLIENT_ERROR unauthenticated"):
		return asLoginMemcached
	case begins("ERROR"), begins("CLIENT_ERROR"), begins("SERVER_ERROR"):
		return asMemcached
	case begins("HTTP/"):
		return asHTTP
	}
	return asOther
}

// logIn connects to one host as the store's client would, with its password and its check of the certificate.
func logIn(ctx context.Context, addr address, host string) error {
	ctx, cancel := context.WithTimeout(ctx, examineWithin)
	defer cancel()
	query := addr.url.Query()
	one := &url.URL{Scheme: addr.url.Scheme, User: addr.url.User, Host: host}
	if addr.kind == sentinel {
		one.User = sentinelUser(query)
	}
	if query.Has("skip_verify") {
		one.RawQuery = url.Values{"skip_verify": query["skip_verify"]}.Encode()
	}
	client, err := newClient(address{kind: single, hosts: []string{host}, url: one})
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Ping(ctx).Err()
}
