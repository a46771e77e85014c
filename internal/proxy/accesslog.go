package proxy

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"time"
)

// logAccess logs a line for each request. It leaves the query out, since that may hold secrets.
func logAccess(log *slog.Logger, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start, tally := time.Now(), &tallyWriter{ResponseWriter: w}
		defer func() { // also when the response is aborted
			log.LogAttrs(r.Context(), slog.LevelInfo, "request",
				slog.String("client", r.RemoteAddr), slog.String("method", r.Method),
				slog.String("host", r.Host), slog.String("path", r.URL.Path),
				// The cache writes a status for every connection that is not taken over.
				slog.Int("status", cmp.Or(tally.status, http.StatusSwitchingProtocols)), slog.Int64("bytes", tally.bytes),
				slog.Duration("duration", time.Since(start)),
				slog.String("cache", strings.Join(w.Header()["Cache-Status"], ", ")))
		}()
		next.ServeHTTP(tally, r)
	})
}

type tallyWriter struct {
	http.ResponseWriter
	status int
	bytes  int64
}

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
