package httpcache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/httprules"
)

// The errors of loads are fixed phrases, which reach other nodes through the store. Nodes of earlier releases look for
// the same words, so those must not change.

// originError is a failed load, as the status for those who shared it. They never get the origin's own error page,
// which may be about the client that caused it.
func originError(status int) error {
	return engine.PublicError("origin failed with status " + strconv.Itoa(status))
}

var errTimeout = originError(http.StatusGatewayTimeout)

const (
	// errRefused is a failed load that says nothing of other clients' requests, which go to the origin themselves.
	errRefused = engine.PublicError("origin refused one client")

	// errForPart is in a failure that says nothing of a plain GET.
	errForPart = engine.PublicError("to a HEAD or a Range")
)

// isAboutAnother reports whether a load's failure does not hold for this client's request.
func (x *exchange) isAboutAnother(err error) bool {
	return errors.Is(err, errRefused) || (errors.Is(err, errForPart) && !x.wantsPart())
}

func isOutage(status int) bool { return slices.Contains(httprules.Outages, status) }

// failureOf returns the error, if any, that a response which is not shareable makes of its load. A failure leaves the
// previous response in place and makes the fleet back off; anything else replaces it with a marker.
func (l *load) failureOf(c *call) error {
	if c.err != nil {
		return originError(statusOf(c.err))
	}
	response := l.responseOf(c.status, c.Header)
	// The rest that one tenant or one cookie is asked for is not the origin's.
	response.Credentialed = response.Credentialed || l.x.partition != "" || (l.x.cookied && c.verbatim)
	if wait := httprules.RetryAfter(response); wait > 0 {
		return corral.RetryAfter(originError(http.StatusServiceUnavailable), wait)
	}
	switch {
	case l.refusesOneClient(c.status) && l.previous != nil && l.previous.mayStandIn(time.Now()):
		return errRefused
	case c.status == http.StatusInternalServerError && l.startsWithOwnRequest():
		return fmt.Errorf("%w %w", originError(c.status), errForPart) // the others are a gateway's, whatever was asked
	case isOutage(c.status):
		return originError(c.status)
	}
	return nil
}

// refusesOneClient reports whether a status is about the client whose request the load used, and says nothing against
// the response that others would get.
func (l *load) refusesOneClient(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge:
		return true
	case http.StatusBadRequest:
		return l.previous != nil // or else it may be the URL that is bad
	}
	return false
}

// statusOf chooses the status for an error.
func statusOf(err error) int {
	for _, status := range httprules.Outages {
		if errors.Is(err, originError(status)) {
			return status
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	case errors.Is(err, corral.ErrOverloaded), errors.Is(err, corral.ErrBackoff), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// fail answers a request for which there is no response.
func (x *exchange) fail(err error) {
	detail := "fwd=miss; detail=failed"
	if wait, backingOff := corral.RetryIn(err); backingOff {
		x.w.Header().Set("Retry-After", strconv.Itoa(max(int(math.Ceil(wait.Seconds())), 1)))
		detail = "detail=backoff"
	} else if errors.Is(err, corral.ErrOverloaded) {
		x.w.Header().Set("Retry-After", "1")
		detail = "detail=overloaded"
	}
	x.refuse(statusOf(err), detail, httprules.Error)
}

func (x *exchange) refuse(status int, detail string, reason httprules.Reason) {
	x.w.Header().Set("Cache-Control", "no-store")
	x.sayNotShared(detail, reason)
	http.Error(x.w, http.StatusText(status), status)
}
