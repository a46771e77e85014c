package database

import (
	"context"

	"github.com/jackc/pglogrepl"
)

// This file tells whether an application's connection is to the feed's database, or to a copy of it.

// EpochOf returns the epoch that a leader of the group would have on q's database.
func (db *DB) EpochOf(ctx context.Context, q Querier) (uint64, error) {
	texts, err := q.Texts(ctx, "select "+epochSQL, db.Name, db.triggerNames())
	if err != nil {
		return 0, err
	}
	return epochOf(texts[0]), nil
}

const originSQL = `(select system_identifier from pg_control_system()) || ' ' || current_database()`

// OriginOf returns a text that is the same for a database and for its physical replicas.
func OriginOf(ctx context.Context, q Querier) (string, error) {
	texts, err := q.Texts(ctx, "select "+originSQL)
	if err != nil {
		return "", err
	}
	return texts[0], nil
}

// Primary is how the feed's database stands.
type Primary struct {
	Epoch   uint64
	Origin  string
	Flushed pglogrepl.LSN // the feed has been sent nothing after this
}

// Primary reads that.
func (db *DB) Primary(ctx context.Context) (p Primary, _ error) {
	const sql = "select " + epochSQL + ", " + originSQL + ", pg_current_wal_flush_lsn()::text"
	var epoch string
	err := db.scan(ctx, sql, []any{db.Name, db.triggerNames()}, &epoch, &p.Origin, &p.Flushed)
	p.Epoch = epochOf(epoch)
	return p, err
}
