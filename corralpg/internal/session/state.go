package session

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
)

// A Scope is all that decides which tables and policies a statement's text stands for. Sessions with the same one can
// share what is known of a statement.
type Scope struct {
	Server    string // when it started
	Database  string
	Role      string
	Schemas   string // a JSON array
	Temporary string // the names of the session's temporary relations
	Standby   bool
}

// SearchPath returns the schemas, without the temporary one.
func (s Scope) SearchPath() (schemas []string) {
	_ = json.Unmarshal([]byte(s.Schemas), &schemas) // State has marshaled it
	return schemas
}

// State is how a session stands.
type State struct {
	Scope

	Pooled bool // the next transaction may get another of the server's sessions, or another server

	// Of a standby.
	Replayed   pglogrepl.LSN
	LastCommit time.Duration // how long ago the last one that it has replayed was made
}

// The start is in binary, since its text depends on the session's time zone.
const stateSQL = `select pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()),
	pg_catalog.current_database(), current_user, pg_catalog.array_to_json(pg_catalog.current_schemas(true)),
	pg_catalog.pg_is_in_recovery(), pg_catalog.pg_last_wal_replay_lsn(), pg_catalog.pg_backend_pid(),
	pg_catalog.date_part('epoch', pg_catalog.clock_timestamp() - pg_catalog.pg_last_xact_replay_timestamp())`

const temporarySQL = `select c.relname from pg_depend d join pg_class c on c.oid = d.objid
	where d.refclassid = 'pg_namespace'::regclass and d.refobjid = pg_my_temp_schema() and d.classid = 'pg_class'::regclass
	order by 1`

// State takes a second round trip if the session has ever had a temporary object.
func (c Conn) State(ctx context.Context) (*State, error) {
	results, err := c.send(ctx, Statement{SQL: stateSQL})
	if err != nil {
		return nil, err
	}
	row := results[0][0]
	s := &State{
		Scope:  Scope{Server: string(row[0]), Database: string(row[1]), Role: string(row[2]), Standby: string(row[4]) == "t"},
		Pooled: string(row[6]) != strconv.FormatUint(uint64(c.PID()), 10),
	}
	if s.Standby {
		if s.Replayed, err = pglogrepl.ParseLSN(string(row[5])); err != nil {
			return nil, err
		}
		seconds, _ := strconv.ParseFloat(string(row[7]), 64) // it is NULL until there is one
		s.LastCommit = time.Duration(seconds * float64(time.Second))
	}

	var schemas []string
	if err := json.Unmarshal(row[3], &schemas); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(schemas, isTemporary) {
		names, err := c.Texts(ctx, temporarySQL)
		if err != nil {
			return nil, err
		}
		s.Temporary = strings.Join(names, "\x00")
	}
	lasting, err := json.Marshal(slices.DeleteFunc(schemas, isTemporary))
	s.Schemas = string(lasting)
	return s, err
}

func isTemporary(schema string) bool { return strings.HasPrefix(schema, "pg_temp_") }

// UnusualText returns a setting under which the server does not read SQL as package sqltext does, or "".
func (c Conn) UnusualText() string {
	if c.ParameterStatus("standard_conforming_strings") == "off" {
		return "standard_conforming_strings is off"
	}
	encoding := c.ParameterStatus("client_encoding")
	if encoding != "UTF8" && encoding != c.ParameterStatus("server_encoding") {
		return "client_encoding is " + encoding
	}
	return ""
}
