package corralpg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/record"
)

const (
	// maxTablesForName is how many tables one name may stand for: in several schemas, or by inheritance.
	maxTablesForName = 64

	// maxGenerations is how often a name is looked up for one call, while gaps keep coming.
	maxGenerations = 3
)

var errManyGaps = errors.New("the feed has one gap after another")

// Depends is for what [Feed.Tracer] cannot see, such as a read through another driver or another service. It says that
// the loader which ctx comes from reads the rows of a table whose column equals one of the values:
//
//	feed.Depends(ctx, "orders", "user_id", userID)
//
// Its value then goes when a commit changes, adds or removes such a row, and so do the values that are built from it.
// That holds for a not-found too. Call it before or after the query. Outside a loader of the feed's group it does
// nothing.
//
// table and column are written as in SQL, so "Orders" needs its quotes. A table without a schema stands for the tables
// of that name in every schema. A value is whatever pgx takes as an argument, or a slice of such. Under
// [corral.PerKey], a value that has the text of one of the batch's keys counts for that key alone.
//
// The loader depends on the whole table if there is no column or no value, if a value is nil, or if the column is not
// an integer, uuid, enum or text in an index or a foreign key. If the feed cannot follow the table, as with a view or a
// table that is not published, the value goes on any change, and is fresh for MaxLag at most. The log says why.
func (f *Feed) Depends(ctx context.Context, table, column string, values ...any) {
	if !f.core.Follows(ctx) {
		if cache, ok := f.core.LoaderOutside(ctx); ok {
			const message = "corralpg: Depends does nothing for a cache outside the feed's group"
			f.once.warn(message, "table", table, "the cache is "+cache)
		}
		return
	}
	d := dependency{table: table, column: column, values: flatten(values)}
	if err := f.depend(ctx, d); err != nil {
		f.core.Depend(ctx, engine.FeedRead{Unfollowed: true})
		f.countUnfollowed()
		if ctx.Err() == nil && f.ctx.Err() == nil {
			f.trouble.Trouble("corralpg: cannot look up a table, so a value is fresh for MaxLag at most",
				"table", table, "error", err)
		}
	}
}

// A dependency is the arguments of Depends.
type dependency struct {
	table, column string
	values        []any
}

// depend goes by the last lookup, and learns only from Depend whether that is still good. So it usually costs one call.
func (f *Feed) depend(ctx context.Context, d dependency) error {
	known := f.tables.last(d.table)
	for range maxGenerations {
		var read engine.FeedRead
		var why string
		if known != nil {
			read, why = d.readOf(known.tables)
		}
		sourcesOnly := read
		sourcesOnly.Unfollowed = false // which could not be taken back, if the lookup is out of date
		generation := f.core.Depend(ctx, sourcesOnly)
		if generation == 0 {
			return nil // the loader has returned
		}
		if known != nil && known.generation >= generation {
			f.finishDepending(ctx, d, read.Unfollowed, why)
			return nil
		}

		var err error
		known, err = f.tables.get(ctx, d.table, generation)
		if err != nil {
			return err
		}
	}
	return errManyGaps
}

func (f *Feed) finishDepending(ctx context.Context, d dependency, unfollowed bool, why string) {
	switch {
	case unfollowed:
		f.core.Depend(ctx, engine.FeedRead{Unfollowed: true})
		f.countUnfollowed()
		const message = "corralpg: cannot follow a table, so its values are fresh for MaxLag at most"
		f.once.warn(message, "table", d.table, why)
	case why != "":
		f.once.warn(impreciseMessage, "table", d.table, why)
	}
}

const impreciseMessage = "corralpg: values go on changes to more rows than they read"

func lacksOldValues(column *catalog.Column) string {
	return column.Name + ": any UPDATE or DELETE takes them, as it is not in the replica identity; see corral pg status"
}

func (f *Feed) countUnfollowed() { f.state.update(func(s *Stats) { s.Unfollowed++ }) }

// readOf returns what to depend on, and if that is more than the caller would expect, why.
func (d dependency) readOf(tables []*catalog.Table) (read engine.FeedRead, why string) {
	if why := whyUnfollowed(tables); why != "" {
		return engine.FeedRead{Unfollowed: true}, why
	}
	read.ByKey = map[string][]record.SourceName{}
	for _, t := range tables {
		column, byKey, whyNot := d.rowsOf(t)
		if column != nil && !column.HasOldValues {
			why = lacksOldValues(column)
		}
		if column == nil {
			read.Sources = append(read.Sources, t.Source())
			why = whyNot
			continue
		}
		read.Sources = append(read.Sources, column.Wildcard())
		for text, source := range byKey {
			read.ByKey[text] = append(read.ByKey[text], source)
		}
	}
	return read, why
}

func whyUnfollowed(tables []*catalog.Table) string {
	switch {
	case len(tables) == 0:
		return "there is no such table; its name is as in SQL, where capitals need quotes"
	case len(tables) > maxTablesForName:
		return fmt.Sprintf("the name stands for more than %d tables, in several schemas or by inheritance", maxTablesForName)
	}
	for _, t := range tables {
		if why := t.WhyUnfollowed(); why != "" {
			return t.Name + ": " + why
		}
	}
	return ""
}

// rowsOf returns the source of each value, by its text. The column is nil if only the whole table will do.
func (d dependency) rowsOf(t *catalog.Table) (_ *catalog.Column, _ map[string]record.SourceName, whyNot string) {
	if d.column == "" || len(d.values) == 0 {
		return nil, nil, ""
	}
	column := t.Columns[unquote(d.column)]
	if column == nil {
		return nil, nil, t.Name + " has no column " + d.column
	}
	if why := column.WhyImprecise(); why != "" {
		return nil, nil, column.Name + ": " + why
	}
	byKey := make(map[string]record.SourceName, len(d.values))
	for _, value := range d.values {
		text, isText := textOf(value, column.Class)
		source, isValid := column.SourceOfInput(text)
		if !isText || !isValid {
			return nil, nil, fmt.Sprintf("%s: a value of type %T is nil, or no %s", column.Name, value, column.Class)
		}
		byKey[text] = source
	}
	return column, byKey, ""
}

// unquote returns the name that an identifier in SQL stands for.
func unquote(identifier string) string {
	if len(identifier) > 2 && strings.HasPrefix(identifier, `"`) && strings.HasSuffix(identifier, `"`) {
		return strings.ReplaceAll(identifier[1:len(identifier)-1], `""`, `"`)
	}
	return sqltext.Fold(identifier)
}
