package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/internal/mutant"
)

// Setup writes the SQL that the group's feed still needs: a publication, event triggers and a replication slot.
// Where it is cheap, that also sets the replica identity which makes a table precise. Comments name the tables that are
// skipped or imprecise, and say what to do.
//
// It never makes a write fail, and is safe to repeat: run it after a migration that adds tables. If a setting of the
// server is at fault, it changes nothing and returns an error that says what to set.
func Setup(ctx context.Context, out io.Writer, o Options) error {
	return withSession(ctx, out, o, func(s *session) error {
		problems := s.serverProblems(ctx)
		if problems != nil && s.Apply {
			return problems
		}
		return errors.Join(s.setup(ctx), problems)
	})
}

// serverProblems returns what only the server's operator can put right, or nil.
func (s *session) serverProblems(ctx context.Context) error {
	problems := []error{s.state.SettingProblems(), s.state.UnboundedWAL()}
	if !s.state.Slot.Exists && s.state.FreeSlots <= 0 {
		problems = append(problems, errors.New("no slot is free; raise max_replication_slots, and restart PostgreSQL"))
	}
	if s.state.Slot.PID == 0 { // otherwise a feed has shown that it works
		problems = append(problems, s.tryToReplicate(ctx))
	}
	return errors.Join(problems...)
}

func (s *session) tryToReplicate(ctx context.Context) error {
	conn, err := s.db.ConnectToReplicate(ctx, database.Timeout)
	if database.Code(err) == database.InsufficientPrivilege { // this need not be the feed's role
		return nil
	}
	if err == nil {
		conn.Close(ctx)
	}
	return err
}

func (s *session) setup(ctx context.Context) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	if !s.Apply {
		s.comment("Run this with psql -v ON_ERROR_STOP=1. If a lock times out, print and run it again.")
	}
	// The triggers come before the tables, since they keep a migration from making those tables' writes fail.
	if err := s.setUpPublication(ctx); err != nil {
		return err
	}

	var skipped []error
	for _, t := range tables {
		why, err := s.setUpTable(ctx, t)
		if database.Code(err) == database.LockNotAvailable {
			const busy = "skipped %s: a long transaction or a vacuum is using it; run setup again"
			skipped = append(skipped, fmt.Errorf(busy, t.Name))
		} else if err != nil {
			return fmt.Errorf("%s: %w", t.Name, err)
		}
		if why != "" && len(s.Tables) > 0 {
			skipped = append(skipped, fmt.Errorf("skipped %s: %s", t.Name, why))
		}
	}

	if err := s.setUpSlot(ctx); err != nil {
		return err
	}
	if s.Apply {
		skipped = append(skipped, s.sumUp(ctx))
	}
	return errors.Join(skipped...)
}

func (s *session) sumUp(ctx context.Context) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	var followed, imprecise int
	for _, t := range tables {
		if t.WhyUnfollowed() != "" {
			continue
		}
		followed++
		if len(t.impreciseColumns()) > 0 {
			imprecise++
		}
	}
	s.comment("The group %q is set up in the database %q. Tables followed: %d, of which imprecise: %d. Skipped: %d.",
		s.Group, s.state.Database, followed, imprecise, len(tables)-followed)
	return nil
}

func (s *session) setUpPublication(ctx context.Context) error {
	statements, err := s.triggerStatements(ctx)
	if err != nil {
		return err
	}
	// Through its root, a partition's TRUNCATE would not be sent.
	options := "(publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
	if s.state.Version >= 18_0000 { // which otherwise refuses writes to a table whose identity has such a column
		options += ", publish_generated_columns = stored"
	}
	options += ")"
	if !s.state.HasPublication {
		statements = append(statements, "CREATE PUBLICATION "+s.db.Name+" WITH "+options)
	} else if !s.state.PublishesAll {
		statements = append(statements, "ALTER PUBLICATION "+s.db.Name+" SET "+options)
	}
	if len(statements) == 0 {
		return nil
	}
	return s.run(ctx, statements...)
}

// setUpTable returns why the table cannot be published, if it cannot.
//
// It locks out writers, which ALTER PUBLICATION does not. Otherwise:
//
//  1. A transaction changes a row.
//  2. The table is published, and a value that depends on the old row is kept.
//  3. The transaction commits. The slot does not send its change, which is from before the table was published.
func (s *session) setUpTable(ctx context.Context, t table) (whyNot string, _ error) {
	if why := t.whyUnpublishable(); why != "" {
		s.comment("Skipped %s: %s", t.Name, why)
		return why, nil
	}

	lock := "SHARE ROW EXCLUSIVE"
	var changes []string
	switch {
	case len(t.impreciseColumns()) == 0:
	case t.whyNotFull() == "":
		lock = "ACCESS EXCLUSIVE"
		// The triggers would look at every partition, for each partition.
		changes = slices.Concat([]string{"SET LOCAL " + mending + " = on"}, t.setFull(), []string{"RESET " + mending})
	default:
		s.comment("%s", t.advice())
	}
	if !t.Published {
		changes = append(changes, "ALTER PUBLICATION "+s.db.Name+" ADD TABLE ONLY "+t.Name)
	}
	if len(changes) == 0 {
		return "", nil
	}

	statements := []string{"SET LOCAL lock_timeout = '" + lockTimeout + "'"}
	if !mutant.Without(mutant.LockToPublish) {
		statements = append(statements, "LOCK TABLE "+t.Name+" IN "+lock+" MODE")
	}
	return "", s.run(ctx, append(statements, changes...)...)
}

// setUpSlot comes last. A slot cannot read the part of the log from before its publication.
func (s *session) setUpSlot(ctx context.Context) error {
	slot := s.state.Slot
	if slot.Exists && !slot.Lost && s.state.HasPublication {
		return nil
	}
	if slot.Exists {
		if err := s.dropSlot(ctx); err != nil {
			return err
		}
	}
	s.comment("This waits for the transactions that are running to end, and holds up none.")
	arguments := "'" + slot.Name + "', 'pgoutput'"
	if s.state.Version >= 17_0000 {
		arguments += ", failover => true"
	}
	return s.run(ctx, "SELECT pg_catalog.pg_create_logical_replication_slot("+arguments+")")
}

func (s *session) dropSlot(ctx context.Context) error {
	return s.run(ctx, "SELECT pg_catalog.pg_drop_replication_slot('"+s.state.Slot.Name+"')")
}
