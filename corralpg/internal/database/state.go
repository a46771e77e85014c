package database

import (
	"context"
	"crypto/sha256"
	"encoding/binary"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/internal/mutant"
)

// State is how the server and the group's objects in it stand.
type State struct {
	db *DB

	Epoch          uint64
	Database       string
	Version        int // such as 150006
	WALLevel       string
	StandbyNames   string // synchronous_standby_names
	MaxRetainedWAL int64  // max_slot_wal_keep_size in bytes, or -1
	FreeSlots      int

	HasPublication bool
	PublishesAll   bool // it has the options that setup gives it
	HasTriggers    bool
	Slot           Slot
}

// A Slot is the group's replication slot. Slots belong to the whole server, so its name ends in the database's OID.
type Slot struct {
	Name   string
	Exists bool
	Lost   bool

	PID      int    // of the server's process that is using it, or 0
	Follower string // that one's application_name

	Confirmed pglogrepl.LSN // the next leader gets every commit after this
	Behind    int64         // bytes of the log after that
	Retained  int64         // bytes of the log that are kept for it
}

// epochSQL gives a text that changes with everything that can change what queries return, or what the feed is sent,
// and leaves no message in the log. The first leader in a new epoch deletes every value. It has:
//
//   - The server's start, for a failover or a restore.
//   - The reset of its statistics, for a crash, which can undo commits that loaders have read.
//   - The versions of the publication and of the event triggers. No trigger reports that it was disabled for a while.
//   - The published partitions that are being detached concurrently, whose rows are gone before that command ends.
const epochSQL = `concat_ws(' ',
	extract(epoch from pg_postmaster_start_time()),
	(select extract(epoch from stats_reset) from pg_stat_archiver),
	(select oid || ':' || xmin from pg_publication where pubname = $1::name),
	(select string_agg(xmin::text, ',' order by oid) from pg_event_trigger where evtname = any ($2::name[])),
	(select string_agg(inhrelid::text, ',' order by inhrelid) from pg_inherits where inhdetachpending and exists (
		select from pg_publication_rel r join pg_publication p on p.oid = r.prpubid
		where p.pubname = $1::name and r.prrelid in (select pg_partition_ancestors(inhparent)))))`

func epochOf(text string) uint64 {
	if mutant.Without(mutant.Epochs) {
		return 1
	}
	hash := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(hash[:]) | 1
}

// EpochAtURL asks on a new connection. After a failover, the pool's may still be to a server that the URL has left.
func (db *DB) EpochAtURL(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, db.Config().ConnConfig)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	var epoch string
	err = conn.QueryRow(ctx, "select "+epochSQL, db.Name, db.triggerNames()).Scan(&epoch)
	return epochOf(epoch), err
}

// The publication's pubgencols is new in PostgreSQL 18.
const stateSQL = `
select ` + epochSQL + `,
	current_database(),
	current_setting('server_version_num')::int,
	current_setting('wal_level'),
	current_setting('synchronous_standby_names'),
	pg_size_bytes(current_setting('max_slot_wal_keep_size')),
	current_setting('max_replication_slots')::int - (select count(*) from pg_replication_slots),
	p.oid is not null,
	coalesce(p.pubinsert and p.pubupdate and p.pubdelete and p.pubtruncate and not p.pubviaroot
		and to_jsonb(p) ->> 'pubgencols' is distinct from 'n', false),
	(select count(*) = cardinality($2::name[]) from pg_event_trigger
		where evtname = any ($2::name[]) and evtenabled = 'A'),
	wanted.name,
	s.slot_name is not null,
	coalesce(s.wal_status = 'lost', false),
	coalesce(s.active_pid, 0),
	coalesce((select application_name from pg_stat_get_activity(s.active_pid) where s.active), ''),
	coalesce(s.confirmed_flush_lsn, '0/0')::text,
	coalesce(pg_current_wal_lsn() - s.confirmed_flush_lsn, 0)::bigint,
	coalesce(pg_current_wal_lsn() - s.restart_lsn, 0)::bigint
from (select $1::name || '_' || oid as name from pg_database where datname = current_database()) wanted
left join pg_replication_slots s on s.slot_name = wanted.name
left join pg_publication p on p.pubname = $1::name`

// State reads the state.
func (db *DB) State(ctx context.Context) (*State, error) {
	s := &State{db: db}
	var epoch string
	err := db.scan(ctx, stateSQL, []any{db.Name, db.triggerNames()},
		&epoch, &s.Database, &s.Version, &s.WALLevel, &s.StandbyNames, &s.MaxRetainedWAL, &s.FreeSlots,
		&s.HasPublication, &s.PublishesAll, &s.HasTriggers,
		&s.Slot.Name, &s.Slot.Exists, &s.Slot.Lost, &s.Slot.PID, &s.Slot.Follower,
		&s.Slot.Confirmed, &s.Slot.Behind, &s.Slot.Retained,
	)
	if err != nil {
		return nil, err
	}
	s.Epoch = epochOf(epoch)
	return s, nil
}
