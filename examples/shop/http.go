package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strconv"

	"github.com/corral/corral"
)

var errBadRequest = errors.New("bad request")

func (s *shop) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", s.pages.Handler(endpoint(s.getProduct)))
	mux.Handle("GET /trending", s.pages.Handler(endpoint(s.getTrending)))
	mux.Handle("PUT /products/{id}/price", endpoint(s.putPrice))
	return http.NewCrossOriginProtection().Handler(mux)
}

func (s *shop) getProduct(r *http.Request) (any, error) {
	id, err := number("id", r.PathValue("id"), math.MaxInt64)
	if err != nil {
		return nil, err
	}
	offers, err := s.offers(r.Context(), id)
	if len(offers) == 0 {
		return nil, cmp.Or(err, corral.ErrNotFound)
	}
	return offers[0], err
}

func (s *shop) getTrending(r *http.Request) (any, error) {
	ids, err := s.rankings.Get(r.Context(), 10, nil)
	if err != nil {
		return nil, err
	}
	return s.offers(r.Context(), ids...)
}

func (s *shop) putPrice(r *http.Request) (any, error) {
	id, err1 := number("id", r.PathValue("id"), math.MaxInt64)
	cents, err2 := number("cents", r.FormValue("cents"), 1e9)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return nil, s.setPrice(r.Context(), id, cents)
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
