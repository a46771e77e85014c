package admin

import (
	"context"
	"fmt"
	"io"
)

// Remove writes the SQL that drops the group's slot, publication and triggers. It refuses while a feed follows the
// slot. Replica identities stay as they are.
func Remove(ctx context.Context, out io.Writer, o Options) error {
	return withSession(ctx, out, o, func(s *session) error { return s.remove(ctx) })
}

func (s *session) remove(ctx context.Context) error {
	slot := s.state.Slot
	if slot.PID != 0 {
		return fmt.Errorf("%q is following the slot; close the group's feed in every process first", slot.Follower)
	}
	function, err := s.function(ctx)
	if err != nil {
		return err
	}
	hasFunction := function.body != ""
	if !slot.Exists && !s.state.HasPublication && !hasFunction {
		s.comment("This database has nothing of the group %q.", s.Group)
		return nil
	}

	if slot.Exists { // first, since PostgreSQL refuses if a feed has taken it meanwhile
		if err := s.dropSlot(ctx); err != nil {
			return err
		}
	}
	statements := append(s.dropTriggers(), "DROP PUBLICATION IF EXISTS "+s.db.Name)
	if hasFunction {
		statements = append(statements, "DROP FUNCTION "+s.db.Name+".report_ddl()", "DROP SCHEMA "+s.db.Name)
	}
	if err := s.run(ctx, statements...); err != nil {
		return err
	}
	s.comment("Replica identities stay as they are. ALTER TABLE ... REPLICA IDENTITY DEFAULT undoes a FULL.")
	return nil
}
