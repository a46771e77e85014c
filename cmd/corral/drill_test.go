package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/cmd/corral/internal/drill"
	"github.com/corral/corral/internal/testserver"
)

// coldDrill is quick, and patient with a busy machine.
var coldDrill = []string{
	"drill", "--scenario=cold", "--callers=200", "--load-time=50ms", "--timeout=1m", "--store-timeout=1m",
}

type drillRow struct {
	Strategy                string
	Requests, Loads, Errors int
}

func drillRows(t *testing.T, got exit) []drillRow {
	t.Helper()
	var report struct{ Results []drillRow }
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil || got.code != 0 {
		t.Fatalf("%v: %+v", err, got)
	}
	return report.Results
}

func TestDrillPrintsATableAndWritesAPage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drill.html")
	got := runCorral(t, slices.Concat(coldDrill, []string{"--pool=200", "--html", path})...)
	page, err := os.ReadFile(path)
	if err != nil || got.code != 0 || strings.ContainsAny(got.stdout+got.stderr, "\x1b\r") {
		t.Fatalf("%v: %+v", err, got)
	}
	for _, strategy := range drill.Strategies {
		name := strategy.String()
		if !strings.Contains(got.stdout, "\n"+name+" ") || !strings.Contains(string(page), "<h3>"+name+"</h3>") {
			t.Errorf("%s is missing from the page, or from\n%s", name, got.stdout)
		}
	}
}

func TestDrillBurstTakesItsFlags(t *testing.T) {
	type settings struct {
		Keys, Nodes int
		FleetLoads  int     `json:"fleet_loads"`
		Timeout     float64 `json:"timeout_ms"`
	}
	for flags, want := range map[string]settings{
		"--load-time=10ms": {400, 8, 0, 50},
		"--load-time=10ms --keys=12 --nodes=3 --fleet-loads=5 --timeout=1m --callers=7 --rate=1": {12, 3, 5, 60_000},
	} {
		got := runCorral(t, strings.Fields("drill --scenario=burst --json "+flags)...)
		rows := drillRows(t, got)
		var report struct{ Settings settings }
		if err := json.Unmarshal([]byte(got.stdout), &report); err != nil || report.Settings != want {
			t.Errorf("%s: got %+v and error %v, want %+v", flags, report.Settings, err, want)
		}
		if len(rows) != 4 || rows[0].Requests != want.Keys {
			t.Errorf("%s: got the rows %+v", flags, rows)
		}
	}
}

func TestDrillMakesOneLoadOnEveryStore(t *testing.T) {
	for name, url := range map[string]func(testing.TB) string{
		"memory":    func(testing.TB) string { return "memory" },
		"redis":     func(tb testing.TB) string { return testserver.Redis(tb).URL() },
		"tls":       func(tb testing.TB) string { return testserver.RedisTLS(tb).URL() },
		"cluster":   func(tb testing.TB) string { return testserver.RedisCluster(tb).URL() },
		"sentinel":  func(tb testing.TB) string { return testserver.RedisSentinel(tb).URL() },
		"memcached": func(tb testing.TB) string { return testserver.MemcachedPool(tb, 2).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := []string{"CORRAL_DRILL_STORE=" + url(t), "CORRAL_DRILL_STRATEGY=auto,lock,auto", "CORRAL_DRILL_JSON=true"}
			got := startCorral(t, env, coldDrill...).wait()
			want := []drillRow{{"auto", 200, 1, 0}, {"lock", 200, 1, 0}}
			if !slices.Equal(drillRows(t, got), want) || strings.Contains(got.stdout, "store until") {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestDrillLeavesASharedRedisAsItWas(t *testing.T) {
	redis := testserver.Redis(t)
	const theirs = "corral:products:k:1"
	redis.Do("set", theirs, "kept")
	url := redis.AddUser("ann", "hunter2", "~corral:* &corral:* +@all -@dangerous")
	wantUntouched := func(t *testing.T) {
		t.Helper()
		if keys := redis.Do("keys", "*").([]any); len(keys) != 1 || redis.Do("get", theirs) != "kept" {
			t.Errorf("the store holds %q", keys)
		}
	}
	args := []string{
		"drill", "--store", url, "--strategy=naive,auto", "--nodes=2", "--rate=100", "--load-time=10ms", "--keys=300",
	}

	for _, scenario := range []string{"flush", "burst", "invalidate", "store-down"} {
		t.Run(scenario, func(t *testing.T) {
			page := filepath.Join(t.TempDir(), "drill.html")
			got := runCorral(t, append(args, "--scenario", scenario, "--duration=600ms", "--delete-every=100ms",
				"--store-timeout=1m", "--json", "--html", page)...)
			drillRows(t, got)
			wantUntouched(t)
			if html, err := os.ReadFile(page); err != nil || strings.Contains(got.stdout+got.stderr+string(html), "hunter2") {
				t.Errorf("no page (%v), or the password got out: %+v", err, got)
			}
		})
	}

	t.Run("interrupted", func(t *testing.T) {
		p := startCorral(t, nil, append(args, "--scenario=flush", "--duration=1h", "--store-timeout=1m")...)
		p.waitUntil(t, "it wrote keys", func() bool { return redis.Do("dbsize").(int64) > 300 })
		if err := p.Process.Signal(os.Interrupt); err != nil {
			t.Fatal(err)
		}
		p.wait().wantFailure(t, "interrupt")
		wantUntouched(t)
	})
}

func TestDrillNamesTheCauseOfAFailureInOneLine(t *testing.T) {
	redis := testserver.Redis(t)
	readOnly := redis.AddUser("ann", "hunter2", "~* &* +@all -@write")
	closed := testserver.FreeAddr(t)
	for cause, args := range map[string][]string{
		"unknown flag --rat":  {"--rat=1"},
		"--fleet-loads":       {"--fleet-loads=many"},
		"--ttl":               {"--ttl=0s"},
		"--nodes":             {"--nodes=redis://:hunter2@" + closed},
		"origin-down":         {"--scenario=earthquake"},
		"xfetch-singleflight": {"--strategy=auto,hope"},
		"--html":              {"--html", filepath.Join(t.TempDir(), "absent", "drill.html")},
		"WRONGPASS":           {"--store=redis://bob:hunter2@" + redis.Addr},
		"writing":             {"--store", readOnly},
		"connection refused":  {"--store=redis://:hunter2@" + closed},
		"failed to connect":   {"--origin=postgres://ann:hunter2@" + closed, "--query=select 1"},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			got := runCorral(t, append([]string{"drill"}, args...)...)
			got.wantFailure(t, cause)
			if strings.Contains(got.stderr, "hunter2") {
				t.Errorf("the password is in %q", got.stderr)
			}
		})
	}
}

func TestDrillThatFailsLeavesThePageAsItWas(t *testing.T) {
	dir := t.TempDir()
	earlier := filepath.Join(dir, "earlier.html")
	if err := os.WriteFile(earlier, []byte("earlier"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{earlier, filepath.Join(dir, "new.html")} {
		runCorral(t, "drill", "--nodes=0", "--html", path).wantFailure(t, "--nodes")
	}
	files, _ := os.ReadDir(dir)
	if page, _ := os.ReadFile(earlier); len(files) != 1 || string(page) != "earlier" {
		t.Errorf("left %v, the first with %q", files, page)
	}
}

func TestDrillHelpWarnsAndExplainsEachScenario(t *testing.T) {
	help := strings.Join(strings.Fields(runCorral(t, "drill", "--help").stdout), " ")
	wanted := []string{"really does stampede that database", "$CORRAL_DRILL_LOAD_TIME"}
	for _, scenario := range drill.Scenarios {
		wanted = append(wanted, scenario.Name+" "+scenario.Purpose)
	}
	for _, text := range wanted {
		if !strings.Contains(help, text) {
			t.Errorf("%q is missing from %s", text, help)
		}
	}
}
