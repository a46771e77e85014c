package drill

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testserver"
)

func TestPostgres(t *testing.T) {
	url := testserver.Postgres(t, "-c", "max_connections=12", "-c", "shared_preload_libraries=pg_stat_statements",
		"-c", "pg_stat_statements.track=all")
	admin, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close(t.Context())
	if _, err := admin.Exec(t.Context(), "create extension pg_stat_statements"); err != nil {
		t.Fatal(err)
	}
	ask := func(query string) (n int) {
		t.Helper()
		if err := admin.QueryRow(t.Context(), query).Scan(&n); err != nil {
			t.Fatal(err)
		}
		return n
	}
	exec := func(t *testing.T, sql string) {
		t.Helper()
		if _, err := admin.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	drill := func(scenario, query string) Config {
		config := small(t, scenario, corral.Naive, corral.Auto)
		config.Origin, config.Query, config.Pool, config.Callers = url, query, 4, 20
		config.Duration, config.Timeout, config.StoreTimeout = 500*time.Millisecond, time.Minute, time.Minute
		return config
	}

	t.Run("the server counts the loads that are reported", func(t *testing.T) {
		runs := 0
		for _, scenario := range []string{"expiry", "cold"} {
			config := drill(scenario, "select pg_sleep(0.03)")
			config.TTL /= 20
			report := mustRun(t, config)
			if report.SideBySide || report.LoadTime < 30*time.Millisecond || report.Results[0].Loads == 0 {
				t.Errorf("got %+v", report)
			}
			runs++ // the one that checks the query
			for _, r := range report.Results {
				runs += r.WarmUpLoads + r.Loads
			}
		}
		if got := ask("select calls from pg_stat_statements where query like 'select pg_sleep%'"); got != runs {
			t.Errorf("the server ran the query %d times, and the drill says %d", got, runs)
		}
	})

	t.Run("a flush passes its keys, beside another client", func(t *testing.T) {
		// The drill cannot write down what it was asked, but the server counts statements: here one kind for each key.
		exec(t, `create function mention(key int) returns void language plpgsql as
			$$ begin execute 'select ' || repeat('1, ', key) || '1 as asked'; end $$`)
		config := drill("flush", "select mention(key) from unnest($1::int[]) key")
		config.Strategies, config.Keys = []corral.Strategy{corral.Auto}, 5
		config.BystanderQuery = "select 'other'::name as bystander"
		report := mustRun(t, config)
		keys := ask("select count(*) from pg_stat_statements where query like 'select %as asked'")
		queries := ask("select calls from pg_stat_statements where query like 'select %as bystander'")
		if want := 1 + 5*len(report.Results); report.QueryIgnoresKeys || keys != 5 || queries != want {
			t.Errorf("the server saw %d keys and %d queries of the other client, want 5 and %d", keys, queries, want)
		}

		config.Query, config.Duration = "select '$1'", ms
		if warnings := strings.Join(mustRun(t, config).Warnings, "; "); !strings.Contains(warnings, "has no $1") {
			t.Errorf("a query that takes no keys got the warnings %q", warnings)
		}
	})

	t.Run("a burst loads each key once, after a warm-up that the server counts too", func(t *testing.T) {
		config := drill("burst", "select cardinality($1::int[]) as burst, pg_sleep(0.02)")
		config.Strategies, config.Keys, config.FleetLoads = []corral.Strategy{corral.Auto}, 4, 2
		config.TimeoutInLoads = 1000
		report := mustRun(t, config)
		if report.LoadTime < 20*ms || report.Timeout != 1000*report.LoadTime {
			t.Errorf("the load time is %v, and the timeout %v", report.LoadTime, report.Timeout)
		}
		runs := 1 // the one that checks the query
		for _, r := range report.Results {
			want(t, r, "a load for each key", r.AnsweredShare() == 1 && (r.Loads == config.Keys || r.Batches))
			want(t, r, "a warm-up load for each connection", r.WarmUpLoads == config.Pool)
			runs += r.WarmUpLoads + r.Loads
		}
		if got := ask("select calls from pg_stat_statements where query like 'select %as burst%'"); got != runs {
			t.Errorf("the server ran the query %d times, and the drill says %d", got, runs)
		}

		config.Query = "select 1 / (3 - ($1::int[])[1])"
		if _, err := Run(t.Context(), config, noProgress); err == nil || !strings.Contains(err.Error(), "division by zero") {
			t.Errorf("a query that fails for one key of the warm-up: got %v", err)
		}
	})

	t.Run("priming runs the query on every connection", func(t *testing.T) {
		config := drill("burst", "select 1 as primed")
		db, err := openPostgres(t.Context(), &config)
		if err != nil {
			t.Fatal(err)
		}
		defer db.close()
		if _, err := db.prime(t.Context(), config.Keys); err != nil {
			t.Fatal(err)
		}
		const countRuns = "select sum(generic_plans + custom_plans) from pg_prepared_statements where statement = $1"
		primed := 0
		for _, conn := range db.pool.AcquireAllIdle(t.Context()) {
			var runs int
			if err := conn.QueryRow(t.Context(), countRuns, config.Query).Scan(&runs); err == nil && runs > 0 {
				primed++
			}
			conn.Release()
		}
		if primed != config.Pool {
			t.Errorf("%d of %d connections have run the query", primed, config.Pool)
		}
	})

	exec(t, `create table orders as select generate_series(1, 10) as id;
		create sequence numbers;
		create function purge() returns int language sql as 'delete from orders returning id';
		create procedure escape() language plpgsql as
			'begin commit; set transaction read write; delete from orders; commit; end'`)
	wantUntouched := func(t *testing.T) {
		t.Helper()
		if rows := ask("select count(*) from orders"); rows != 10 {
			t.Fatalf("%d rows are left of 10", rows)
		}
	}

	t.Run("a statement that writes is refused before the drill begins", func(t *testing.T) {
		const writes = "the statement writes"
		for query, cause := range map[string]string{
			"delete from orders": writes,
			"with gone as (delete from orders returning id) select * from gone": writes,
			"select purge()":            writes,
			"select nextval('numbers')": writes,
			"drop table orders":         writes,
			"select set_config('default_transaction_read_only', 'off', false), purge()": writes,
			"select set_config('transaction_read_only', 'off', true), purge()":          "read-write mode",
			"commit; delete from orders": "multiple commands",
			"call escape()":              "invalid transaction termination",
		} {
			for _, options := range []string{
				"", "&default_transaction_read_only=off&default_query_exec_mode=simple_protocol",
			} {
				load, bystander := drill("cold", query), drill("flush", "select 1")
				bystander.BystanderQuery = query
				for flag, config := range map[string]Config{"--query": load, "--bystander-query": bystander} {
					config.Origin += options
					config.Pool = 1
					_, err := Run(t.Context(), config, func(string, float64) { t.Errorf("%s: the drill began", query) })
					if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), flag) {
						t.Errorf("%s %q%s: got %v, want %s", flag, query, options, err, cause)
					}
					wantUntouched(t)
				}
			}
		}
	})

	t.Run("a load leaves its connection as it was, also if it fails", func(t *testing.T) {
		config := drill("cold", "select set_config('work_mem', '77kB', false), case when 1 = any($1) then purge() end")
		config.Origin += "&default_query_exec_mode=simple_protocol"
		config.Pool = 1
		db, err := openPostgres(t.Context(), &config)
		if err != nil {
			t.Fatal(err)
		}
		defer db.close()
		if err := db.load(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "the statement writes") {
			t.Errorf("a write that only one key leads to: got %v", err)
		}
		wantUntouched(t)
		var memory string
		if err := db.pool.QueryRow(t.Context(), "show work_mem").Scan(&memory); err != nil || memory == "77kB" {
			t.Errorf("work_mem is %q, with the error %v", memory, err)
		}
		if opened := db.pool.Stat().NewConnsCount(); opened != 1 {
			t.Errorf("%d connections were opened, want 1", opened)
		}
	})

	t.Run("the report has no password", func(t *testing.T) {
		config := drill("cold", "select 1")
		config.Origin = strings.Replace(url, "@", ":hunter2@", 1) + "&password=hunter2"
		if got := mustRun(t, config).Origin; strings.Contains(got, "hunter2") || !strings.HasSuffix(got, "/postgres") {
			t.Errorf("got %q", got)
		}
	})

	t.Run("a mistake fails before any load, with its cause", func(t *testing.T) {
		for cause, spoil := range map[string]func(*Config){
			`syntax error at or near "selec"`:   func(c *Config) { c.Query = "selec 1" },
			`relation "nothing" does not exist`: func(c *Config) { c.Query = "select * from nothing" },
			"division by zero":                  func(c *Config) { c.Query = "select 1/(3-i) from generate_series(1,3) i" },
			`role "nobody" does not exist`:      func(c *Config) { c.Origin += "&user=nobody" },
			"connection refused":                func(c *Config) { c.Origin = "postgres://" + testserver.FreeAddr(t) },
			"not a URL like":                    func(c *Config) { c.Origin = "postgres://ann:a/b@127.0.0.1" },
			"--bystander-query":                 func(c *Config) { c.Scenario.Contended, c.BystanderQuery = true, "selec" },
			"of --pool 20":                      func(c *Config) { c.Pool = 20 },
			"longer than --timeout":             func(c *Config) { c.Query, c.Timeout = "select pg_sleep(600)", 100*ms },
		} {
			config := drill("cold", "select 1")
			spoil(&config)
			_, err := Run(t.Context(), config, func(string, float64) { t.Errorf("%s: the drill began", cause) })
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %s", err, cause)
			}
			testserver.Await(t, "the drill's queries and connections to end", func() bool {
				return ask("select count(*) from pg_stat_activity where application_name = 'corral drill'") == 0
			})
		}
	})
}
