package redisstore

import (
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

var errBadReply = errors.New("redisstore: the server's reply has the wrong shape")

// answered reports that err is a server's reply, not a failure to get one.
func answered(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// An errorKind says what an error means for the store.
type errorKind uint8

const (
	noError     errorKind = iota
	unavailable           // no answer, or none that can be used for now; another try may succeed
	noWrites              // a working server takes no writes for now
	noReplicas            // a primary has lost its replicas, and one of them may have taken its place
	notAllowed            // the server or the user lacks the command
	tooLarge              // the request is over a service's limit
	unknown               // any other answer; a write may have been made
)

// wordings are looked for anywhere in an error, in this order: Redis 6 puts the place in the script first, as in
// "@user_script: 22: -OOM command not allowed".
var wordings = []struct {
	kind  errorKind
	texts []string
}{
	{notAllowed, []string{
		"NOPERM ",
		"The user executing the script", // Redis 6 and 7.0
		"ACL failure in script",         // later servers
		"unknown command",               // renamed or switched off
		"Unknown Redis command",         // the same inside a script
		"Unknown command",               // in Valkey's words
		"unsupported command",           // Envoy
	}},
	{noReplicas, []string{"NOREPLICAS "}}, // under min-replicas-to-write
	{noWrites, []string{
		"OOM ",                       // full
		"MISCONF ",                   // cannot save to disk
		"Out of memory",              // Dragonfly
		"DB capacity quota exceeded", // Upstash
	}},
	{tooLarge, []string{"max request size exceeded", "max single record size exceeded"}}, // Upstash
	{unavailable, []string{
		"READONLY ", "LOADING ", "MASTERDOWN ", "BUSY ", "CLUSTERDOWN ", "TRYAGAIN ", "MOVED ", "ASK ",
		"REDIRECT ", "NOAUTH ", "WRONGPASS ", "max number of clients",
		"upstream failure", "no upstream host", // Envoy
		"limit exceeded", "max concurrent connections exceeded", // Upstash's quotas
	}},
}

func kindOf(err error) errorKind {
	if err == nil {
		return noError
	}
	if !answered(err) {
		return unavailable
	}
	message := err.Error()
	for _, w := range wordings {
		if slices.ContainsFunc(w.texts, func(text string) bool { return strings.Contains(message, text) }) {
			return w.kind
		}
	}
	return unknown
}

// explain adds the likely cause to an error that comes of a set-up which the store does not support.
func explain(err error) error {
	var cause string
	switch _, moved := redis.IsMovedError(err); {
	case moved:
		cause = "the server is one of several in a Cluster, which needs a Cluster client"
	case redis.IsReadOnlyError(err):
		cause = "the address leads to a replica, and a cache needs the primary"
	case kindOf(err) == noReplicas:
		cause = "the server has too few replicas, so it may no longer be the primary"
	case kindOf(err) == notAllowed:
		cause = "the server, or this user, lacks a command or a key that a cache needs"
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		cause = "the server hung up (if it always does, it wants TLS, or is a proxy that refuses HELLO, such as twemproxy)"
	case strings.Contains(err.Error(), "redis: can't parse"):
		cause = "the server does not speak Redis's protocol"
	default:
		return err
	}
	return &setupError{cause, err}
}

type setupError struct {
	cause string
	err   error
}

func (e *setupError) Unwrap() error { return e.err }

func (e *setupError) Error() string {
	// A server quotes the arguments of a command that it does not know, and those of AUTH are a password.
	reply, _, _ := strings.Cut(e.err.Error(), ", with args beginning with")
	return "redisstore: " + e.cause + ": " + reply
}
