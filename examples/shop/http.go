package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/corral/corral"
)

const (
	maxListed = 100
	maxID     = 1<<63 - 1
	maxCents  = 1_000_000_000
)

var errBadRequest = errors.New("bad request")

func (s *shop) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /trending", endpoint(func(r *http.Request) (any, error) { return s.trending(r.Context()) }))
	mux.Handle("GET /products/{id}", endpoint(s.getProduct))
	mux.Handle("GET /products", endpoint(s.getList))
	mux.Handle("PUT /products/{id}/price", endpoint(s.putPrice))
	mux.Handle("POST /sellers/{id}/discount", endpoint(s.postDiscount))
	return http.NewCrossOriginProtection().Handler(mux)
}

func (s *shop) getProduct(r *http.Request) (any, error) {
	id, err := number("id", r.PathValue("id"), maxID)
	if err != nil {
		return nil, err
	}
	return s.product(r.Context(), id)
}

func (s *shop) getList(r *http.Request) (any, error) {
	var ids []int64
	for text := range strings.SplitSeq(r.FormValue("ids"), ",") {
		id, err := number("each of ids", text, maxID)
		if err != nil {
			return nil, err
		}
		if ids = append(ids, id); len(ids) > maxListed {
			return nil, fmt.Errorf("%w: more than %d ids", errBadRequest, maxListed)
		}
	}
	return s.list(r.Context(), ids)
}

func (s *shop) putPrice(r *http.Request) (any, error) {
	id, idErr := number("id", r.PathValue("id"), maxID)
	cents, centsErr := number("cents", r.FormValue("cents"), maxCents)
	if err := errors.Join(idErr, centsErr); err != nil {
		return nil, err
	}
	return nil, s.setPrice(r.Context(), id, cents)
}

func (s *shop) postDiscount(r *http.Request) (any, error) {
	seller, sellerErr := number("id", r.PathValue("id"), maxID)
	percent, percentErr := number("percent", r.FormValue("percent"), 100)
	if err := errors.Join(sellerErr, percentErr); err != nil {
		return nil, err
	}
	return nil, s.discount(r.Context(), seller, percent)
}

func number(name, text string, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%w: %s must be a whole number from 0 to %d", errBadRequest, name, most)
	}
	return n, nil
}

// An endpoint returns a body to send as JSON, or nil for none.
type endpoint func(*http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch body, err := e(r); {
	case errors.Is(err, errBadRequest):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, errNotYetVisible):
		http.Error(w, err.Error(), http.StatusAccepted)
	case errors.Is(err, corral.ErrNotFound):
		http.NotFound(w, r)
	case errors.Is(err, corral.ErrBackoff), errors.Is(err, corral.ErrOverloaded):
		wait, _ := corral.RetryIn(err)
		w.Header().Set("Retry-After", strconv.Itoa(int(wait.Seconds())+1))
		http.Error(w, "try again shortly", http.StatusServiceUnavailable)
	case err != nil:
		if r.Context().Err() == nil {
			slog.Error("a request failed", "path", r.URL.Path, "error", err)
		}
		http.Error(w, "internal error", http.StatusInternalServerError)
	case body == nil:
		w.WriteHeader(http.StatusNoContent)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body) // it fails only if the client has left
	}
}
