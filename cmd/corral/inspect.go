package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/corral/corral/internal/operate"
	"github.com/corral/corral/internal/storeurl"
)

const keyHelp = "KEY is the key's text: a string as it is, an integer in decimal, the fields of a struct joined by " +
	"commas. A string that is empty or unprintable, and a field with a comma, is quoted as in Go. " +
	"Put -- before a key that starts with a dash."

// fleetFlags name a running cache.
type fleetFlags struct {
	Store   string        `required:"" placeholder:"URL" help:"redis://, rediss://, redis+cluster://, redis+sentinel:// or memcached://, as the nodes have it."`
	Name    string        `required:"" help:"The cache's Name."`
	Timeout time.Duration `default:"5s" help:"Deadline of a store call."`
}

func (f *fleetFlags) check() error {
	switch {
	case f.Store == "" || f.Store == "memory":
		return errors.New("--store must be a server: another process's memory cannot be reached")
	case f.Name == "":
		return errors.New("--name is empty")
	case f.Timeout <= 0:
		return errors.New("--timeout must be positive")
	}
	return nil
}

func (f *fleetFlags) withFleet(ctx context.Context, do func(*operate.Fleet) error) error {
	if err := f.check(); err != nil {
		return err
	}
	s, closeStore, err := storeurl.Open(ctx, f.Store)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // the work is done by then
	fleet := operate.Open(s, f.Name, f.Timeout)
	defer fleet.Close()
	return do(fleet)
}

type inspectCmd struct {
	fleetFlags
	JSON bool     `help:"Print one JSON object, which has the whole of each value."`
	Keys []string `arg:"" name:"key" help:"The keys to show."`
}

func (*inspectCmd) Help() string {
	return "It changes nothing, and exits 1 if the name or a key is not found.\n\n" + keyHelp
}

func (c *inspectCmd) Run(ctx context.Context) error {
	return c.withFleet(ctx, func(fleet *operate.Fleet) error {
		report, err := fleet.Inspect(ctx, c.Keys)
		switch {
		case report == nil:
			return err
		case c.JSON:
			return cmp.Or(report.WriteJSON(os.Stdout), err)
		}
		return cmp.Or(report.WriteText(os.Stdout), err)
	})
}
