// Package admin prepares a database for a group's feed, and reports on it. It is what "corral pg" runs; call it
// yourself from a migration or a test.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/corral/corral/corralpg/internal/database"
)

// Options say which feed is meant, and what to do.
type Options struct {
	// URL is a direct connection to the primary. Applying needs a superuser.
	URL string

	// Group is the Name of the corral.Group.
	Group string

	// Tables are those that Setup is to publish, named as in SQL; without a schema, in every one. The default is every
	// table that can be published, except those of extensions. Tables that are published stay so.
	Tables []string

	// Apply makes Setup and Remove run their SQL as well as write it.
	Apply bool
}

var errNoGroup = errors.New("the group's name is required")

// A session is one call's connection and output.
type session struct {
	Options
	db    *database.DB
	state *database.State // as it was at the start
	out   io.Writer
}

func withSession(ctx context.Context, out io.Writer, o Options, do func(*session) error) error {
	if o.Group == "" {
		return errNoGroup
	}
	db, err := database.Open(o.URL, o.Group)
	if err != nil {
		return err
	}
	defer db.Close()
	state, err := db.State(ctx)
	if err != nil {
		return err
	}
	return do(&session{Options: o, db: db, state: state, out: out})
}

// A table's lock is asked for briefly and often. The application's queries queue behind the request, so they are
// delayed by lockTimeout at most. That is also well under deadlock_timeout, so none is aborted for a deadlock.
const (
	lockTimeout = "100ms"
	lockPause   = 400 * time.Millisecond
	lockTries   = 20
)

// run writes statements, and under Apply runs them as one transaction.
func (s *session) run(ctx context.Context, statements ...string) error {
	sql := strings.Join(statements, ";\n") + ";\n"
	if len(statements) > 1 {
		fmt.Fprint(s.out, "BEGIN;\n", sql, "COMMIT;\n\n")
	} else {
		fmt.Fprintln(s.out, sql)
	}
	if !s.Apply {
		return nil
	}

	for try := 1; ; try++ {
		_, err := s.db.Exec(ctx, sql) // with no arguments it is one message, and so one transaction
		if database.Code(err) == database.InsufficientPrivilege {
			return fmt.Errorf("%w; use a superuser's URL, or leave out --apply and have one run the SQL", err)
		}
		if database.Code(err) != database.LockNotAvailable || try == lockTries {
			return err
		}
		select {
		case <-time.After(lockPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// comment writes a comment in SQL. A name may have a line break in it, which would end one.
func (s *session) comment(format string, args ...any) {
	text := strings.NewReplacer("\n", "\n-- ", "\r", "\n-- ").Replace(fmt.Sprintf(format, args...))
	fmt.Fprintf(s.out, "-- %s\n\n", text)
}
