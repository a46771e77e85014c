package proxy

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"net/http"
	"strings"
	"time"
)

// digestBytes is how much of a value's keyed hash is logged. Two of a million values agree in 6 bytes once in 500 logs.
const digestBytes = 6

// An accessLog logs a line for each request, with what "corral replay" needs.
type accessLog struct {
	log *slog.Logger
	key []byte
}

func (a *accessLog) write(w *tallyWriter, r *http.Request, took time.Duration) {
	attrs := append(make([]slog.Attr, 0, 10),
		slog.String("client", r.RemoteAddr), slog.String("method", r.Method),
		slog.String("host", r.Host), slog.String("path", r.URL.Path),
		slog.Int("status", w.finalStatus()), slog.Int64("bytes", w.bytes), slog.Duration("duration", took))
	statuses := w.Header()["Cache-Status"]
	attrs = append(attrs, slog.String("cache", strings.Join(statuses, ", ")))
	if len(statuses) > 0 { // the last is this cache's
		if _, reason, found := strings.Cut(statuses[len(statuses)-1], "; reason="); found {
			attrs = append(attrs, slog.String("reason", reason))
		}
	}
	if r.URL.RawQuery != "" {
		attrs = append(attrs, slog.String("query", a.hideValues(r.URL.RawQuery)))
	}
	a.log.LogAttrs(r.Context(), slog.LevelInfo, "request", attrs...)
}

// hideValues replaces each value in a query, which may be a secret, with a digest that tells it from other values. A
// parameter that is all name, or whose name is only followed by the padding of base64, is taken for a value.
func (a *accessLog) hideValues(query string) string {
	mac := hmac.New(sha256.New, a.key)
	parameters := strings.Split(query, "&")
	for i, parameter := range parameters {
		name, value, _ := strings.Cut(parameter, "=")
		if name += "="; strings.Trim(value, "=") == "" {
			name, value = "", parameter
		}
		mac.Reset()
		mac.Write([]byte(value))
		parameters[i] = name + hex.EncodeToString(mac.Sum(nil)[:digestBytes])
	}
	return strings.Join(parameters, "&")
}

type tallyWriter struct {
	http.ResponseWriter
	status int
	bytes  int64
}

// finalStatus relies on the cache, which writes a status for every connection that is not taken over.
func (w *tallyWriter) finalStatus() int { return cmp.Or(w.status, http.StatusSwitchingProtocols) }

func (w *tallyWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *tallyWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	w.bytes += int64(n)
	return n, err
}

func (w *tallyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
