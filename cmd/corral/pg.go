package main

import (
	"context"
	"errors"
	"os"
	"regexp"

	"github.com/corral/corral/corralpg/admin"
)

type pgCmd struct {
	URL   string `required:"" help:"A direct connection to the primary, as in postgres://user:password@host/database."`
	Group string `required:"" placeholder:"NAME" help:"The Name of the Group that the feed is for."`

	Setup   pgSetupCmd   `cmd:"" help:"Print the SQL that prepares the database for the group's feed, or run it."`
	Status  pgStatusCmd  `cmd:"" help:"Show the slot, who follows it, and the tables that are missing or imprecise."`
	Explain pgExplainCmd `cmd:"" help:"Show what a loader would depend on if it ran a query, and why."`
	Remove  pgRemoveCmd  `cmd:"" help:"Print the SQL that drops the slot, the publication and the triggers, or run it."`
}

type pgSetupCmd struct {
	Table []string `placeholder:"TABLE" help:"The tables to publish, named as in SQL. The default is every one that can be."`
	Apply bool     `help:"Run the SQL too, which needs a superuser."`
}

func (*pgSetupCmd) Help() string {
	return "It never makes a write fail: it skips and names the tables whose writes would. " +
		"It is safe to repeat, so run it after each migration that adds a table, and after a failover."
}

func (c *pgSetupCmd) Run(ctx context.Context, pg *pgCmd) error {
	o := admin.Options{URL: pg.URL, Group: pg.Group, Tables: c.Table, Apply: c.Apply}
	return lastProblem(admin.Setup(ctx, os.Stdout, o))
}

type pgStatusCmd struct{}

func (*pgStatusCmd) Help() string {
	return "The exit status is 1 if the set-up or a setting of the server is at fault."
}

func (*pgStatusCmd) Run(ctx context.Context, pg *pgCmd) error {
	return lastProblem(admin.Status(ctx, os.Stdout, admin.Options{URL: pg.URL, Group: pg.Group}))
}

type pgExplainCmd struct {
	SQL string `arg:"" help:"One query, which may have parameters such as $$1."`
}

func (*pgExplainCmd) Help() string {
	return "It does not run the query. The role and the search_path are those of --url, so give it the application's. " +
		"Put -- before a query that starts with a comment."
}

func (c *pgExplainCmd) Run(ctx context.Context, pg *pgCmd) error {
	return admin.Explain(ctx, os.Stdout, admin.Options{URL: pg.URL, Group: pg.Group}, c.SQL)
}

type pgRemoveCmd struct {
	Apply bool `help:"Run the SQL too, which needs a superuser."`
}

func (*pgRemoveCmd) Help() string { return "It refuses while a feed follows the slot." }

func (c *pgRemoveCmd) Run(ctx context.Context, pg *pgCmd) error {
	return admin.Remove(ctx, os.Stdout, admin.Options{URL: pg.URL, Group: pg.Group, Apply: c.Apply})
}

// A problem is a line, with the indented ones after it.
var problem = regexp.MustCompile(`.+(\n[ \t].*)*`)

// lastProblem prints all but the last of the errors that err joins, so that each gets a line of its own.
func lastProblem(err error) error {
	if err == nil {
		return nil
	}
	problems := problem.FindAllString(err.Error(), -1)
	last := len(problems) - 1
	for _, text := range problems[:last] {
		printLine(text)
	}
	return errors.New(problems[last])
}
