package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Status writes how the group's slot stands, who follows it, and which tables are missing or imprecise. It returns an
// error if the set-up or a setting of the server is at fault.
func Status(ctx context.Context, out io.Writer, o Options) error {
	return withSession(ctx, out, o, func(s *session) error {
		if err := s.slotStatus(ctx); err != nil {
			return err
		}
		if err := s.tableStatus(ctx); err != nil {
			return err
		}
		return errors.Join(s.serverProblems(ctx), s.state.SetupProblem())
	})
}

// line writes a text beside its label.
func (s *session) line(label, format string, args ...any) {
	const width = 14
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n"+strings.Repeat(" ", width))
	fmt.Fprintf(s.out, "%-*s%s\n", width, label, text)
}

func (s *session) slotStatus(ctx context.Context) error {
	s.line("database", "%s", s.state.Database)
	slot := s.state.Slot
	switch {
	case !slot.Exists:
		s.line("slot", "%s, which does not exist", slot.Name)
		return nil
	case slot.Lost:
		s.line("slot", "%s, which is lost", slot.Name)
		return nil
	}

	var behind, retained, limit string
	const sql = `select pg_size_pretty($1::bigint), pg_size_pretty($2::bigint), pg_size_pretty($3::bigint)`
	err := s.db.QueryRow(ctx, sql, slot.Behind, slot.Retained, s.state.MaxRetainedWAL).Scan(&behind, &retained, &limit)
	if err != nil {
		return err
	}
	s.line("slot", "%s", slot.Name)
	if slot.PID == 0 {
		s.line("followed by", "nobody")
	} else {
		s.line("followed by", "%s", strings.TrimPrefix(slot.Follower, "corral "))
	}
	s.line("lag", "%s of WAL", behind)
	if s.state.MaxRetainedWAL < 0 {
		s.line("retained WAL", "%s, with no limit", retained)
	} else {
		s.line("retained WAL", "%s, of %s at most", retained, limit)
	}
	return nil
}

func (s *session) tableStatus(ctx context.Context) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	var followed, missing []table
	for _, t := range tables {
		if t.WhyUnfollowed() == "" {
			followed = append(followed, t)
		} else {
			missing = append(missing, t)
		}
	}

	s.line("tables", "%d of %d are followed", len(followed), len(tables))
	for _, t := range missing {
		why := t.whyUnpublishable()
		if why == "" {
			why = t.WhyUnfollowed()
		}
		s.line("missing", "%s: %s", t.Name, why)
	}
	for _, t := range followed {
		if len(t.impreciseColumns()) > 0 {
			s.line("imprecise", "%s", t.advice())
		}
		if slices.ContainsFunc(t.parts, func(p part) bool { return p.Identity == "f" && p.HasLargeValues }) {
			s.line("costly", "%s has large values, which its REPLICA IDENTITY FULL writes to the log at each UPDATE.", t.Name)
		}
	}
	return nil
}
