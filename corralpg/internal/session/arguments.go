package session

import (
	"reflect"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// Arguments are those of an application's query.
type Arguments struct {
	Types  *pgtype.Map // the connection's
	Values []any

	// Untyped says that pgx may encode them without knowing the parameters' types, as it does for a pooler.
	Untyped bool
}

// Texts returns what the server will get for a parameter: nothing for NULL, and each element if it is an array. It has
// pgx encode the value, and reads that back.
func (a *Arguments) Texts(index int, oid uint32, isArray bool) (texts []string, ok bool) {
	if index >= len(a.Values) {
		return nil, false
	}
	typed, ok := a.sent(index, &pgconn.StatementDescription{ParamOIDs: []uint32{oid}}, isArray)
	if !a.Untyped {
		return typed, ok
	}
	untyped, ok := a.sent(index, nil, isArray)
	return append(untyped, typed...), ok // a statement that has been prepared is typed in any mode
}

// Identity returns a pointer that another query's argument has too only if both are the same slice.
func (a *Arguments) Identity(index int) any {
	if index >= 0 {
		if v := reflect.ValueOf(a.Values[index]); v.Kind() == reflect.Slice {
			return v.UnsafePointer()
		}
	}
	return a
}

func (a *Arguments) sent(index int, statement *pgconn.StatementDescription, isArray bool) (texts []string, ok bool) {
	var query pgx.ExtendedQueryBuilder
	if query.Build(a.Types, statement, a.Values[index:index+1]) != nil {
		return nil, false
	}
	value, format := query.ParamValues[0], query.ParamFormats[0]
	isText := format == pgtype.TextFormatCode
	switch {
	case value == nil:
		return nil, true
	case isText && isArray:
		return Elements(value)
	case isText:
		return []string{string(value)}, true
	case statement == nil:
		return nil, false
	case isArray:
		return elements(a.Types, statement.ParamOIDs[0], format, value)
	}
	var text pgtype.Text
	err := a.Types.Scan(statement.ParamOIDs[0], format, value, &text)
	return []string{text.String}, err == nil
}

// Elements returns those of an array in text that are not NULL.
func Elements(array []byte) (texts []string, ok bool) {
	types := TypeMaps.Get().(*pgtype.Map)
	defer TypeMaps.Put(types)
	texts, ok = elements(types, pgtype.TextArrayOID, pgtype.TextFormatCode, array)
	return texts, ok && plainArray.Match(array)
}

// plainArray is what pgx and PostgreSQL read alike. Outside quotes, only PostgreSQL drops spaces and backslashes.
var plainArray = regexp.MustCompile(`(?s)^\{([^"\\\s]|"(\\.|[^"\\])*")*\}$`)

func elements(types *pgtype.Map, oid uint32, format int16, array []byte) (texts []string, ok bool) {
	var all pgtype.FlatArray[pgtype.Text]
	if types.Scan(oid, format, array, &all) != nil {
		return nil, false
	}
	for _, element := range all {
		if element.Valid {
			texts = append(texts, element.String)
		}
	}
	return texts, true
}
