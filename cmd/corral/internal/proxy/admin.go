package proxy

import (
	"cmp"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

func (p *Proxy) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", p.health)
	mux.Handle("GET /metrics", p.guard(p.metrics.handler))
	mux.Handle("GET /top", p.guard(http.HandlerFunc(p.top)))
	mux.Handle("POST /purge", p.guard(refuseBrowsers(p.purgeHandler(parsePurgeForm))))
	byMethod := p.guard(refuseBrowsers(p.purgeHandler(parsePurgeTarget)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == methodPurge { // its path is a page's, which the mux would tidy
			byMethod.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

// health says nothing of the store or the origin: restarting the proxy would mend neither.
func (p *Proxy) health(w http.ResponseWriter, _ *http.Request) {
	if p.draining.Load() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// defaultTop is how many keys of each ranking /top lists unless it is told.
const defaultTop = 20

func (p *Proxy) top(w http.ResponseWriter, r *http.Request) {
	// Keys have queries in them, which a web page could read if its name were rebound to loopback.
	host := (&url.URL{Host: r.Host}).Hostname()
	if p.config.AdminToken == "" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		http.Error(w, "without an admin token, ask for /top by a loopback address", http.StatusForbidden)
		return
	}
	n, err := strconv.Atoi(cmp.Or(r.FormValue("n"), strconv.Itoa(defaultTop)))
	if err != nil || n < 1 {
		http.Error(w, "n must be a positive number", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(p.cache.TopKeys(n)) // nothing can be done for a client that has gone
}

func (p *Proxy) guard(next http.Handler) http.Handler {
	if p.config.AdminToken == "" {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") ||
			subtle.ConstantTimeCompare([]byte(token), []byte(p.config.AdminToken)) != 1 {
			// A plugin may tell its user that the cache was purged, whatever the answer.
			p.troubles.Trouble("a request to the admin listener lacked the right token",
				"client", r.RemoteAddr, "method", r.Method)
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "this needs the admin token, as Authorization: Bearer TOKEN", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// refuseBrowsers keeps web pages out. http.CrossOriginProtection would admit one whose name has been rebound to
// loopback, since that is same-origin; but a browser sends Origin with every POST or PURGE.
func refuseBrowsers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.Header["Origin"])+len(r.Header["Sec-Fetch-Site"]) > 0 {
			http.Error(w, "a web page may not purge", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
