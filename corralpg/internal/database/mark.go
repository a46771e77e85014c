package database

import (
	"context"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/internal/record"
)

// A mark is a position in the log that every commit so far is before, and that the feed will be sent without delay.

// The contents of the feed's messages in the log.
const (
	SyncMessage    = "sync"    // somebody is waiting for the feed to get here
	DDLMessage     = "ddl"     // the schema has changed; a space and the command's tag follow
	CatalogMessage = "catalog" // it has changed in a way that takes no value, but that the leader must know
)

// The feed is sent only what has been flushed, so a message is committed if anything has not. An idle server gets none,
// and stays idle.
const markSQL = `
select ` + epochSQL + `,
	case when $3::text = '' and inserted <= pg_current_wal_flush_lsn() then inserted
	else pg_logical_emit_message(true, $1::name::text, $3::text) end::text
from pg_current_wal_insert_lsn() inserted`

// Mark is for the leader.
func (db *DB) Mark(ctx context.Context) (record.Position, error) { return db.mark(ctx, "") }

// MarkForSync also tells the leader to say at once when it has reached the mark.
func (db *DB) MarkForSync(ctx context.Context) (record.Position, error) {
	return db.mark(ctx, SyncMessage)
}

func (db *DB) mark(ctx context.Context, message string) (record.Position, error) {
	var epoch string
	var lsn pglogrepl.LSN
	err := db.scan(ctx, markSQL, []any{db.Name, db.triggerNames(), message}, &epoch, &lsn)
	if err != nil {
		return record.Position{}, err
	}
	return record.Position{Epoch: epochOf(epoch), Offset: uint64(lsn)}, nil
}

// AwaitStandbys returns once the synchronous standbys have every commit so far, so that none is still held back from
// readers for their sake.
func (db *DB) AwaitStandbys(ctx context.Context) error {
	const sql = `select set_config('synchronous_commit', 'remote_apply', true), pg_logical_emit_message(true, $1, '')`
	return db.scan(ctx, sql, []any{db.Name}, nil, nil)
}
