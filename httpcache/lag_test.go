package httpcache_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/corral/corral/httpcache"
)

// purgeAndLoad loads / just after a purge, and returns when OriginLag is up.
func (s *site) purgeAndLoad() {
	must(s, s.caches[0].PurgeURL(s.Context(), "http://example.com/"))
	s.get("/")
	time.Sleep(time.Second - originTime)
}

func TestAPurgeJustBeforeTheCommitCostsOneMoreLoad(t *testing.T) {
	const target = "http://shop/a?b"
	for name, purge := range purges {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				s.use(tagged)
				s.get(target)
				must(s, purge.hard(s.caches[0], s.Context()))
				s.get(target).wantSerial(2) // which is made from the old row
				s.get(target).wantSerial(2).wantWithin(instant)
				time.Sleep(2 * time.Second)
				for _, got := range s.burst(6, target) {
					got.wantSerial(3)
				}
				time.Sleep(time.Minute)
				s.get(target).wantSerial(3)
				s.wantRequests(3)
			})
		})
	}
}

func TestOriginLagMayBeLongerOrNone(t *testing.T) {
	for lag, loads := range map[time.Duration]int{-1: 1, 0: 1, 10 * time.Second: 2} {
		onSites(t, httpcache.Options{OriginLag: lag}, func(s *site) {
			s.answer(200, forAMinute)
			s.do("POST", "/")
			if lag >= 0 {
				time.Sleep(time.Second)
			}
			s.get("/")
			time.Sleep(15 * time.Second)
			s.get("/").wantSerial(1 + loads)
		})
	}
}

func TestAResponseThatWasCutShortSaysSoWhileItIsLoadedAgain(t *testing.T) {
	for _, directives := range []string{"max-age=60", "max-age=60, must-revalidate"} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.answer(200, "Cache-Control: "+directives, "Age: 5")
			s.purgeAndLoad()
			s.get("/").wantSerial(1).wantField("Age", "5").wantField("Cache-Status", "corral; hit; detail=stale; ttl=0")
			time.Sleep(originTime + instant)
			s.get("/").wantSerial(2).wantField("Cache-Status", "corral; hit; ttl=55")
		})
	}
}

func TestTheLoadThatOriginLagAddsFailsNoRequest(t *testing.T) {
	for directives, servedFor := range map[string]time.Duration{
		"max-age=60":                    time.Minute,
		"max-age=60, must-revalidate":   time.Minute,
		"max-age=60, stale-if-error=60": 2 * time.Minute,
	} {
		onSites(t, httpcache.Options{}, func(s *site) {
			s.answer(200, "Cache-Control: "+directives)
			s.purgeAndLoad()
			s.answer(503)
			time.Sleep(10 * time.Second)
			s.get("/").wantSerial(1).wantField("Age", "11").
				wantField("Cache-Status", "corral; fwd=stale; detail=stale-if-error; ttl=0")
			time.Sleep(servedFor - 12*time.Second)
			s.get("/").wantSerial(1)
			time.Sleep(2 * time.Second)
			s.get("/").wantStatus(503)
		})
	}
}

func TestAResponseThatWasCutShortIsNotRenewedByA304(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(validating("v1", "max-age=60"))
		s.purgeAndLoad()
		time.Sleep(time.Second)
		s.get("/").wantField("Cache-Status", "corral; fwd=miss; stored; ttl=60")
		time.Sleep(2 * time.Minute)
		s.get("/").wantField("Cache-Status", "corral; fwd=stale; fwd-status=304; ttl=60")
	})
}

func TestANoCacheResponseIsConfirmedForEachRequestAfterAPurge(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(validating("v1", "no-cache"))
		s.purgeAndLoad()
		s.get("/").wantBody("v1").wantSerial(2)
		s.use(validating("v2", "no-cache"))
		s.get("/").wantBody("v2").wantSerial(3)
	})
}

func TestReplacingAMarkerDoesNotStartOriginLag(t *testing.T) {
	for name, mark := range map[string]func(s *site){
		"a load left it": func(s *site) {
			s.answer(200, "Cache-Control: private")
			s.get("/")
		},
		"a request that outlasted its load left it": func(s *site) {
			s.use(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
			s.get("/")
		},
		"it took another's place": func(s *site) {
			s.use(validating("v1", "no-cache"))
			s.get("/")
			time.Sleep(10 * time.Second)
			s.use(validating("v2", "no-cache"))
			s.get("/")
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSites(t, httpcache.Options{}, func(s *site) {
				mark(s)
				s.answer(200, forAMinute)
				s.get("/") // which removes the marker
				s.get("/")
				loaded := len(s.requests())
				time.Sleep(10 * time.Second)
				s.get("/").wantSerial(loaded)
			})
		})
	}
}

func TestSoftPurgesMakeNobodyWaitForOriginLag(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.use(tagged)
		s.get("/")
		for serial := range 3 {
			must(s, s.caches[0].SoftPurgeAll(s.Context()))
			time.Sleep(originTime + instant)
			s.get("/").wantSerial(serial + 1).wantWithin(instant)
			time.Sleep(originTime + instant)
		}
		time.Sleep(time.Minute)
		s.get("/").wantSerial(4).wantWithin(instant) // which may have been made from the old row
		time.Sleep(time.Minute)
		s.get("/").wantSerial(5)
		s.wantRequests(5)
	})
}

func TestASoftPurgeOfAResponseThatWasCutShortServesNothingStaleUnasked(t *testing.T) {
	onSites(t, httpcache.Options{}, func(s *site) {
		s.answer(200, "Cache-Control: max-age=60, must-revalidate")
		must(s, s.caches[0].PurgeAll(s.Context()))
		s.get("/")
		must(s, s.caches[0].SoftPurgeAll(s.Context()))
		s.get("/").wantSerial(2)
	})
}
