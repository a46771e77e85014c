package database

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// This file says what is wrong with a set-up, and how to put it right.

// PostgreSQL's error codes.
const (
	LockNotAvailable      = "55P03"
	ObjectInUse           = "55006"
	InsufficientPrivilege = "42501"

	tooManyConnections = "53300"
	syntaxError        = "42601"
	duplicateStatement = "42P05"
	unknownStatement   = "26000"
)

var errPooler = errors.New("the URL leads to a connection pooler, such as PgBouncer; give PostgreSQL's own address")

// Code returns the code of an error from PostgreSQL, and "" for any other.
func Code(err error) string {
	if fromServer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return fromServer.Code
	}
	return ""
}

// IsBadData reports whether PostgreSQL refused the value of an argument.
func IsBadData(err error) bool { return strings.HasPrefix(Code(err), "22") }

// withCure adds to an error that shows a mistake in the URL.
func withCure(err error, user string) error {
	code := Code(err)
	text := err.Error()
	isAboutReplication := strings.Contains(text, "walsender") || strings.Contains(text, "WAL sender")
	switch {
	case code == duplicateStatement, code == unknownStatement, strings.Contains(text, "startup parameter"):
		return fmt.Errorf("%w: %w", errPooler, err)
	case code == InsufficientPrivilege && isAboutReplication:
		role := pgx.Identifier{user}.Sanitize()
		return fmt.Errorf("the role may not replicate; use one that may, or run ALTER ROLE %s REPLICATION: %w", role, err)
	}
	return err
}

// SettingProblems returns what is wrong with the server, such that no feed may follow it; or nil.
func (s *State) SettingProblems() error {
	var problems []error
	// Before these, the old row in the log could have NULL in place of the default of a column that was added later.
	if s.Version < 15_0006 || s.Version >= 16_0000 && s.Version < 16_0002 {
		problems = append(problems, fmt.Errorf("PostgreSQL is %d.%d; upgrade to 15.6, 16.2 or later",
			s.Version/10000, s.Version%10000))
	}
	if s.WALLevel != "logical" {
		problems = append(problems, fmt.Errorf(
			"wal_level is %s; run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL", s.WALLevel))
	}
	if strings.Contains(s.StandbyNames, "*") {
		problems = append(problems, errors.New("synchronous_standby_names has a *, so commits would take the feed "+
			"for a standby; list the standbys by name"))
	}
	return errors.Join(problems...)
}

// UnboundedWAL returns an error if a slot that nobody follows could fill the disk.
func (s *State) UnboundedWAL() error {
	if s.MaxRetainedWAL >= 0 {
		return nil
	}
	return errors.New("max_slot_wal_keep_size is -1, so the slot would fill the disk while no feed runs; " +
		"run ALTER SYSTEM SET max_slot_wal_keep_size = '10GB', or what the disk can spare, and SELECT pg_reload_conf()")
}

// SetupProblem returns what setup has yet to make or must make again, or nil.
func (s *State) SetupProblem() error {
	var problem string
	switch {
	case !s.Slot.Exists:
		problem = "there is no replication slot " + s.Slot.Name + ", as before setup or after a failover"
	case s.Slot.Lost:
		problem = "the replication slot " + s.Slot.Name + " is lost, as when it holds more than max_slot_wal_keep_size"
	case !s.PublishesAll:
		problem = "the publication " + s.db.Name + " is missing, or leaves out some kinds of change"
	case !s.HasTriggers:
		problem = "the event triggers that report DDL are missing or disabled"
	default:
		return nil
	}
	return fmt.Errorf("%s; run corral pg setup --group %q --apply", problem, s.db.group)
}
