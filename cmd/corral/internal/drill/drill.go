// Package drill rehearses a stampede: it sends the same traffic through a fleet of real caches under each strategy, and
// records what the callers and the origin went through. It uses only the library's exported API.
package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Progress hears, a few times a second, what is running and what share of the drill is done.
type Progress func(running string, done float64)

// Run carries out a drill. It removes what it wrote to the store however it ends, by ctx included.
func Run(ctx context.Context, config Config, progress Progress) (*Report, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	stores, err := openStores(ctx, &config)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	report, err := run(ctx, &config, stores, progress)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err) // an interruption, rather than whatever it cut short
	}
	switch leftBehind := stores.close(ctx); {
	case leftBehind == nil:
	case err != nil:
		err = fmt.Errorf("%w; %w", err, leftBehind)
	default:
		report.Warnings = append(report.Warnings, leftBehind.Error())
	}
	return report, err
}

func run(ctx context.Context, config *Config, stores *stores, progress Progress) (*Report, error) {
	report := &Report{Config: *config, Started: time.Now()}
	report.Store = stores.name
	newOrigin := func() origin { return newModel(config) }
	if config.Origin != "" {
		db, err := openPostgres(ctx, config)
		if err != nil {
			return nil, fmt.Errorf("origin: %w", err)
		}
		defer db.close()
		report.Origin, report.LoadTime = db.name, db.loadTime
		report.QueryIgnoresKeys = !db.takesKeys
		newOrigin = func() origin { return db }
	}
	if config.TimeoutInLoads > 0 {
		report.Timeout = max(time.Duration(config.TimeoutInLoads)*report.LoadTime, time.Millisecond)
	}

	var trials []*trial
	for _, entrant := range config.entrants() {
		trials = append(trials, newTrial(&report.Config, entrant, newOrigin()))
	}
	atOnce := 1
	if report.SideBySide = sideBySide(config, len(trials)); report.SideBySide {
		atOnce = len(trials)
	}
	for round := range slices.Chunk(trials, atOnce) {
		running, before := round[0].Entrant.String(), len(report.Results)
		if len(round) > 1 {
			running = "side by side"
		}
		results, err := runRound(ctx, round, stores, func(elapsed time.Duration) {
			share := min(1, float64(elapsed)/float64(report.span()))
			progress(running, (float64(before)+share*float64(atOnce))/float64(len(trials)))
		})
		if err != nil {
			return nil, err
		}
		report.Results = append(report.Results, results...)
	}
	report.Warnings = warnings(report)
	return report, nil
}

// sideBySide reports whether the trials can all run at once without disturbing each other. They cannot share a real
// origin, and bursts or high rates would have them compete for the processor.
func sideBySide(config *Config, trials int) bool {
	const lightRate = 6000
	return trials > 1 && config.Origin == "" && !config.Scenario.Burst && config.Rate*trials <= lightRate
}

// runRound runs trials at once, and calls tick until they have all ended.
func runRound(ctx context.Context, trials []*trial, stores *stores, tick func(time.Duration)) ([]Result, error) {
	results := make([]Result, len(trials))
	group, ctx := errgroup.WithContext(ctx)
	for i, t := range trials {
		group.Go(func() (err error) {
			if results[i], err = t.run(ctx, stores); err != nil {
				return fmt.Errorf("%v: %w", t.Entrant, err)
			}
			return nil
		})
	}
	ended := make(chan error)
	go func() { ended <- group.Wait() }()
	start, ticks := time.Now(), time.Tick(200*time.Millisecond)
	for {
		tick(time.Since(start))
		select {
		case err := <-ended:
			return results, err
		case <-ticks:
		}
	}
}

// warnings tells of what happened that the scenario did not call for, and that colours its figures.
func warnings(r *Report) []string {
	const noticeable = 250 * time.Millisecond
	var (
		lag         time.Duration
		storeErrors uint64
		found       []string
	)
	for _, result := range r.Results {
		lag = max(lag, result.lag)
		storeErrors += result.storeErrors
		if result.loadError != nil {
			found = append(found, fmt.Sprintf("a load failed under %v: %v", result.Entrant, result.loadError))
		}
	}
	if r.Scenario.ManyKeys && !r.Scenario.Contended {
		found = append(found, bottlenecks(r)...)
	}
	if r.QueryIgnoresKeys && r.Scenario.ManyKeys {
		found = append(found, "the query has no $1 for its keys, so a batch cost the origin no more than one key")
	}
	if lag > noticeable {
		found = append(found, fmt.Sprintf(
			"this machine sent requests up to %v late, and their latencies include that", lag.Round(time.Millisecond)))
	}
	if storeErrors > 0 {
		found = append(found, fmt.Sprintf(
			"%d calls to the store failed or outlasted --store-timeout, so nodes may have loaded alone", storeErrors))
	}
	return found
}

// bottlenecks tells of what held callers up other than the caps, in a scenario that is to show what the caps cost.
func bottlenecks(r *Report) (found []string) {
	var peakLoads, uncappedErrors int
	for _, result := range r.Results {
		peakLoads = max(peakLoads, result.PeakLoads)
		if !result.Capped() {
			uncappedErrors += result.Errors
		}
	}
	if peakLoads > r.Pool {
		found = append(found, fmt.Sprintf(
			"up to %d loads at once shared a --pool of %d, so the pool was a cap too", peakLoads, r.Pool))
	}
	if uncappedErrors > 0 {
		found = append(found, "requests failed or outlasted --timeout even with no cap, so not every failure is a cap's")
	}
	return found
}
