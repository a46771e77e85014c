package corralpg

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/stream"
	"github.com/corral/corral/internal/mutant"
)

const catalogTimeout = time.Minute

// read adds the slot's transactions to the backlog.
func (t *term) read(ctx context.Context) error {
	decoder := stream.NewDecoder(t.db)
	loaded, err := t.loadCatalog(ctx, decoder)
	if err != nil {
		return err
	}
	for {
		message, sent, err := t.conn.Next()
		if err != nil {
			return err
		}
		if message == nil {
			if !decoder.InTransaction() {
				t.backlog.advance(sent)
			}
			continue
		}
		committed := decoder.Decode(message)
		if committed == nil {
			continue
		}

		if committed.NeedsCatalog && !loaded.shows(committed) {
			if err := t.awaitVisible(ctx, committed.XID); err != nil {
				return err
			}
			loaded, err = t.loadCatalog(ctx, decoder)
			if err != nil {
				return err
			}
		}
		if err := t.backlog.add(ctx, committed); err != nil {
			return err
		}
	}
}

// A catalogVersion says when the catalog was read.
type catalogVersion struct {
	before database.Snapshot
	after  pglogrepl.LSN
}

// shows reports whether the catalog has a transaction's DDL already, so that a leader that is behind does not read it
// again for each step of a migration. The snapshot alone would not do, since ids wrap around.
func (v catalogVersion) shows(t *stream.Transaction) bool {
	return t.End <= v.after && v.before.Shows(t.XID)
}

// loadCatalog gives the decoder the tables as they are now. That may be ahead of the slot, so the progress is held
// until the slot has caught up. Otherwise:
//
//  1. A value depends on a row by an indexed column. The row changes, and its writer calls Sync.
//  2. The index is dropped, and a new leader reads the catalog.
//  3. It does not list that column for the row's change, and Sync returns before the gap that the DDL makes.
func (t *term) loadCatalog(ctx context.Context, decoder *stream.Decoder) (catalogVersion, error) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	before, err := t.db.Snapshot(ctx)
	if err != nil {
		return catalogVersion{}, err
	}
	tables, err := catalog.All(ctx, t.db)
	if err != nil {
		return catalogVersion{}, fmt.Errorf("reading the catalog: %w", err)
	}
	after, err := t.mark(ctx)
	if err != nil {
		return catalogVersion{}, err
	}
	version := catalogVersion{before: before, after: pglogrepl.LSN(after.position.Offset)}
	decoder.SetTables(tables)
	if !mutant.Without(mutant.HeldProgress) {
		t.backlog.holdUntil(version.after)
	}
	return version, nil
}
