package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/drill"
	"github.com/corral/corral/internal/report"
)

type drillCmd struct {
	Scenario drill.Scenario    `default:"expiry" help:"One of the scenarios above."`
	Strategy []corral.Strategy `placeholder:"NAME" help:"Which of naive, xfetch, xfetch-singleflight, lock, swr and auto to try. Default: all."`
	JSON     bool              `help:"Print one JSON object rather than the table."`
	HTML     string            `placeholder:"FILE" help:"Also write a self-contained page with charts."`

	Rate        int           `group:"Traffic" default:"500" help:"Requests a second, over all nodes."`
	Duration    time.Duration `group:"Traffic" default:"18s" help:"How long each strategy gets that rate."`
	Timeout     time.Duration `group:"Traffic" default:"5s" help:"When a request gives up."`
	Callers     int           `group:"Traffic" default:"10000" help:"In cold: callers at once, over all nodes."`
	Keys        int           `group:"Traffic" default:"300" help:"In flush: how many keys."`
	DeleteEvery time.Duration `group:"Traffic" default:"2s" help:"In invalidate: the time between deletes."`

	Store        string         `group:"Fleet" default:"memory" placeholder:"URL" help:"memory (the default), redis://, rediss://, redis+cluster://, redis+sentinel:// or memcached://."`
	Nodes        int            `group:"Fleet" default:"8" help:"Caches in the fleet, each with a store client of its own."`
	TTL          *time.Duration `group:"Fleet" placeholder:"D" help:"How long a value is fresh. Default: 3s; 1m in cold, flush and invalidate."`
	StaleIfError *time.Duration `group:"Fleet" placeholder:"D" help:"How long past its TTL a value is served when loads fail. Default: 0; 1m in origin-down."`
	Beta         float64        `group:"Fleet" default:"1" help:"How eagerly auto and the xfetch strategies refresh."`
	Limiter      int            `group:"Fleet" default:"2" help:"In flush: loads at once on a node that has a limiter."`
	StoreTimeout time.Duration  `group:"Fleet" default:"250ms" help:"Deadline of a store call."`

	LoadTime time.Duration `group:"Origin" default:"300ms" help:"How long a query takes in the model."`
	Pool     int           `group:"Origin" default:"20" help:"Connections to the origin, model or real. Further loads queue."`
	Origin   string        `group:"Origin" placeholder:"URL" help:"A postgres:// database to use instead of the model. It really is stampeded: never name production."`
	Query    string        `group:"Origin" placeholder:"SQL" help:"The statement that each load runs there, as it is."`
}

func (*drillCmd) Help() string {
	var help strings.Builder
	help.WriteString("Sends the same traffic through a fleet of real caches under each strategy. The origin is a model " +
		"of a database, unless you name one with --origin: the drill then really does stampede that database.\n\n" +
		"The store is never harmed. Flushes and outages are simulated in the client, and the drill removes the keys " +
		"that it wrote.\n\nScenarios:\n\n")
	for _, s := range drill.Scenarios {
		fmt.Fprintf(&help, "  %-13s%s\n", s.Name, s.Purpose)
	}
	return help.String()
}

func (c *drillCmd) Run(ctx context.Context) error {
	if err := checkWritable(c.HTML); err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	progress, clearProgress := showProgress()
	found, err := drill.Run(ctx, c.config(), progress)
	clearProgress()
	if err != nil {
		return err
	}

	if c.JSON {
		err = report.JSON(os.Stdout, found)
	} else {
		err = report.Text(os.Stdout, found, isTerminal(os.Stdout))
	}
	for _, warning := range found.Warnings {
		printLine("warning: " + warning)
	}
	if c.HTML != "" {
		err = errors.Join(err, writePage(c.HTML, found))
	}
	return err
}

func (c *drillCmd) config() drill.Config {
	config := drill.Config{
		Scenario: c.Scenario, Strategies: drill.Strategies,
		Rate: c.Rate, Duration: c.Duration, Timeout: c.Timeout, Callers: c.Callers, Keys: c.Keys,
		DeleteEvery: c.DeleteEvery,
		Store:       c.Store, Nodes: c.Nodes, TTL: c.Scenario.TTL, StaleIfError: c.Scenario.StaleIfError, Beta: c.Beta,
		Limiter: c.Limiter, StoreTimeout: c.StoreTimeout,
		LoadTime: c.LoadTime, Pool: c.Pool, Origin: c.Origin, Query: c.Query,
	}
	if len(c.Strategy) > 0 {
		config.Strategies = nil
		for _, strategy := range c.Strategy {
			if !slices.Contains(config.Strategies, strategy) {
				config.Strategies = append(config.Strategies, strategy)
			}
		}
	}
	if c.TTL != nil {
		config.TTL = *c.TTL
	}
	if c.StaleIfError != nil {
		config.StaleIfError = *c.StaleIfError
	}
	return config
}

// checkWritable finds a bad path before the drill rather than after it, and leaves the path as it was.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		defer os.Remove(path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	return file.Close()
}

func writePage(path string, found *drill.Report) error {
	var page bytes.Buffer
	if err := report.HTML(&page, found); err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o666)
}

// showProgress draws a bar on standard error, if that is a terminal.
func showProgress() (show drill.Progress, erase func()) {
	const steps = 1000
	bar := progressbar.NewOptions(steps,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(isTerminal(os.Stderr)),
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetWidth(24),
	)
	show = func(running string, done float64) {
		bar.Describe("Drilling " + running)
		_ = bar.Set(min(int(done*steps), steps-1)) // a bar that fails to draw is no reason to stop
	}
	return show, func() {
		if isTerminal(os.Stderr) {
			_ = bar.Clear()
		}
	}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
