package httpcache_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/redisstore"
)

func TestCommonCredentialsAreKnownByDefault(t *testing.T) {
	for name, isCredential := range map[string]bool{
		"X-Api-Key": true, "Apikey": true, "X-Tenant-Id": true, "X_AUTH_TOKEN": true, "X-Client-Secret": true,
		"Session": true, "X-Hub-Signature-256": true, "Cf-Access-Jwt-Assertion": true, "Remote-User": true,
		"X-Username": true, "X-Forwarded-User": true, "Client-Cert": true, "X-Amzn-Mtls-Clientcert": true,

		"User-Agent": false, "Sec-Fetch-User": false, "X-Keyboard": false, "X-Author": false, "X-Request-Id": false,
	} {
		onSite(t, httpcache.Options{}, 1, func(s *site) {
			s.answer(200, forAMinute)
			s.get("/", name+": a", "Who: a")
			if shared := s.get("/", name+": b", "Who: b").Body.String() == "for a"; shared == isCredential {
				s.Errorf("%s: shared: %v", name, shared)
			}
		})
	}
}

func (s *site) getWithCertificate(who string) reply {
	r := httptest.NewRequest(http.MethodGet, "https://example.com/", nil)
	r.Header.Set("Who", who)
	r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(who)}}}
	return s.send(r)
}

func TestAClientCertificateIsACredential(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, forAMinute)
		s.getWithCertificate("a").wantReason("credentials")
		s.getWithCertificate("b").wantBody("for b")
		s.get("https://example.com/", "Who: guests").wantBody("for guests")
		s.getWithCertificate("a").wantBody("for a")
	})
}

func TestARefreshOfTheGuestsResponseCarriesNoCertificate(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, publicForAMinute)
		s.get("https://example.com/")
		time.Sleep(time.Minute - time.Millisecond)
		s.getWithCertificate("a").wantSerial(1)
		time.Sleep(time.Second)
		s.wantRequests(2)
		if got := s.last().TLS; got == nil || len(got.PeerCertificates) > 0 {
			s.Errorf("the refresh had %+v", got)
		}
	})
}

func TestAnExemptionCoversOnlyWhatItNames(t *testing.T) {
	onSites(t, httpcache.Options{CredentialHeaders: []string{"!x-csrf-*", "!certificate"}}, func(s *site) {
		s.answer(200, forAMinute)
		s.getWithCertificate("a")
		s.getWithCertificate("b").wantSerial(1)
		s.get("https://example.com/", "X-CSRF-Token: b", "X-Client-Cert: b").wantSerial(1)
		s.get("https://example.com/", "X-CSRF-Token: b", "X-Token: b").wantSerial(2)
	})
}

func TestTheFirstRequestThatPassesForAKnownCredentialIsLogged(t *testing.T) {
	var log bytes.Buffer
	cached := newCache(t, httpcache.Options{
		CredentialHeaders: []string{"X-Named-Key"}, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	}).Handler(compressing(forAMinute))
	get := func(name string) {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set(name, "hunter2")
		cached.ServeHTTP(httptest.NewRecorder(), r)
	}
	for _, name := range []string{"X-Api-Key", "X-Api-Key", "X-Named-Key", "Authorization", "Cookie"} {
		get(name)
	}
	if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "credential=X-Api-Key") ||
		strings.Contains(got, "hunter2") {
		t.Errorf("got:\n%s", got)
	}
	for i := range 1000 {
		get(fmt.Sprint("Key-", i))
	}
	if got := strings.Count(log.String(), "\n"); got != 100 {
		t.Errorf("made-up names were logged %d times", got)
	}
}

func TestAPartitionSharesAmongItselfAloneWhateverItsCredentials(t *testing.T) {
	for _, directives := range []string{forAMinute, publicForAMinute} {
		onSites(t, httpcache.Options{Partition: byOrg}, func(s *site) {
			s.answer(200, directives)
			s.get("/", "Who: guests")
			for _, got := range s.burst(30, "/", "Org: a", "Authorization: #", "Cookie: session=#") {
				got.wantSerial(2)
			}
			s.get("/", "Org: b", "Authorization: 1").wantSerial(3)
			s.get("/", "Org: a").wantSerial(2)
			s.get("/").wantSerial(1)

			s.get("/other", "Org: a").wantSerial(4)
			s.get("/other").wantSerial(5)
			s.get("/other", "Org: a", "Connection: Org").wantSerial(6).wantReason("request")

			s.do("POST", "/", "Org: b")
			s.get("/", "Org: a").wantSerial(8)
		})
	}
}

func TestWhatAResponseForbidsHoldsInAPartition(t *testing.T) {
	fields := []string{"Cache-Control: private", "Cache-Control: no-store", "Set-Cookie: a=b", "Vary: Cookie"}
	for _, field := range fields {
		onSites(t, httpcache.Options{Partition: byOrg}, func(s *site) {
			s.answer(200, forAMinute, field)
			for i, got := range s.burst(5, "/", "Org: a", "Cookie: session=#") {
				got.wantBody(fmt.Sprint("for ", i))
			}
		})
	}
}

func TestAPartitionsNameReachesNeitherTheStoreNorTheLogNorTheTopKeys(t *testing.T) {
	redis := testserver.Redis(t)
	client, store := redis.Client(), redisstore.New(redis.Client())
	defer store.Close()
	var log bytes.Buffer
	cache := newCache(t, httpcache.Options{
		Name: "api", Store: store, StoreTimeout: time.Minute, Partition: byOrg,
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	cached := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		addFields(w.Header(), []string{forAMinute, "Vary: Org"})
		if r.URL.Path == "/failing" {
			w.Header().Del("Cache-Control")
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	for _, path := range []string{"/", "/failing"} {
		r := httptest.NewRequest(http.MethodGet, path, nil)
		r.Header.Set("Org", "hunter2")
		cached.ServeHTTP(httptest.NewRecorder(), r)
	}
	must(t, cache.Close())
	seen := map[string]string{"log": log.String(), "top keys": fmt.Sprint(cache.TopKeys(10))}
	for key := range redis.Keys() {
		seen["store"] += key + client.Get(t.Context(), key).Val()
	}
	for where, text := range seen {
		if strings.Contains(text, "hunter2") || !strings.Contains(text, "partition=") {
			t.Errorf("in the %s: %q", where, text)
		}
	}
}
