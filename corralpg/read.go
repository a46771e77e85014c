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
	catalogHas, err := t.loadCatalog(ctx, decoder)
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

		if committed.HasDDL && !catalogHas.Shows(committed.XID) {
			if err := t.awaitVisible(ctx, committed.XID); err != nil {
				return err
			}
			catalogHas, err = t.loadCatalog(ctx, decoder)
			if err != nil {
				return err
			}
		}
		if err := t.backlog.add(ctx, committed); err != nil {
			return err
		}
	}
}

// loadCatalog gives the decoder the tables as they are now, and returns a snapshot whose DDL they show. That may be
// ahead of the slot, so the progress is held until the slot has caught up. Otherwise:
//
//  1. A value depends on a row by an indexed column. The row changes, and its writer calls Sync.
//  2. The index is dropped, and a new leader reads the catalog.
//  3. It does not list that column for the row's change, and Sync returns before the gap that the DDL makes.
func (t *term) loadCatalog(ctx context.Context, decoder *stream.Decoder) (database.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	before, err := t.db.Snapshot(ctx)
	if err != nil {
		return database.Snapshot{}, err
	}
	tables, err := catalog.All(ctx, t.db)
	if err != nil {
		return database.Snapshot{}, fmt.Errorf("reading the catalog: %w", err)
	}
	after, err := t.mark(ctx)
	if err != nil {
		return database.Snapshot{}, err
	}
	decoder.SetTables(tables)
	if !mutant.Without(mutant.HeldProgress) {
		t.backlog.holdUntil(pglogrepl.LSN(after.position.Offset))
	}
	return before, nil
}
