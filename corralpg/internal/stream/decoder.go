package stream

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/changeset"
	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/internal/mutant"
)

// maxValues is how many changed values are listed for one transaction.
const maxValues = 20_000

// A Transaction is one that has committed.
type Transaction struct {
	XID     uint32
	End     pglogrepl.LSN
	Changes *changeset.Set
	Rows    uint64

	IsGap        bool   // it may have changed any value, as DDL may
	NeedsCatalog bool   // the catalog must be read again before the next one
	Command      string // the first DDL in it, such as "ALTER TABLE"
	HasSync      bool
}

// A Decoder puts a slot's messages together into transactions.
type Decoder struct {
	prefix    string                    // of the group's own messages
	tables    map[uint32]*catalog.Table // by the OID of each part
	relations map[uint32]*relation
	open      *Transaction
}

// A relation is a table or a partition as the log describes it, which may be as it was some time ago.
type relation struct {
	logged  *pglogrepl.RelationMessage
	table   *catalog.Table // nil if the catalog lacks it, as when it has been dropped since
	columns []column
}

// A column is one that is watched.
type column struct {
	*catalog.Column
	index      int  // in a row of the log, or -1 if it is not there
	inIdentity bool // so the log has its old value
}

// NewDecoder returns a decoder, which needs SetTables next.
func NewDecoder(db *database.DB) *Decoder {
	return &Decoder{prefix: db.Name, relations: map[uint32]*relation{}}
}

// SetTables replaces the catalog.
func (d *Decoder) SetTables(tables []*catalog.Table) {
	d.tables = map[uint32]*catalog.Table{}
	for _, t := range tables {
		for _, oid := range t.Parts {
			d.tables[oid] = t
		}
	}
	for _, r := range d.relations {
		d.describe(r.logged)
	}
}

func (d *Decoder) describe(logged *pglogrepl.RelationMessage) {
	r := &relation{logged: logged, table: d.tables[logged.RelationID]}
	d.relations[logged.RelationID] = r
	if r.table == nil {
		return
	}
	for name, c := range r.table.Columns {
		if !c.Watched() {
			continue
		}
		i := slices.IndexFunc(logged.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		r.columns = append(r.columns, column{Column: c, index: i, inIdentity: i >= 0 && logged.Columns[i].Flags&1 != 0})
	}
}

// InTransaction reports whether part of a transaction has come.
func (d *Decoder) InTransaction() bool { return d.open != nil }

// Decode takes the next message, and returns the transaction that it ends, or nil.
func (d *Decoder) Decode(message pglogrepl.Message) *Transaction {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		d.describe(m)
	case *pglogrepl.BeginMessage:
		d.open = &Transaction{XID: m.Xid, Changes: changeset.New(maxValues)}
	case *pglogrepl.InsertMessage:
		d.change(m.RelationID, func(c column) { d.addValue(c, m.Tuple) })
	case *pglogrepl.UpdateMessage:
		d.change(m.RelationID, func(c column) { d.addUpdate(c, m) })
	case *pglogrepl.DeleteMessage:
		d.change(m.RelationID, func(c column) { d.addOldValue(c, m.OldTuple) })
	case *pglogrepl.TruncateMessage:
		d.truncate(m.RelationIDs)
	case *pglogrepl.LogicalDecodingMessage:
		d.note(m)
	case *pglogrepl.CommitMessage:
		ended := d.open
		ended.End = m.TransactionEndLSN
		d.open = nil
		return ended
	}
	return nil
}

func (d *Decoder) change(oid uint32, addColumn func(column)) {
	d.open.Rows++
	r := d.relations[oid]
	if r.table == nil {
		d.open.IsGap = true
		d.open.NeedsCatalog = true
		return
	}
	d.open.Changes.AddTable(r.table)
	for _, c := range r.columns {
		addColumn(c)
	}
}

func (d *Decoder) addUpdate(c column, m *pglogrepl.UpdateMessage) {
	if m.OldTuple == nil { // the identity is as it was
		d.addOldValue(c, m.NewTuple)
		return
	}
	d.addOldValue(c, m.OldTuple)
	isUnchanged := c.inIdentity && m.NewTuple.Columns[c.index].DataType == pglogrepl.TupleDataTypeToast
	if !isUnchanged {
		d.addValue(c, m.NewTuple)
	}
}

func (d *Decoder) addOldValue(c column, row *pglogrepl.TupleData) {
	switch {
	case c.inIdentity:
		d.addValue(c, row)
	case mutant.Without(mutant.UnknownOldValues):
	default:
		d.open.Changes.AddAllValues(c.Column)
	}
}

func (d *Decoder) addValue(c column, row *pglogrepl.TupleData) {
	if c.index < 0 {
		d.open.Changes.AddAllValues(c.Column)
		return
	}
	switch value := row.Columns[c.index]; value.DataType {
	case pglogrepl.TupleDataTypeText:
		d.open.Changes.AddValue(c.Column, value.Data)
	case pglogrepl.TupleDataTypeNull: // which equals nothing
	default:
		d.open.Changes.AddAllValues(c.Column)
	}
}

func (d *Decoder) truncate(oids []uint32) {
	if mutant.Without(mutant.Truncation) {
		return
	}
	for _, oid := range oids {
		d.change(oid, func(c column) { d.open.Changes.AddAllValues(c.Column) })
	}
}

// note gets the messages of every group and of other programs.
func (d *Decoder) note(m *pglogrepl.LogicalDecodingMessage) {
	if !m.Transactional || m.Prefix != d.prefix {
		return
	}
	kind, command, _ := strings.Cut(string(m.Content), " ")
	switch kind {
	case database.SyncMessage:
		d.open.HasSync = true
	case database.DDLMessage:
		d.open.IsGap = !mutant.Without(mutant.SchemaChanges)
		d.open.Command = cmp.Or(d.open.Command, command)
		d.open.NeedsCatalog = true
	case database.CatalogMessage:
		d.open.NeedsCatalog = true
	}
}
