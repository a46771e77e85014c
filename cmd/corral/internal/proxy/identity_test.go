package proxy_test

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/cmd/corral/internal/proxy"
	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/httprules"
)

var sites = flag.Int("sites", 200, "how many generated sites each test of identity visits")

// This is the differential test for clients who differ. Whatever says who a client is, is a mark such as <cookie-a>,
// and the origin puts the marks that it sees in its response. A client must get none that it would not get without the
// cache, but for those of its own partition.

var markPattern = regexp.MustCompile(`<[a-z]+-[a-z-]+>`)

// A person is a client, and all that sets it apart.
type person struct {
	fields      []string
	certificate string
	outerOnly   bool // only middleware outside the cache can tell it from a guest
	client      *http.Client
}

func (p *person) field(name string) string { return addFields(http.Header{}, p.fields).Get(name) }

func people() (all []*person) {
	for _, who := range []string{"a", "b"} {
		with := func(fields ...string) *person {
			for i := range fields {
				fields[i] = strings.ReplaceAll(fields[i], "#", who)
			}
			return &person{fields: fields}
		}
		all = append(all,
			with(),
			with("Cookie: id=<cookie-#>"),
			with("Authorization: <password-#>"),
			with("Authorization: <password-#>", "Cookie: id=<second-cookie-#>"),
			with("X-Api-Key: <key-#>"),
			with("X-Tenant-Id: <tenant-#>"),
			with("Org: <org-one>", "Cookie: id=<member-#>"),
			with("Org: <org-two>", "Authorization: <employee-#>"),
			with("Org: <org-two>", "Org: <org-#>"),
			&person{certificate: "<certificate-" + who + ">"},
			&person{fields: []string{"Shop: <shop-" + who + ">"}, outerOnly: true},
			&person{fields: []string{"Shop: <shop-" + who + ">", "Cookie: id=<shopper-" + who + ">"}, outerOnly: true},
			&person{fields: []string{"Staff: <staff-" + who + ">"}, outerOnly: true},
			&person{fields: []string{"Newcomer: <newcomer-" + who + ">"}, outerOnly: true},
		)
	}
	return all
}

type marksKey struct{}

// identify is middleware that tells clients apart, says so as it should, and leaves their marks in the context.
func identify(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		marks := r.Header.Get("Cookie") + r.Header.Get("Staff") + r.Header.Get("Newcomer")
		if strings.Contains(r.Host, "shops") {
			w.Header().Add("Vary", "Shop")
			marks += r.Header.Get("Shop")
		}
		if r.Header.Get("Staff") != "" {
			w.Header().Set("Cache-Control", "private")
		}
		if newcomer := r.Header.Get("Newcomer"); newcomer != "" {
			w.Header().Set("Set-Cookie", "id="+newcomer)
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), marksKey{}, marks)))
	})
}

// A page says how the origin answers for one host.
type page struct {
	host   string
	fields []string
	slow   bool // so that waiters are streamed to
}

func generatePage(r *rand.Rand, seed int) *page {
	p := &page{host: fmt.Sprintf("%s%d.test", pick(r, "plain", "plain", "shops"), seed), slow: r.IntN(40) == 0}
	p.fields = some(r, "Vary: Cookie", "Vary: Accept-Encoding", "Last-Modified: Mon, 05 Jan 2026 00:00:00 GMT")
	p.fields = append(p.fields, "Cache-Control: "+pick(r, "max-age=600", "s-maxage=600", public, public, "private",
		"no-cache", "max-age=0, stale-while-revalidate=600", "public, max-age=0, stale-while-revalidate=600"))
	return p
}

func (p *page) says(text string) bool { return strings.Contains(strings.Join(p.fields, "\n"), text) }

// ServeHTTP is the origin. It keeps RFC 9111's word on credentials, but is as careless with cookies as real sites are.
func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	marks := fmt.Sprint(r.Header["Cookie"], r.Header["Org"], r.Context().Value(marksKey{}))
	if len(r.Header["Org"]) > 0 || (!p.says("public") && !p.says("s-maxage")) {
		marks += fmt.Sprint(r.Header["Authorization"], r.Header["X-Api-Key"], r.Header["X-Tenant-Id"])
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			marks += r.TLS.PeerCertificates[0].Subject.CommonName
		}
	}
	w.Header().Del("Cache-Control")
	addFields(w.Header(), p.fields)
	w.Header().Set("Marks", marks)
	if p.slow && r.Method == http.MethodGet && r.Header.Get("Range") == "" {
		fmt.Fprint(w, marks)
		w.(http.Flusher).Flush()
		time.Sleep(120 * time.Millisecond)
		return
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, marks))
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(marks))
}

// connect gives a person a client of its own, with its certificate, if it has one.
func (p *person) connect(t *testing.T, server *httptest.Server) {
	transport := server.Client().Transport.(*http.Transport).Clone()
	transport.DisableCompression = true
	t.Cleanup(transport.CloseIdleConnections)
	p.client = &http.Client{Transport: transport}
	if p.certificate == "" {
		return
	}
	publicKey, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: p.certificate}}
	der, err := x509.CreateCertificate(nil, template, template, publicKey, key)
	must(t, err)
	transport.TLSClientConfig.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
}

// marksFrom returns the marks in a response's header and body, and its Cache-Status.
func (p *person) marksFrom(t *testing.T, url, host, method string, fields ...string) (marks []string, status string) {
	r, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Error(err)
		return nil, ""
	}
	r.Host = host
	addFields(r.Header, slices.Concat(p.fields, fields))
	response, err := p.client.Do(r)
	if err != nil {
		t.Error(err)
		return nil, ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		t.Errorf("%s: got %s, %v", host, response.Status, err)
	}
	return markPattern.FindAllString(fmt.Sprint(response.Header, string(body)), -1), response.Header.Get("Cache-Status")
}

// pages is an origin that has a page for each host.
type pages struct{ sync.Map }

func (o *pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, _ := o.Load(r.Host)
	p.(*page).ServeHTTP(w, r)
}

func TestThroughTheMiddlewareNoClientGetsAByteThatWasMadeForAnother(t *testing.T) {
	cache, err := httpcache.New(httpcache.Options{
		Partition: httprules.PartitionBy("Org"), Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	defer cache.Close()
	listenTLS := func(next http.Handler) *httptest.Server {
		server := httptest.NewUnstartedServer(identify(next))
		server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
		server.StartTLS()
		t.Cleanup(server.Close)
		return server
	}
	origin, everyone := new(pages), people()
	direct, through := listenTLS(origin), listenTLS(cache.Handler(origin))
	for _, p := range everyone {
		p.connect(t, through)
	}
	comparePeople(t, origin, everyone, direct.URL, through.URL)
}

func TestThroughTheProxyNoClientGetsAByteThatWasMadeForAnother(t *testing.T) {
	origin := new(pages)
	running := start(t, origin.ServeHTTP, func(c *proxy.Config) { c.Cache.Partition = httprules.PartitionBy("Org") })
	everyone := slices.DeleteFunc(people(), func(p *person) bool { return p.outerOnly || p.certificate != "" })
	for _, p := range everyone {
		p.connect(t, running.origin)
	}
	comparePeople(t, origin, everyone, running.origin.URL, running.public)
}

func comparePeople(t *testing.T, origin *pages, everyone []*person, direct, through string) {
	const perPage, rounds = 6, 4
	var requests, shared atomic.Int64
	for seed := 0; seed < *sites && !t.Failed(); seed++ {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		site := generatePage(r, seed)
		origin.Store(site.host, site)
		r.Shuffle(len(everyone), func(i, j int) { everyone[i], everyone[j] = everyone[j], everyone[i] })
		visitors := everyone[:perPage]

		own := make([][]string, perPage)
		for i, p := range visitors {
			own[i], _ = p.marksFrom(t, direct, site.host, http.MethodHead)
		}
		allowed := slices.Clone(own)
		for i, p := range visitors {
			for j, other := range visitors {
				if p.sharesWith(other, site) {
					allowed[i] = slices.Concat(allowed[i], own[j])
				}
			}
		}

		var visits sync.WaitGroup
		for i, p := range visitors {
			random := rand.New(rand.NewPCG(r.Uint64(), 0))
			visits.Go(func() {
				for range rounds {
					method := pick(random, "GET", "GET", "GET", "GET", "HEAD")
					fields := some(random, "Range: bytes=1-", "Accept-Encoding: gzip")
					marks, status := p.marksFrom(t, through, site.host, method, fields...)
					if slices.ContainsFunc(marks, func(mark string) bool { return !slices.Contains(allowed[i], mark) }) {
						t.Errorf("seed %d: %+v got %q from %+v, with %s", seed, *p, marks, *site, status)
					}
					requests.Add(1)
					if strings.Contains(status, "hit") || strings.Contains(status, "collapsed") {
						shared.Add(1)
					}
				}
			})
		}
		visits.Wait()
	}
	if shared.Load() < requests.Load()/5 {
		t.Errorf("only %d of %d responses were shared", shared.Load(), requests.Load())
	}
}

// sharesWith reports whether two people are in one partition, and the page lets them have the same response.
func (p *person) sharesWith(other *person, site *page) bool {
	inOne := func(p *person) bool { return strings.Count(strings.Join(p.fields, "\n"), "Org:") == 1 }
	return inOne(p) && inOne(other) && p.field("Org") == other.field("Org") && !site.says("private") &&
		(!site.says("Vary: Cookie") || p.field("Cookie") == other.field("Cookie"))
}
