package database

import (
	"context"
	"slices"
)

// A Snapshot says which transactions readers could see at one moment.
type Snapshot struct {
	next    int64   // no id from this one on had ended
	running []int64 // nor had these
}

// Snapshot takes one.
func (db *DB) Snapshot(ctx context.Context) (Snapshot, error) {
	const sql = `
		select pg_snapshot_xmax(s)::text::bigint, array(select pg_snapshot_xip(s)::text::bigint)
		from pg_current_snapshot() s`
	var s Snapshot
	err := db.scan(ctx, sql, nil, &s.next, &s.running)
	return s, err
}

// OpenTransactions returns the ids of those that may be writing to this database, and that began before the last one
// which has ended.
func (db *DB) OpenTransactions(ctx context.Context) ([]uint32, error) {
	const sql = `
		select array(select id::xid::text::bigint from pg_snapshot_xip(pg_current_snapshot()) id
			where not exists (select from pg_stat_activity where backend_xid = id::xid and datname <> current_database()))`
	var xids []uint32
	err := db.scan(ctx, sql, nil, &xids)
	return xids, err
}

// Shows reports whether a transaction had ended, so that readers could see its commit. The log has only the low 32 bits
// of its id, which must be within 2³¹ of the snapshot's.
func (s Snapshot) Shows(xid uint32) bool {
	age := int64(int32(uint32(s.next) - xid))
	_, isRunning := slices.BinarySearch(s.running, s.next-age)
	return age > 0 && !isRunning
}
