package catalog

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/corral/corral/internal/record"
)

// This file names the sources that stand for tables and rows. The names are stored, and processes of different releases
// must agree on them: see docs/format.md.

// A Class is a kind of column whose values are equal only if their texts are. Other columns have "".
type Class string

// The classes.
const (
	Integer Class = "integer"
	UUID    Class = "uuid"
	Text    Class = "text"
)

// Source is deleted when any row of the table changes.
func (t *Table) Source() record.SourceName { return record.FeedSource(t.Name) }

// Wildcard is deleted when rows change whose values in the column are not known, or too many to list. Whatever depends
// on a value of the column depends on this too.
func (c *Column) Wildcard() record.SourceName { return record.FeedSource(c.Name + "=*") }

// Source is deleted when a row changes that had or gets this value, which is as PostgreSQL prints it.
func (c *Column) Source(value []byte) record.SourceName {
	if c.Class != Text {
		return record.FeedSource(c.Name + "=" + string(value))
	}
	hash := sha256.Sum256(value) // a text may be long, or somebody's address
	return record.FeedSource(c.Name + "=~" + hex.EncodeToString(hash[:8]))
}

// SourceOfInput is Source for a value as a client may write it. It reports false if it cannot tell which value that is.
func (c *Column) SourceOfInput(input string) (_ record.SourceName, ok bool) {
	switch c.Class {
	case Integer:
		n, err := strconv.ParseInt(input, 10, 64)
		return c.Source(strconv.AppendInt(nil, n, 10)), err == nil
	case UUID:
		digits := strings.ToLower(strings.ReplaceAll(input, "-", ""))
		id, err := hex.DecodeString(digits)
		if err != nil || len(id) != 16 {
			return "", false
		}
		groups := []string{digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]}
		return c.Source([]byte(strings.Join(groups, "-"))), true
	}
	return c.Source([]byte(input)), true
}

// Type returns the OID of a type that takes every value of the class.
func (c Class) Type() uint32 {
	switch c {
	case Integer:
		return pgtype.Int8OID
	case UUID:
		return pgtype.UUIDOID
	}
	return pgtype.TextOID
}
